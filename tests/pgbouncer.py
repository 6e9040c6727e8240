"""A real PgBouncer in front of a test's Postgres server."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness import PATIENCE, eventually
from tests.postgres import free_port

REQUIRED = "REQUIRE_PGBOUNCER"  # with this variable set, a missing one fails and does not skip
MISSING = "PgBouncer is not installed: run `apt-get install pgbouncer`"


@contextmanager
def pooler(server, url, mode, **settings):
    """Gives `url` as it is through the pooler."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        (pytest.fail if os.environ.get(REQUIRED) else pytest.skip)(MISSING)
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
        settings |= {"pool_mode": mode, "auth_type": "md5", "auth_file": "users"}
        lines = ["[databases]", f"* = host=127.0.0.1 port={server.port}", "[pgbouncer]"]
        lines += [f"{key} = {value}" for key, value in settings.items()]
        (folder / "ini").write_text("\n".join(lines))
        (folder / "users").write_text(f'"localworld" "{server.password}"\n')
        if server.user:
            os.chown(folder, server.user["user"], server.user["group"])
        with (log := folder / "log").open("wb") as errors:
            process = subprocess.Popen([program, "ini"], cwd=folder, stderr=errors, **server.user)
        try:
            eventually(lambda: "process up" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield url.replace(f":{server.port}/", f":{port}/")
        finally:
            process.kill()
            process.wait(PATIENCE)
