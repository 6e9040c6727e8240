"""Run with `FACTOR ARGS`, this is `localworld ARGS` with other lease times."""

import sys

from localworld.backends.sql.postgres import lease
from localworld.cli import main

if __name__ == "__main__":
    factor = float(sys.argv.pop(1))
    for name in ("LEASE", "RENEW", "CUT_OFF", "IDLE_IN_TRANSACTION"):
        setattr(lease, f"{name}_SECONDS", getattr(lease, f"{name}_SECONDS") * factor)
    main()
