"""A run as a row of the state store, and rows that were damaged."""

from datetime import UTC, datetime, timedelta

import pytest

import localworld as lw
from localworld.backends.interface import RunFilter
from localworld.backends.sql import schema
from localworld.errors import Conflict
from localworld.maintenance import contents
from localworld.model.events import Event
from localworld.model.records import Step
from localworld.storage import PostgresStorage, SQLiteStorage
from localworld.store_url import parse_store
from tests.backends.story import Author, state_after, state_of, story
from tests.behaviour import flows
from tests.behaviour.waits import recorded
from tests.harness import PATIENCE, eventually, lines


@pytest.fixture
def client(store):
    with lw.World.open(lw.Config(store=store, workers=0, grace=0), flows.runners) as world:
        yield lw.Client(world)


@pytest.fixture
def states(client, store):
    path = parse_store(store).path
    with (SQLiteStorage if path else PostgresStorage)(path or store, **schema.RUNS) as states:
        yield states


def test_a_sleeping_run_is_marked_and_due_when_it_wakes(client, states):
    run = client.start(flows.nap, "seconds", 3600)
    recorded(run, "wait_created")
    now = datetime.now(UTC)
    marking, view = states.load_state(run.id)
    assert (marking, view["status"]) == ({"sleep"}, "running")
    assert list(states.list_due(now + timedelta(minutes=50))) == []
    assert list(states.list_due(now + timedelta(minutes=70))) == [run.id]
    run.wake()
    run.result(PATIENCE)
    assert states.load_state(run.id)[0] == set()
    assert list(states.list_due(now + timedelta(days=9))) == []


def test_a_run_is_marked_with_the_step_that_it_waits_for(client, states, tmp_path):
    run = client.start(flows.held, tmp_path / "trace", tmp_path / "gate")
    try:
        eventually(lambda: lines(tmp_path / "trace"))
        assert states.load_state(run.id)[0] == {f"step:{next(iter(run.steps())).name}"}
    finally:
        (tmp_path / "gate").touch()


def test_a_commit_from_a_stale_count_changes_nothing(backend):
    backend.commit(story())
    by = Author()
    by.create("a")
    with pytest.raises(Conflict):
        backend.commit([[by.create("new", 9)], [by.commit("a", Event("run_completed"))]])
    assert state_of(backend) == state_after(story())


def test_a_malformed_event_or_record_is_named(backend, sql):
    backend.commit(story())
    sql("UPDATE localworld_events SET body = '{}' WHERE run_id = 'a' AND slot = 2")
    sql("UPDATE localworld_records SET body = '[' WHERE kind = 'Step'")
    with pytest.raises(lw.CorruptRecord, match=r"Event row \('a', 2\).*missing field"):
        backend.events("a", 1, 3)
    with pytest.raises(lw.CorruptRecord, match=r"Step row \('a', 's1'\).*malformed"):
        backend.get(Step, "a", "s1")
    assert backend.events("b", 1, 1)[0].type == "run_created"


def test_a_malformed_run_or_delivery_is_left_out_of_lists_but_stops_a_walk(backend, sql, caplog):
    backend.commit(story())
    sql("UPDATE localworld_runs SET context = '{}' WHERE id = 'a'")
    sql("UPDATE localworld_deliveries SET body = '{}' WHERE id = 'msg_1'")
    with pytest.raises(lw.CorruptRecord, match=r"run 'a'.*missing field"):
        list(contents.walk(backend))
    assert [run.id for run in backend.runs(RunFilter(), None, 9, descending=False)[0]] == ["b"]
    assert [delivery.id for delivery in backend.deliveries()] == ["msg_3"]
    assert "run 'a'" in caplog.text and "msg_1" in caplog.text
