"""`world.<group>.<operation>`, the layer under the client."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import localworld as lw
from tests.behaviour import flows
from tests.behaviour.flows import ending_flows, hook_flows
from tests.behaviour.waits import claimed, recorded
from tests.harness import lines


@pytest.fixture
def client(world):
    return lw.Client(world)


@pytest.fixture
def idle(world):
    """The ID of a live run that does nothing by itself."""
    return world.runs.create(flows.add, 1, delay=3600).id


def paged(list_page, *args, between=lambda: None, **options):
    page = list_page(*args, limit=2, **options)
    items = list(page.items)
    while page.cursor:
        between()
        page = list_page(*args, limit=2, cursor=page.cursor, **options)
        assert len(page.items) <= 2
        items += page.items
    return items


def setting(**attributes):
    return lw.NewEvent("attr_set", data={"attributes": attributes})


def test_a_run_is_created_labelled_woken_and_awaited(world, idle):
    assert world.runs.wait(idle, timeout=0).status == "pending"
    assert world.runs.set_attributes(idle, {"a": "1", "b": "2"}).attributes == {"a": "1", "b": "2"}
    assert world.runs.set_attributes(idle, {"a": None}).attributes == {"b": "2"}
    world.runs.wake(idle)
    assert world.runs.wait(idle).status == "completed"
    assert world.runs.get(idle).output == 11
    assert world.runs.get(idle, payloads=False).output is None


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_paging_neither_skips_nor_repeats_while_runs_arrive(world, unique, order):
    made, filters = [], {"attributes": {"batch": unique}}

    def create():
        made.append(world.runs.create(flows.without_steps, **filters).id)

    for _ in range(7):
        create()
    listed = [run.id for run in paged(world.runs.list, between=create, order=order, **filters)]
    assert listed == (made[6::-1] if order == "desc" else made[: max(7, len(listed))])


def test_events_and_steps_are_paged_and_found_by_id(world):
    run = world.runs.wait(world.runs.create(flows.combine, "gather", [1, 2, 3, 4, 5]).id)
    events = paged(world.events.list, run.id)
    assert [event.id for event in events] == [f"evnt_{slot:026d}" for slot in range(1, 19)]
    assert paged(world.events.list, run.id, order="desc") == events[::-1]
    assert events[-1].value is None
    assert world.events.get(run.id, events[-1].id).value == [2, 4, 6, 8, 10]

    steps = paged(world.steps.list, run.id, payloads=True)
    assert [step.output for step in steps] == [2, 4, 6, 8, 10]
    assert world.steps.get(run.id, steps[2].id) == steps[2]
    story = [event.type for event in paged(world.events.list, run.id, subject=steps[2].id)]
    assert story == ["step_created", "step_started", "step_completed"]
    for missing in (world.steps.get, world.events.get):
        with pytest.raises(lw.NotFound):
            missing(run.id, f"evnt_{99:026d}")


def test_events_of_one_batch_share_a_time_and_still_page(world, idle):
    added = world.events.append_batch(idle, [setting(n=str(n)) for n in range(5)])
    assert [e.id for e in paged(world.events.list, idle)[1:]] == [e.id for e in added]
    assert world.runs.get(idle).attributes == {"n": "4"}


@pytest.mark.parametrize(
    "spoiler",
    [
        [lw.NewEvent("wait_completed", subject="wait_unknown")],
        [lw.NewEvent("hook_received", subject="hook_unknown")],
        [lw.NewEvent("step_completed", subject="step_unknown")],
        [lw.NewEvent("run_cancelled"), setting(too="late")],
    ],
    ids=lambda events: events[0].type,
)
def test_a_batch_is_all_or_nothing(world, idle, spoiler):
    before = world.runs.get(idle), world.events.list(idle)
    with pytest.raises((lw.Refused, lw.InvalidInput, lw.NotFound)):
        world.events.append_batch(idle, [setting(a="1"), *spoiler])
    assert (world.runs.get(idle), world.events.list(idle)) == before


def test_an_expected_count_lets_one_writer_win(world, idle):
    world.events.append_batch(idle, [setting(by="first")], expected_count=1)
    with pytest.raises(lw.Conflict):
        world.events.append_batch(idle, [setting(by="second")], expected_count=1)
    assert world.runs.get(idle).attributes == {"by": "first"}


def test_a_finished_run_takes_nothing_more(world, idle):
    assert world.runs.cancel(idle, force=True).status == "cancelled"
    for attempt in (
        lambda: world.events.append_batch(idle, [setting(a="1")]),
        lambda: world.runs.set_attributes(idle, {"a": "1"}),
        lambda: world.queue.queue(idle),
        lambda: world.streams.write(idle, 1),
    ):
        with pytest.raises(lw.Refused):
            attempt()


def test_text_that_cannot_be_stored_is_refused_and_harms_nothing(world, idle):
    error = {"type_name": "OSError", "message": "\udcff"}
    with pytest.raises(lw.InvalidInput, match="surrogate"):
        world.events.append(idle, "run_failed", data={"error": error})
    assert world.runs.get(idle).error is None


def test_completing_a_wait_twice_is_a_no_op(world, client, trace):
    run = client.start(ending_flows.two_naps, trace)
    for _ in range(2):
        first = recorded(run, "wait_created")[0]
        world.events.append(run.id, "wait_completed", subject=first.subject)
        recorded(run, "wait_created", 2)
    run.cancel()
    with pytest.raises(lw.RunCancelled):
        run.result()
    assert lines(trace) == ["woke"]


def test_hooks_are_found_listed_and_resumed(world, client, unique):
    run = claimed(client, unique, client.start(hook_flows.collect, unique, 2, {"metadata": 5}))
    hook = world.hooks.get_by_token(unique)
    assert (hook.id[:5], hook.token, hook.metadata, hook.resumable) == ("hook_", unique, 5, True)
    assert world.hooks.get(hook.id) == hook
    assert [each.id for each in world.hooks.list(run.id).items] == [hook.id]
    assert [world.hooks.resume(unique, 1, key="k").delivered for _ in range(2)] == [True, False]
    world.events.append(run.id, "hook_received", subject=hook.id, value=2)
    assert run.result() == [1, 2]
    assert not world.hooks.get(hook.id).resumable


def test_a_queue_key_is_held_while_its_message_is_pending(world, idle):
    later = datetime.now(UTC) + timedelta(hours=1)
    first = world.queue.queue(idle, not_before=later, idempotency_key="k")
    assert world.queue.queue(idle, idempotency_key="k") == first
    assert [world.queue.cancel(first.id) for _ in range(2)] == [True, False]

    good = lw.NewMessage(not_before=later, idempotency_key="k")
    with pytest.raises(lw.LocalWorldError, match="step_unknown"):
        world.queue.queue_batch(idle, [good, lw.NewMessage(step_id="step_unknown")])
    fresh = world.queue.queue(idle, not_before=later + timedelta(hours=1), idempotency_key="k")
    assert fresh.not_before > first.not_before


def values(page):
    return [chunk.value for chunk in page.items]


def test_streams_are_written_read_closed_and_listed(world, idle):
    streams = world.streams
    for _ in range(2):
        streams.write(idle, "a", key="once")
    with pytest.raises(lw.UnsupportedValue):
        streams.write_many(idle, ["lost", (n for n in "")])
    streams.write_many(idle, ["b", "c", "d"])
    page = streams.get_chunks(idle, start=1, limit=2)
    assert (values(page), page.next, page.done) == (["b", "c"], 3, False)

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(streams.get_chunks, idle, start=4, timeout=3600)
        streams.write(idle, "e")
        assert values(waiting.result()) == ["e"]
    streams.close(idle)
    assert streams.get_chunks(idle, start=5, timeout=3600).done
    assert (streams.info(idle).count, streams.info(idle).closed) == (5, True)
    with pytest.raises(lw.Refused, match="closed"):
        streams.write(idle, "f")

    for name in "xyz":
        streams.write(idle, 1, name=name)
    assert sorted(stream.name for stream in paged(streams.list, idle)) == ["", *"xyz"]


def test_a_session_is_exclusive_and_a_resent_write_lands_once(world, idle):
    streams = world.streams
    opened = streams.open_session(idle)
    with pytest.raises(lw.LocalWorldError, match="session"):
        streams.open_session(idle, timeout=0)
    with ThreadPoolExecutor(1) as pool:
        rival = pool.submit(streams.write, idle, "rival")
        session = streams.write_session(opened, [1, 2])
        assert streams.write_session(opened, [1, 2]) == session
        session = streams.write_session(session, [3])
        streams.release_session(session)
        rival.result()
    with pytest.raises(lw.LocalWorldError, match="session"):
        streams.write_session(session, [4])
    assert values(streams.get_chunks(idle)) == [1, 2, 3, "rival"]
