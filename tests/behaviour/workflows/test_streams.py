"""Chunks that steps write and clients read."""

import pytest

import localworld as lw
from tests.behaviour import flows
from tests.behaviour.flows import stream_flows


def test_streams_keep_their_own_values_in_order(client):
    streams = {"": [1, None, b"\0", flows.Point(1, 2)], "log": list(range(30))}
    run = client.start(stream_flows.broadcast, streams)
    assert list(run.stream()) == streams[""]
    assert list(run.stream("log")) == streams["log"]
    assert list(run.stream("never written")) == []
    assert len(run.events()) < 15  # chunks live outside the log


def test_reading_starts_at_any_index(client):
    run = client.start(stream_flows.broadcast, {"": list("abcde")})
    run.result()
    for start in (0, 2, 5, 99, -2, -99):
        assert list(run.stream(start=start)) == list("abcde")[start:]
    assert [(chunk.index, chunk.value) for chunk in run.chunks(start=-2)] == [(3, "d"), (4, "e")]


def test_readers_see_a_chunk_while_its_step_still_runs(client, gate):
    run = client.start(stream_flows.live, gate)
    readers = [iter(run.stream()), iter(run.stream())]
    assert [next(reader) for reader in readers] == ["before", "before"]
    assert run.status() == "running"
    gate.touch()
    assert [list(reader) for reader in readers] == [["after"], ["after"]]


def test_closing_ends_the_reader_while_the_run_goes_on(client, trace, gate):
    run = client.start(stream_flows.close_then, "hold", trace, gate)
    assert list(run.stream("log")) == [1, 2]
    assert run.status() == "running"
    gate.touch()
    run.result()


def test_writing_to_a_closed_stream_is_an_error(client):
    run = client.start(stream_flows.close_then, "write")
    with pytest.raises(lw.RunFailed, match="closed"):
        run.result()
    assert list(run.stream("log")) == [1, 2]


@pytest.mark.parametrize(("then", "status"), [("fail", "failed"), ("wait", "cancelled")])
def test_any_end_of_the_run_ends_the_reader(client, then, status):
    run = client.start(stream_flows.emit_then, then)
    reader = iter(run.stream())
    assert next(reader) == "only"
    if then == "wait":
        run.cancel()
    assert list(reader) == []
    assert run.status() == status


def test_sessions_do_not_interleave(client):
    run = client.start(stream_flows.two_sessions)
    assert "".join(run.stream()) in ("aaaaabbbbb", "bbbbbaaaaa")


def test_a_retried_step_writes_again_under_its_new_attempt(client):
    chunks = client.start(stream_flows.stutter, "raise").chunks()
    assert [(c.index, c.value, c.attempt) for c in chunks] == [(0, "again", 1), (1, "again", 2)]


def test_a_workers_death_frees_its_session(pool_client):
    run = pool_client.start(stream_flows.stutter, "kill")
    run.result()
    assert [(chunk.value, chunk.attempt) for chunk in run.chunks(start=-1)] == [("again", 2)]


def test_emit_outside_a_step_says_where_it_belongs():
    with pytest.raises(lw.UsageError, match="step"):
        lw.emit(1)
