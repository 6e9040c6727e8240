"""Concurrency, rate and priority; checkpoints and progress."""

from itertools import accumulate, pairwise

import pytest

import localworld as lw
from tests.behaviour import flows
from tests.behaviour.flows import limit_flows
from tests.behaviour.flows.limit_flows import limited
from tests.behaviour.waits import recorded
from tests.harness import PATIENCE, eventually, lines


def statuses(run):
    return [step.status for step in run.steps()]


def let_others_start(client):
    """A later run goes through, so whatever could start before it has started."""
    assert client.start(flows.echo, 1).result(PATIENCE) == 1


def test_step_concurrency_holds_across_runs_and_serves_by_priority_then_age(client, trace, gate):
    runs = []
    for label, priority in {"first": 0, "low": -1, "old": 0, "new": 0, "urgent": 5}.items():
        runs.append(client.start(limited, "exclusive", (trace, gate, label), priority=priority))
        recorded(runs[-1], "step_created")
        eventually(lambda: lines(trace))
    gate.touch()
    for run in runs:
        run.result(PATIENCE)
    order = ("first", "urgent", "old", "new", "low")
    assert lines(trace) == [f"{edge} {label}" for label in order for edge in ("start", "end")]


def test_step_concurrency_is_reached_and_never_passed(client, trace, gate):
    run = client.start(limited, "three_at_once", (trace, gate), 10)
    eventually(lambda: len(lines(trace)) >= 3)
    let_others_start(client)
    assert statuses(run).count("running") == 3
    gate.touch()
    run.result(PATIENCE)
    assert max(accumulate(map(int, lines(trace)))) == 3


def test_a_step_that_waits_to_retry_gives_up_its_place(client):
    failing = client.start(limited, "exclusive_or_failing", (True,))
    eventually(lambda: any(step.retry_at for step in failing.steps()))
    assert client.start(limited, "exclusive_or_failing", (False,)).result(PATIENCE) == ["done"]
    failing.cancel()


def test_cancelling_the_next_in_line_lets_the_one_behind_it_through(client, trace, gate):
    runs = []
    for label in "abc":
        runs.append(client.start(limited, "exclusive", (trace, gate, label)))
        recorded(runs[-1], "step_created")
    runs[1].cancel(force=True)
    gate.touch()
    runs[2].result(PATIENCE)
    assert lines(trace) == ["start a", "end a", "start c", "end c"]


def test_no_window_holds_more_starts_than_the_rate(client):
    runs = [client.start(limited, "paced", (), count) for count in (3, 2)]
    for run in runs:
        run.result(PATIENCE)
    starts = sorted(step.started_at.timestamp() for run in runs for step in run.steps())
    assert min(later - earlier for earlier, later in zip(starts, starts[2:], strict=False)) > 0.29


def test_steps_over_the_rate_wait_and_hold_nothing_up(client):
    run = client.start(limited, "rationed", (), 5)
    recorded(run, "step_completed", 2)
    let_others_start(client)
    assert sorted(statuses(run)) == ["completed"] * 2 + ["pending"] * 3
    run.cancel()
    with pytest.raises(lw.RunCancelled):
        run.result(PATIENCE)


@pytest.mark.parametrize("ending", ["completed", "failed", "cancelled"])
def test_runs_over_the_workflows_concurrency_stay_pending_until_one_ends(client, ending):
    workflow = limit_flows.two_runs_at_once
    first, second = client.start(workflow, ending == "failed"), client.start(workflow)
    recorded(first, "wait_created")
    recorded(second, "wait_created")
    dropped, plain, urgent = (client.start(workflow, priority=level) for level in (9, 0, 1))
    dropped.cancel()
    with pytest.raises(lw.RunCancelled):
        dropped.result(PATIENCE)
    let_others_start(client)
    assert (plain.status(), urgent.status()) == ("pending", "pending")
    if ending == "cancelled":
        first.cancel(force=True)
    else:
        first.wake()
    recorded(urgent, "wait_created")
    let_others_start(client)
    assert (first.status(), plain.status()) == (ending, "pending")
    for run in (plain, urgent, second):
        run.cancel(force=True)


def test_children_count_against_their_workflows_concurrency(client):
    assert client.start(limit_flows.parent_of_single_children, 4).result(PATIENCE) == [0, 1, 2, 3]
    children = [run.info() for run in client.runs(workflow=limit_flows.single_child)]
    spans = sorted((child.started_at, child.ended_at) for child in children)
    assert all(ended <= started for (_, ended), (started, _) in pairwise(spans))


def test_a_continuation_does_not_wait_for_its_own_place(client):
    runs = [client.start(limit_flows.single_countdown, 2) for _ in range(2)]
    assert [run.result(PATIENCE) for run in runs] == ["done"] * 2


def test_each_attempt_sees_the_last_checkpoint_of_the_one_before(client):
    values = [flows.Point(1, 2), b"\0" * 100_000, 0]
    run = client.start(limited, "resumable", (values,))
    assert run.result(PATIENCE) == [0]
    assert list(run.stream()) == [None, *values]


def test_the_latest_progress_shows_while_the_step_runs_and_is_not_stored(client, gate):
    run = client.start(limited, "reporting", (gate, 10_000))
    eventually(lambda: [step.progress for step in run.steps()] == [(9_999, 10_000)])
    gate.touch()
    run.result(PATIENCE)
    assert run.steps()[0].progress is None
    assert len(run.events()) < 10
