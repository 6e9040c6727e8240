"""What must carry over when the coordinator, or its memory of a run, is lost."""

import signal
from contextlib import ExitStack

import pytest

import localworld as lw
from localworld.coordinator.workflows import live_runs
from tests.harness import PATIENCE, alive, eventually, lines
from tests.pitfalls import rig
from tests.pitfalls.rig import start_step


def test_the_count_of_crashes_survives_a_restart(project, tmp_path):
    server = rig.serve(project, 1)
    run = start_step(project.connect(), "kills_itself", tmp_path, retries=2)
    eventually((tmp_path / "second").exists)
    server.signal(signal.SIGTERM)
    eventually(lambda: rig.status(project.dir)["draining"])
    (tmp_path / "gate").touch()
    assert server.wait() == 0
    assert len(lines(tmp_path / "began")) == 2

    rig.serve(project, 1)
    error = run.result(PATIENCE)
    assert (error["class"], error["attempts"]) == ("WorkerCrashed", 3)
    assert "SIGKILL" in error["text"]
    assert len(lines(tmp_path / "began")) == 3


def test_a_restart_at_once_never_overlaps_a_step_that_holds_the_gil(project, tmp_path):
    server = rig.serve(project, 1)
    run = start_step(project.connect(), "stubborn", tmp_path)
    rig.noted(tmp_path / "family", 2)
    family = server.descendants()
    server.kill()
    with rig.open_world(project.dir):  # sooner than a new process could
        assert not any(map(alive, family))
        assert run.result(PATIENCE) == "alone on attempt 1"


def test_a_kill_leaks_no_concurrency_slot_and_adds_none(project, tmp_path):
    server = rig.serve(project, 2)
    client = project.connect()
    runs = [start_step(client, "held", tmp_path, concurrency=1) for _ in range(3)]
    rig.noted(tmp_path / "began")
    server.kill()

    rig.serve(project, 2)
    eventually(lambda: len(lines(tmp_path / "began")) >= 2 and all(run.steps() for run in runs))
    assert start_step(client, "echo", "the other worker is free").result(PATIENCE)
    assert len(lines(tmp_path / "began")) == 2
    (tmp_path / "gate").touch()
    assert [run.result(PATIENCE) for run in runs] == [1, 1, 1]


@pytest.fixture(scope="module", params=["eviction", "worker killed", "restart"])
def replayed(request, tmp_path_factory):
    """By workflow: the result and trace of a run that was forgotten in its sleep."""
    dir = tmp_path_factory.mktemp("world")
    folders = {name: tmp_path_factory.mktemp(name) for name in ("tidy", "catches")}
    with ExitStack() as stack, lw.connect(dir) as client:
        if request.param == "eviction":
            stack.enter_context(pytest.MonkeyPatch.context()).setattr(live_runs, "CAPACITY", 1)
        world = stack.enter_context(rig.open_world(dir))
        runs = {name: client.start(name, folder) for name, folder in folders.items()}
        for run in runs.values():
            rig.wait_until_asleep(run)
        if request.param == "worker killed":
            rig.own(*rig.workers(dir, "workflow")).kill()
        elif request.param == "restart":
            world.close()
            stack.enter_context(rig.open_world(dir))
        assert start_step(client, "echo", "another run").result(PATIENCE) == "another run"
        assert runs["tidy"].steps() == []
        for run in runs.values():
            run.wake()
        return {
            name: (run.result(PATIENCE), lines(folders[name] / "trace"))
            for name, run in runs.items()
        }


def test_cleanup_runs_once_and_after_the_sleep(replayed):
    assert replayed["tidy"] == (None, ["slept", "cleaned up"])


def test_an_exception_with_two_required_arguments_is_readable_and_caught_again(replayed):
    (type_name, message, traceback), trace = replayed["catches"]
    assert (type_name, message, trace) == ("QuotaError", "tenant is over 5", ["caught"])
    assert 'raise QuotaError("tenant", 5)' in traceback
