"""Slots and memory are never overcommitted, and big steps never starve."""

import pytest

from tests.coordinator.steps import flows
from tests.coordinator.steps.driving import noted, step_of
from tests.harness import PATIENCE, eventually, lines


def settle(pool):
    """A step that takes no slot goes through, so whatever could start before it has started."""
    pool.call(flows.meet, "/dev/null", "/dev/null", 0)


@pytest.mark.parametrize("big", [{"cpus": 2}, {"cpus": 64}, {"memory": "900MB"}], ids=str)
def test_a_big_step_waits_for_room_and_is_not_overtaken(pool, trace, tmp_path, big):
    gates = {label: tmp_path / label for label in ("first", "big", "later")}
    options = {"first": {"memory": "300MB"}, "big": big, "later": {"memory": "300MB"}}
    runs = {}
    for label, gate in gates.items():
        runs[label] = pool.queue(flows.hold, trace, gate, label, **options[label])
    for count, (label, gate) in enumerate(gates.items(), 1):
        noted(trace, count)
        settle(pool)
        assert [each for each, run in runs.items() if step_of(run).status == "running"] == [label]
        gate.touch()
        runs[label].result(PATIENCE)


def test_cancelling_a_waiting_big_step_frees_what_it_reserved(pool, trace, gate):
    pool.start(flows.hold, trace, gate)
    noted(trace, 1)
    big = pool.queue(flows.nap, 0, cpus=2)
    small = pool.queue(flows.nap, 0)
    big.cancel()
    assert small.result(PATIENCE) == "rested"
    gate.touch()


def test_higher_priority_goes_first_and_then_the_oldest_run(pool, trace, gate):
    eventually(lambda: [worker["state"] for worker in pool.workers("step")] == ["idle", "idle"])
    pool.start(flows.hold, trace, gate, "blocker", cpus=2)
    noted(trace, 1)
    priorities = {"low": -1, "old": 0, "new": 0, "urgent": 5}
    runs = [
        pool.queue(flows.hold, trace, gate, label, cpus=2, priority=priority)
        for label, priority in priorities.items()
    ]
    gate.touch()
    for run in runs:
        run.result(PATIENCE)
    assert lines(trace) == ["blocker", "urgent", "old", "new", "low"]


def test_a_step_held_by_its_concurrency_reserves_nothing(pool, trace, gate):
    pool.start(flows.hold, trace, gate, concurrency=1)
    noted(trace, 1)
    held = pool.queue(flows.hold, trace, gate, concurrency=1, cpus=2)
    assert pool.call(flows.nap, 0) == "rested"
    assert step_of(held).status == "pending"
    gate.touch()
    held.result(PATIENCE)


def test_steps_that_wait_for_memory_leave_the_free_slot_to_others(pool, trace, gate):
    big = [pool.queue(flows.hold, trace, gate, memory="600MB") for _ in range(3)]
    noted(trace, 1)
    assert pool.call(flows.nap, 0) == "rested"
    assert [step_of(run).status for run in big] == ["running", "pending", "pending"]
    gate.touch()
    for run in big:
        run.result(PATIENCE)
