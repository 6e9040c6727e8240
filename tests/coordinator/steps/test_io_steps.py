"""Steps with cpus=0 share one worker."""

import pytest

import localworld as lw
from tests.coordinator.steps import flows
from tests.coordinator.steps.driving import noted, step_of
from tests.harness import PATIENCE, eventually, lines


def test_300_wait_at_once_in_one_process_and_take_no_slot(pool, trace, gate):
    run = pool.client.start(flows.crowd, trace, gate, 300)
    assert noted(trace, 1) == ["300"]
    cpu_worker = pool.call(flows.pid, cpus=2)
    gate.touch()
    (io_worker,) = set(run.result(PATIENCE))
    assert io_worker != cpu_worker


@pytest.fixture
def neighbour(pool, tmp_path, gate):
    """Starts a step with no retries in the I/O worker. Calling it says whether that survived."""
    trace = tmp_path / "neighbour"
    run = pool.start(flows.listen, trace, gate)
    first = int(noted(trace, 1)[0])

    def finish():
        gate.touch()
        pid, attempt = run.result(PATIENCE)
        assert attempt == 1
        return pid == first

    return finish


def test_a_timeout_cancels_only_that_step(pool, neighbour, trace, gate):
    run = pool.start(flows.listen, trace, gate, timeout=0.2)
    assert run.result(PATIENCE)["class"] == "StepTimedOut"
    assert lines(trace)[1:] == ["cancelled"]
    assert "in listen" in step_of(run).error.traceback
    assert neighbour()


def test_one_that_ignores_cancellation_costs_the_worker_and_charges_nobody(
    pool, neighbour, trace, gate
):
    run = pool.start(flows.listen, trace, gate, True)
    worker = int(noted(trace, 1)[0])
    run.cancel()
    with pytest.raises(lw.RunCancelled):
        run.result(PATIENCE)
    eventually(lambda: step_of(run).status == "cancelled")
    assert flows.running([worker]) == []
    assert not neighbour()
    assert len(lines(trace)) == 1


def test_one_that_blocks_the_loop_times_out_with_its_stack(pool, neighbour):
    run = pool.start(flows.block_the_loop, timeout=0.2)
    assert run.result(PATIENCE)["class"] == "StepTimedOut"
    assert "in block_the_loop" in step_of(run).error.traceback
    assert not neighbour()


def test_only_the_one_that_crashes_the_worker_is_charged(pool, neighbour):
    failure = pool.call(flows.crash_async)
    assert (failure["class"], failure["attempts"]) == ("WorkerCrashed", 1)
    assert not neighbour()


def test_one_with_a_memory_limit_is_killed_alone(pool, neighbour):
    assert pool.call(flows.eat_async, 200, memory="150MB")["class"] == "StepOutOfMemory"
    assert neighbour()
