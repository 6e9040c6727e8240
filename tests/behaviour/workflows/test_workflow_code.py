"""What a workflow can do: sleep, combine steps, and ask about itself."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

import localworld as lw
from tests.behaviour import flows
from tests.harness import eventually, lines


@pytest.mark.parametrize("how", ["seconds", "timedelta", "datetime", "asyncio"])
def test_sleep_is_recorded_and_moves_the_clock(client, how):
    began = datetime.now(UTC)
    run = client.start(flows.nap, how, 0.1)
    before, after = run.result()
    assert began <= before < after <= datetime.now(UTC)
    assert after - before >= timedelta(seconds=0.099)
    assert {"wait_created", "wait_completed"} <= {event.type for event in run.events()}


def test_timers_fire_while_every_worker_is_busy(pool_client, trace, gate):
    holders = [pool_client.start(flows.held, trace, gate) for _ in range(flows.SLOTS)]
    eventually(lambda: len(lines(trace)) == flows.SLOTS)
    pool_client.start(flows.nap, "seconds", 0.05).result()
    assert {run.status() for run in holders} == {"running"}


@pytest.mark.parametrize("how", ["gather", "wait", "as_completed", "TaskGroup", "wait_for"])
def test_asyncio_combines_steps(client, how):
    assert client.start(flows.combine, how, [1, 2, 3, 4]).result() == [2, 4, 6, 8]


def test_a_semaphore_keeps_steps_apart(client, trace):
    client.start(flows.one_at_a_time, trace, 3).result()
    assert lines(trace) == ["in 0", "out 0", "in 1", "out 1", "in 2", "out 2"]


def test_asyncio_timeout_interrupts_a_sleep(client):
    assert client.start(flows.impatient).result() == "gave up"


def test_random_and_uuid_differ_between_calls_and_runs(client):
    drawn = client.start(flows.draw).result() + client.start(flows.draw).result()
    assert [type(value) for value in drawn] == [float, float, UUID, UUID] * 2
    assert len(set(drawn)) == 8


def test_workflows_and_steps_know_their_run(client):
    began = datetime.now(UTC)
    run = client.start(flows.who_am_i)
    run_id, workflow, started_at, in_step = run.result()
    assert (run_id, workflow) == (run.id, "who_am_i")
    assert began <= started_at <= datetime.now(UTC)
    assert in_step == (run.id, "who_am_i", run.id)


def test_outside_a_workflow_a_step_points_to_its_plain_function():
    with pytest.raises(lw.LocalWorldError, match=r"identity\.fn"):
        flows.identity(1)
    assert flows.identity.fn(1) == 1
