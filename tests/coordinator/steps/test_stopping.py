"""Timeouts and cancellation really stop a step."""

import pytest

import localworld as lw
from tests.coordinator.steps import flows
from tests.coordinator.steps.driving import noted, step_of
from tests.harness import PATIENCE, eventually, lines


def test_a_timeout_fails_the_step_with_its_stack(pool):
    run = pool.start(flows.nap, 600, timeout=0.5)
    failure = run.result(PATIENCE)
    assert (failure["class"], failure["attempts"]) == ("StepTimedOut", 1)
    step = step_of(run)
    assert "in nap" in step.error.traceback
    assert step.wall_seconds >= 0.5


def test_a_timeout_uses_an_attempt_and_the_next_has_the_checkpoint(pool):
    run = pool.start(flows.slow_at_first, timeout=1, retries=1)
    assert run.result(PATIENCE) == "halfway"
    assert step_of(run).attempt == 2


def test_time_in_the_queue_does_not_count(pool, trace, gate):
    pool.start(flows.hold, trace, gate, cpus=2, timeout=1.2)
    noted(trace, 1)
    assert pool.call(flows.nap, 0, timeout=1) == "rested"


def test_the_timeout_of_a_finished_step_spares_the_next_in_its_worker(pool):
    assert pool.call(flows.nap, 0, timeout=0.7) == "rested"
    runs = [pool.start(flows.nap, 0.8) for _ in range(2)]
    assert [run.result(PATIENCE) for run in runs] == ["rested"] * 2


def test_asyncio_timeout_kills_the_step_and_its_child_before_the_workflow_goes_on(pool, trace):
    run = pool.client.start(flows.impatient, trace)
    assert len(flows.running(map(int, noted(trace, 2)))) == 2
    run.wake()
    assert run.result(PATIENCE) == []
    assert [step.status for step in run.steps()] == ["cancelled", "completed"]


def test_a_cancelled_step_gets_sigterm_first_and_is_not_retried(pool, trace):
    run = pool.start(flows.tidy, trace, retries=3)
    noted(trace, 1)
    run.cancel()
    with pytest.raises(lw.RunCancelled):
        run.result(PATIENCE)
    eventually(lambda: step_of(run).status == "cancelled")
    assert lines(trace) == ["ready", "tidied"]
