"""Workflows that run other workflows, and runs that go on in a fresh history."""

from contextlib import suppress

import pytest

import localworld as lw
from tests.behaviour import flows
from tests.behaviour.flows import family_flows
from tests.behaviour.waits import recorded
from tests.harness import eventually, lines


def only_child(client, run):
    (created,) = recorded(run, "child_created")

    def exists():
        with suppress(lw.RunNotFound):
            return client.get(created.data["run_id"])

    return eventually(exists)


def test_children_have_children_and_hold_no_worker(client):
    run = client.start(family_flows.tree, 2)
    assert run.result() == 8
    assert run.steps() == []


def test_a_failed_child_raises_in_its_parent(client):
    child_id, *error = client.start(family_flows.guardian).result()
    assert error == ["ValueError", "bad plan", True]
    assert client.get(child_id).status() == "failed"


def test_a_cancelled_child_raises_in_its_parent(client, unique):
    run = client.start(family_flows.bereaved, unique)
    recorded(run, "child_started")
    client.get(unique).cancel()
    assert run.result() == unique


def test_cancelling_a_parent_cleans_up_its_child_first(client, trace):
    run = client.start(family_flows.nested_tidy, trace)
    eventually(lambda: lines(trace))
    run.cancel()
    with pytest.raises(lw.RunCancelled):
        run.result()
    assert lines(trace) == ["began", "cleaned up", "parent cleaned up"]
    assert only_child(client, run).status() == "cancelled"


def test_forcing_a_parent_leaves_no_child_running(client, trace):
    run = client.start(family_flows.nested_tidy, trace)
    eventually(lambda: lines(trace))
    run.cancel(force=True)
    with pytest.raises(lw.RunCancelled):
        only_child(client, run).result()
    assert lines(trace) == ["began"]


def test_cancelling_a_task_cancels_the_child_that_it_awaits(client):
    run = client.start(family_flows.give_up_on_child)
    child = only_child(client, run)
    recorded(child, "wait_created")
    run.wake()
    assert run.result() is True
    assert child.status() == "cancelled"


def test_a_started_child_outlives_its_parent(client, trace):
    child = client.get(client.start(family_flows.start_and_leave, trace).result())
    recorded(child, "wait_created")
    assert (child.status(), child.info().cancel_requested) == ("running", False)
    assert lines(trace) == ["began"]


def test_a_started_child_outlives_its_parents_cancellation(client, unique):
    run = client.start(family_flows.bereaved, unique)
    recorded(run, "child_started")
    run.cancel()
    with pytest.raises(lw.RunCancelled):
        run.result()
    recorded(client.get(unique), "wait_created")
    client.get(unique).wake()
    assert client.get(unique).result()


def test_a_childs_id_is_shared_by_the_same_work_and_refused_to_other_work(client, unique):
    for _ in range(2):
        assert client.start(family_flows.start_and_wait, unique, 1).result() == (unique, 3)
    assert client.start(flows.add, 1, 2, id=unique).result() == 3
    assert client.start(family_flows.start_and_wait, unique, 5).result() == "taken"


def test_result_follows_continue_as_new(client, unique):
    run = client.start(family_flows.countdown, 3, id=unique, attributes={"launch": unique})
    assert run.result() == "lift-off"
    assert [step.output for step in run.steps()] == [3]
    assert client.start(family_flows.countdown, 3, id=unique).result() == "lift-off"
    chain = client.runs(attributes={"launch": unique})
    assert [each.info().input["number"] for each in chain] == [0, 1, 2, 3]


def test_a_parent_follows_its_child_through_continue_as_new(client):
    assert client.start(family_flows.watch_countdown).result() == "lift-off"
