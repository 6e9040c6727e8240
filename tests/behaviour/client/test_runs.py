"""Starting, finding, ordering and cancelling runs."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import localworld as lw
from tests.behaviour import flows
from tests.harness import alive, eventually, lines


def test_a_run_gives_its_result_and_keeps_its_history(client):
    run = client.start(flows.add, 1, 2)
    assert run.result() == 3
    assert run.id.startswith("wrun_")
    assert run.status() == "completed"
    assert [(s.name, s.status, s.attempt) for s in run.steps()] == [("identity", "completed", 1)]
    assert [event.type for event in run.events()] == [
        *("run_created", "run_started"),
        *("step_created", "step_started", "step_completed"),
        "run_completed",
    ]
    assert client.get(run.id).result() == 3


def test_arguments_go_by_position_keyword_binding_or_default(client):
    assert client.start("add", 1, kwargs={"b": 5}).result() == 6
    assert client.start(flows.add.bind(b=1, a=2)).result() == 3
    assert client.start(flows.add, 1).result() == 11


def test_a_workflow_goes_by_its_given_name(client):
    assert client.start("renamed").result() == "done"
    assert client.start(flows.without_steps).info().workflow == "renamed"


def test_plain_json_is_converted_by_annotation(client):
    run = client.start("unpack", {"corner": [1, 2], "colour": "red"}, "a/b")
    assert run.result() == (flows.Box(flows.Point(1, 2), flows.Colour.RED), Path("a/b"))


@pytest.mark.parametrize("shape", ["{}", "../{}/é 雪", "{}" + "x" * 150])
def test_the_same_id_and_input_is_the_same_run(client, trace, unique, shape):
    run_id = shape.format(unique)
    first = client.start(flows.noted, trace, "once", id=run_id)
    first.result()
    second = client.start(flows.noted, trace, kwargs={"line": "once"}, id=run_id)
    second.result()
    assert first.id == second.id == run_id
    assert lines(trace) == ["once"]


def test_threads_that_race_for_an_id_share_one_run(client, trace, unique):
    def start(_):
        return client.start(flows.noted, trace, "once", id=unique).result()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(start, range(8)))
    assert lines(trace) == ["once"]


def test_an_id_cannot_be_reused_for_other_work(client, unique):
    run = client.start(flows.add, 1, id=unique)
    with pytest.raises(lw.RunExists, match=unique):
        client.start(flows.add, 2, id=unique)
    with pytest.raises(lw.RunExists):
        client.start(flows.echo, 1, id=unique)
    assert run.result() == 11


def test_an_unknown_workflow_is_refused_with_the_nearest_name(client, unique):
    with pytest.raises(lw.WorkflowNotFound, match=r"ecko.*echo"):
        client.start("ecko", 1, id=unique)
    with pytest.raises(lw.RunNotFound, match=unique):
        client.get(unique)


@pytest.mark.parametrize(
    ("args", "kwargs", "named"),
    [
        ((), {}, r"\ba\b"),
        ((1, 2, 3), {}, "add"),
        ((1,), {"c": 2}, r"\bc\b"),
        ((1, "many"), {}, r"\bb\b"),
        ((object(),), {}, "object"),
    ],
)
def test_arguments_that_do_not_fit_store_nothing(client, unique, args, kwargs, named):
    with pytest.raises(lw.InvalidInput, match=named):
        client.start("add", *args, kwargs=kwargs, id=unique)
    with pytest.raises(lw.RunNotFound):
        client.get(unique)


def test_a_wait_that_times_out_leaves_the_run_alone(client, trace, gate):
    run = client.start(flows.held, trace, gate)
    eventually(lambda: lines(trace))
    with pytest.raises(TimeoutError):
        run.result(timeout=0.05)
    assert run.status() == "running"
    gate.touch()
    assert run.result() == 1


def test_a_delayed_run_is_pending_until_its_time(client):
    late, soon = client.start(flows.add, 1, delay=3600), client.start(flows.add, 2, delay=0.05)
    assert soon.result() == 12
    assert late.status() == "pending"
    late.cancel()
    with pytest.raises(lw.RunCancelled):
        late.result()


def test_runs_are_listed_newest_first_and_filtered(client, unique):
    batch = {"batch": unique}
    added = client.start(flows.add, 1, attributes=batch)
    echoed = client.start(flows.echo, 1, attributes=batch | {"kind": "echo"})
    failed = client.start(flows.raising, attributes=batch)
    eventually(lambda: all(r.status() in ("completed", "failed") for r in (added, echoed, failed)))

    def listed(attributes=batch, **filters):
        return [run.id for run in client.runs(attributes=attributes, **filters)]

    assert listed() == [failed.id, echoed.id, added.id]
    assert listed(workflow="add") == [added.id]
    assert listed(status="failed") == [failed.id]
    assert listed(batch | {"kind": "echo"}) == [echoed.id]
    assert listed(workflow="add", status="failed") == []


def test_ready_work_goes_by_priority_and_then_by_age(pool_client, tmp_path, trace, gate):
    busy, first_gate = tmp_path / "busy", tmp_path / "first-gate"
    for each in [first_gate] + [gate] * (flows.SLOTS - 1):
        pool_client.start(flows.held, busy, each)
    try:
        eventually(lambda: len(lines(busy)) == flows.SLOTS)
        priorities = {"low": -1, "old": 0, "young": 0, "high": 5}
        runs = [pool_client.start(flows.noted, trace, n, priority=p) for n, p in priorities.items()]
        eventually(lambda: all(list(run.steps()) for run in runs))
    finally:
        first_gate.touch()  # one free slot, so the steps run one at a time
    for run in runs:
        run.result()
    assert lines(trace) == ["high", "old", "young", "low"]


def start_tidy_sleeper(client, trace):
    run = client.start(flows.tidy, trace)
    eventually(lambda: "wait_created" in [event.type for event in run.events()])
    return run


@pytest.mark.parametrize(("force", "cleanup"), [(False, ["cleaned up"]), (True, [])])
def test_cancel_lets_the_workflow_clean_up_unless_forced(client, trace, force, cleanup):
    run = start_tidy_sleeper(client, trace)
    run.cancel(force=force)
    with pytest.raises(lw.RunCancelled):
        run.result()
    assert run.status() == "cancelled"
    assert lines(trace) == ["began", *cleanup]


def test_cancel_kills_a_running_step_and_then_cleans_up(pool_client, trace, gate):
    run = pool_client.start(flows.tidy, trace, gate)
    eventually(lambda: len(lines(trace)) == 2)
    worker = psutil.Process(int(lines(trace)[1]))
    run.cancel()
    with pytest.raises(lw.RunCancelled):
        run.result()
    assert not alive(worker)
    assert lines(trace)[2:] == ["cleaned up"]
    assert [step.status for step in run.steps()] == ["completed", "cancelled", "completed"]


def test_cancel_changes_nothing_in_a_finished_run(client):
    run = client.start(flows.add, 1)
    run.result()
    run.cancel()
    assert (run.status(), run.result()) == ("completed", 11)
