"""What carries over from one worker, or one coordinator, to the next."""

import pytest

import localworld as lw
from localworld.world import open_for_call
from tests.coordinator.steps import flows
from tests.coordinator.steps.driving import noted, opened, step_of
from tests.harness import PATIENCE, ROOT, eventually, lines


def test_a_checkpoint_survives_crashes_and_exceptions(pool, trace):
    assert pool.call(flows.resume_counting, trace, 2, retries=2) == 2
    assert lines(trace) == ["0", "1", "2"]


def test_limits_and_checkpoints_outlive_the_coordinator(tmp_path, trace, gate):
    saves = tmp_path / "saves"
    with opened(tmp_path, workers=2) as pool:
        assert pool.call(flows.nap, 0, rate=(1, 3600)) == "rested"
        limited = pool.queue(flows.nap, 0, rate=(1, 3600))
        first, second = (
            pool.client.start(flows.one_at_a_time, trace, gate, label) for label in ("1", "2")
        )
        saver = pool.start(flows.hold_with_checkpoint, saves, gate)
        noted(saves, 1)
        noted(trace, 1)
    with opened(tmp_path, workers=2) as pool:
        limited, first, second, saver = (
            pool.client.get(run.id) for run in (limited, first, second, saver)
        )
        assert saver.result(PATIENCE) == {"offset": (1, 2)}
        assert step_of(saver).attempt == 1
        assert noted(trace, 2) == ["1", "1"]
        assert (first.status(), second.status()) == ("running", "pending")
        gate.touch()
        second.result(PATIENCE)
        assert lines(trace) == ["1", "1", "2"]
        assert step_of(limited).status == "pending"


def test_a_step_that_is_cut_off_25_times_in_a_row_fails(tmp_path, trace, gate):
    try:
        for count in range(1, 26):
            with opened(tmp_path, workers=0) as pool:
                if count == 1:
                    run = pool.start(flows.hold, trace, gate)
                noted(trace, count)
    finally:
        gate.touch()
    with opened(tmp_path, workers=0) as pool:
        error = pool.client.get(run.id).result(PATIENCE)
    assert (error["class"], error["attempts"], len(lines(trace))) == ("WorkerCrashed", 1, 25)


def test_on_worker_start_runs_once_in_each_step_worker_outside_any_timeout(tmp_path):
    with opened(tmp_path, flows.warm_runners, workers=1, max_worker_steps=2) as pool:
        seen = [pool.call(flows.warmth, timeout=1) for _ in range(3)]
        # What every worker loads is no leftover of earlier steps, and excuses nothing.
        greedy = pool.start(flows.eat, 100, memory="200MB")
        assert greedy.result(PATIENCE)["class"] == "StepOutOfMemory"
        assert [event.type for event in greedy.events()].count("step_started") == 1
    assert [warmed for _, warmed in seen] == [[pid] for pid, _ in seen]
    assert seen[0] == seen[1] != seen[2]


def test_a_step_cut_off_by_a_crash_can_be_cancelled_while_its_rate_holds_it(project, trace, gate):
    server = project.serve(
        "--workers", "1", app="tests.coordinator.steps.flows:runners", env={"PYTHONPATH": str(ROOT)}
    )
    run = project.connect().start(flows.call, "hold", (trace, gate), {"rate": (1, 3600)})
    noted(trace, 1)
    server.kill()
    with opened(project.path, workers=0) as pool:
        run = pool.client.get(run.id)
        assert pool.call(flows.nap, 0) == "rested"
        run.cancel()
        with pytest.raises(lw.RunCancelled):
            run.result(PATIENCE)


def test_a_call_says_which_abandoned_run_it_waits_for(tmp_path, caplog):
    config = lw.Config(dir=tmp_path, workers=0, grace=0)
    with open_for_call(config, flows.runners) as world:
        abandoned = lw.Client(world).start(flows.asleep_alone)
        eventually(lambda: abandoned.status() == "running")
    with open_for_call(config, flows.runners) as world:
        lw.Client(world).start(flows.asleep_alone)
        eventually(lambda: f"such as {abandoned.id}" in caplog.text)
