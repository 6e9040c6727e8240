import sys

import pytest

from tests import postgres
from tests.harness import ROOT


@pytest.mark.slow
def test_the_benchmark_of_hosts_runs_and_reports_every_figure(project):
    postgres.require()
    small = ("hosts", "--rounds", 1, "--scale", 0.01)
    done = project.execute(sys.executable, "-m", "bench", *small, env={"PYTHONPATH": str(ROOT)})
    assert done.returncode == 0, done.stderr
    for figure in ("4 hosts against 1", "transactions for each step", "NOTIFY"):
        assert figure in done.stdout
