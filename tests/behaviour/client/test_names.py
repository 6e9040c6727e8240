"""Odd IDs, tokens and stream names work or are refused clearly, and never collide."""

import pytest

import localworld as lw
from tests.behaviour import flows
from tests.behaviour.flows import hook_flows, stream_flows
from tests.behaviour.waits import claimed

LONG = "x" * 900
ODD = ["a", "A", "../a", "a/", "a ", "%61", "\u00e9", "e\u0301", "雪", f"{LONG}a", f"{LONG}A"]
REFUSED = pytest.mark.parametrize(
    ("name", "cause"),
    [("a\0b", "plain text"), ("x" * 10_240, "limit")],
    ids=["NUL", "10KB"],
)


def test_odd_run_ids_are_all_different_runs(client, unique):
    ids = [name + unique for name in ODD]
    runs = [client.start(flows.echo, id, id=id) for id in ids]
    assert [client.get(run.id).result() for run in runs] == ids


def test_odd_tokens_are_all_different_hooks(client, unique):
    runs = {name + unique: client.start(hook_flows.collect, name + unique) for name in ODD}
    for token, run in runs.items():
        claimed(client, token, run)
    for token, run in runs.items():
        client.resume(token, token)
        assert run.result() == [token]


def test_odd_stream_names_are_all_different_streams(client):
    streams = {name: [name] for name in ["", ".", "..", *ODD]}
    run = client.start(stream_flows.broadcast, streams)
    assert {name: list(run.stream(name)) for name in streams} == streams


@REFUSED
def test_a_client_is_told_what_is_wrong_with_a_name(client, name, cause):
    run = client.start(flows.without_steps)
    for attempt in (
        lambda: client.start(flows.without_steps, id=name),
        lambda: client.get(name),
        lambda: client.resume(name, 1),
        lambda: client.hook(name),
        lambda: list(run.stream(name)),
    ):
        with pytest.raises(lw.InvalidInput, match=cause) as refusal:
            attempt()
        assert len(str(refusal.value)) < 300


@REFUSED
def test_a_run_is_told_what_is_wrong_with_a_name(client, name, cause):
    for run in (
        client.start(hook_flows.collect, name),
        client.start(stream_flows.broadcast, {name: [1]}),
        client.start("start_and_wait", name, 1),
    ):
        with pytest.raises(lw.RunFailed, match=cause):
            run.result()
