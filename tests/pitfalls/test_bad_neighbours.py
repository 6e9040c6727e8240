"""One step or worker goes wrong, and the rest of the pool does not notice."""

import signal
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

import localworld as lw
from tests.harness import PATIENCE, Project, alive, eventually, lines
from tests.pitfalls import rig
from tests.pitfalls.rig import start_step

SLOTS = 4
LARGE_BYTES = 20_000_000


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with closing(Project(*map(tmp_path_factory.mktemp, ("project", "logs")))) as project:
        rig.serve(project, SLOTS)
        yield project


@pytest.fixture
def client(served):
    rig.wait_until_idle(served.dir, SLOTS)
    return served.connect()


@contextmanager
def frozen(*processes):
    try:
        for process in processes:
            process.suspend()
        eventually(lambda: all(each.status() == psutil.STATUS_STOPPED for each in processes))
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def assert_only_this_step_waits(served, client, run):
    assert start_step(client, "echo", "hello").result(PATIENCE) == "hello"
    assert rig.status(served.dir)["healthy"]
    assert [(step.status, step.output) for step in run.steps()] == [("running", None)]


def test_a_segfault_costs_the_other_steps_nothing(served, client, tmp_path):
    others = [start_step(client, "held", tmp_path) for _ in range(SLOTS - 1)]
    busy = rig.noted(tmp_path / "began", len(others))
    error = start_step(client, "segfaults", retries=0).result(PATIENCE)
    assert error["class"] == "WorkerCrashed" and "SIGSEGV" in error["text"]
    (tmp_path / "gate").touch()
    assert [run.result(PATIENCE) for run in others] == [1] * len(others)
    assert len(lines(tmp_path / "began")) == len(others)
    assert {worker.pid for worker in busy} < set(rig.wait_until_idle(served.dir, SLOTS))


@pytest.mark.parametrize(("then", "attempt"), [(signal.SIGCONT, 1), (signal.SIGKILL, 2)])
def test_a_worker_stops_before_it_has_read_a_large_input(served, client, then, attempt):
    pool = {pid: rig.own(pid) for pid in rig.workers(served.dir)}
    with frozen(*pool.values()):
        run = start_step(client, "measures", b"x" * LARGE_BYTES)
        eventually(lambda: [step.status for step in run.steps(payloads=False)] == ["running"])
        chosen = pool.pop(*rig.workers(served.dir, state="busy"))
        for other in pool.values():
            other.resume()
        assert_only_this_step_waits(served, client, run)
        chosen.send_signal(then)
    assert run.result(PATIENCE) == (LARGE_BYTES, attempt)


def test_cancelling_ends_an_endless_loop_that_catches_everything(client, tmp_path):
    run = start_step(client, "spins", tmp_path)
    [worker] = rig.noted(tmp_path / "began")
    run.cancel()
    eventually(lambda: not alive(worker), timeout=10)  # a second, and room for a busy machine
    with pytest.raises(lw.RunCancelled):
        run.result(PATIENCE)
    assert set(lines(tmp_path / "began")) == {str(worker.pid)}
