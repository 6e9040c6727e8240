"""Rollbacks, cleanup, run timeouts, waking, attributes and patches."""

import pytest

import localworld as lw
from tests.behaviour import flows
from tests.behaviour.flows import ending_flows, hook_flows
from tests.behaviour.waits import claimed, holder, recorded
from tests.harness import eventually, lines

UNDONE = ["booked", "unbook hotel", "unbook flight"]


def cancelled(run, **options):
    run.cancel(**options)
    with pytest.raises(lw.RunCancelled):
        run.result()


def test_a_run_that_completes_rolls_nothing_back(client, trace):
    client.start(ending_flows.booking, trace, "complete").result()
    assert lines(trace) == ["booked"]


@pytest.mark.parametrize("one_is_broken", [False, True])
def test_a_failure_rolls_back_newest_first_and_keeps_its_error(client, trace, one_is_broken):
    with pytest.raises(lw.RunFailed, match="no car"):
        client.start(ending_flows.booking, trace, "fail", one_is_broken).result()
    assert lines(trace) == UNDONE


@pytest.mark.parametrize(("force", "expected"), [(False, UNDONE), (True, ["booked"])])
def test_cancelling_rolls_back_unless_forced(client, trace, force, expected):
    run = client.start(ending_flows.booking, trace, "wait")
    recorded(run, "wait_created")
    cancelled(run, force=force)
    assert lines(trace) == expected


def cleaning_up(client, trace, gate):
    run = client.start(ending_flows.slow_cleanup, trace, gate)
    recorded(run, "wait_created")
    run.cancel()
    eventually(lambda: len(lines(trace)) == 2)
    return run


def test_a_second_cancel_spares_the_cleanup(client, trace, gate):
    run = cleaning_up(client, trace, gate)
    run.cancel()
    assert (run.status(), run.info().cancel_requested) == ("running", True)
    gate.touch()
    cancelled(run)
    assert lines(trace)[2:] == ["cleaned up"]


def test_force_cuts_the_cleanup_short(client, trace, gate):
    cancelled(cleaning_up(client, trace, gate), force=True)
    assert lines(trace)[2:] == []


def test_cancel_follows_continue_as_new(client, unique):
    run = claimed(client, unique, client.start(hook_flows.tally, unique))
    client.resume(unique, 1)
    eventually(lambda: holder(client, unique) != run.id)
    cancelled(run)
    assert holder(client, unique) is None


def test_a_timeout_cleans_up_rolls_back_and_fails_the_run(client, trace):
    run = client.start(ending_flows.overdue, trace)
    with pytest.raises(lw.RunFailed) as failure:
        run.result()
    assert failure.value.type_name == "TimeoutError"
    assert lines(trace) == ["cleaned up", "rolled back"]
    assert (run.info().ended_at - run.info().started_at).total_seconds() >= 0.5
    assert client.start(ending_flows.punctual).result() == "in time"


def test_wake_ends_the_present_sleep_only(client, trace):
    run = client.start(ending_flows.two_naps, trace)
    recorded(run, "wait_created")
    run.wake()
    recorded(run, "wait_created", 2)
    assert (run.status(), lines(trace)) == ("running", ["woke"])
    run.wake()
    run.result()


def test_wake_starts_a_delayed_run(client):
    run = client.start(flows.add, 1, 2, delay=3600)
    assert run.status() == "pending"
    run.wake()
    assert run.result() == 3


def test_a_delayed_run_can_be_cancelled_before_any_code_runs(client, trace):
    cancelled(client.start(flows.tidy, trace, delay=3600))
    assert lines(trace) == []


def test_attributes_are_merged_deleted_and_searched(client, unique):
    changes = [{"stage": "new", "temporary": unique}, {"stage": "paid", "temporary": None}]
    run = client.start(ending_flows.relabel, changes, attributes={"order": unique})
    run.result()

    def found(**attributes):
        return [each.id for each in client.runs(attributes=attributes)]

    assert run.info().attributes == {"order": unique, "stage": "paid"}
    assert found(order=unique, stage="paid") == [run.id]
    assert found(order=unique, stage="new") == found(order=unique, stage="Paid") == []
    assert found(temporary=unique) == []


@pytest.mark.parametrize("change", [{"count": 3}, {"": "x"}, {"text": "a\0b"}], ids=repr)
def test_a_bad_attribute_raises_in_the_workflow(client, change):
    with pytest.raises(lw.RunFailed, match="attribute"):
        client.start(ending_flows.relabel, [change]).result()


def test_a_new_run_is_patched(client):
    assert client.start(ending_flows.modern).result() == (True, True)
