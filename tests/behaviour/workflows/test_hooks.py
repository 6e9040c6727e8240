"""Tokens, their holders and their payloads."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import localworld as lw
from tests.behaviour import flows
from tests.behaviour.flows.hook_flows import (
    busy_then_receive,
    claim_twice,
    collect,
    dispose_and_linger,
    drain_later,
    remind,
    take_order,
    tally,
    try_to_claim,
)
from tests.behaviour.waits import attribute, claimed, holder
from tests.harness import eventually, lines


@pytest.fixture
def token(unique):
    return f"order:{unique}"


def holding(client, token, count=1, **options):
    return claimed(client, token, client.start(collect, token, count, options))


def test_payloads_arrive_once_and_in_order_and_the_end_frees_the_token(client, token):
    payloads = [*range(10), None, b"\0", (1, {2}), flows.Colour.RED]
    run = holding(client, token, len(payloads), metadata={"asked": {"ann"}})
    assert client.hook(token).metadata == {"asked": {"ann"}}
    for payload in payloads:
        client.resume(token, payload)
    assert run.result() == payloads
    assert holder(client, token) is None
    with pytest.raises(lw.HookNotFound):
        client.resume(token, "late")
    assert client.start(try_to_claim, token).result() == "claimed"


def test_a_payload_for_an_unknown_token_is_not_kept_for_later(client, token):
    with pytest.raises(lw.HookNotFound, match=token):
        client.resume(token, "early")
    run = holding(client, token)
    client.resume(token, "in time")
    assert run.result() == ["in time"]


def test_generated_tokens_differ_and_owe_nothing_to_an_id(client):
    runs = [client.start(collect, None) for _ in range(2)]
    tokens = [attribute(run, "token") for run in runs]
    assert tokens[0] != tokens[1]
    for run, token in zip(runs, tokens, strict=True):
        assert len(token) >= 20
        assert run.id.removeprefix("wrun_")[:10] not in token
        client.resume(token, run.id)
        assert run.result() == [run.id]


def test_a_conflict_names_the_holder_and_leaves_it_alone(client, token):
    run = holding(client, token)
    loser = client.start(try_to_claim, token)
    assert loser.result() == run.id
    assert "hook_conflict" in [event.type for event in loser.events()]
    with pytest.raises(lw.RunFailed) as uncaught:
        client.start(collect, token).result()
    assert uncaught.value.type_name == "HookConflict"
    client.resume(token, "mine")
    assert run.result() == ["mine"]


def test_of_runs_that_race_for_a_token_one_gets_it(client, token):
    with ThreadPoolExecutor(5) as pool:
        runs = list(pool.map(lambda _: client.start(collect, token), range(5)))
    eventually(lambda: sum(run.status() == "failed" for run in runs) == 4)
    winner = client.get(holder(client, token))
    client.resume(token, "won")
    assert winner.result() == ["won"]


@pytest.mark.parametrize(("force", "error"), [(False, "HookConflict"), (True, "HookForceClaimed")])
def test_a_run_can_be_its_own_rival(client, token, force, error):
    run = client.start(claim_twice, token, force)
    assert run.result() == (error, run.id)


def test_disposal_frees_the_token_at_once(client, token):
    run = client.start(dispose_and_linger, token)
    attribute(run, "disposed")
    with pytest.raises(lw.HookNotFound):
        client.resume(token, 1)
    assert client.start(try_to_claim, token).result() == "claimed"
    assert run.status() == "running"


@pytest.mark.parametrize("force", [False, True])
def test_cancelling_frees_the_token(client, token, force):
    run = holding(client, token)
    run.cancel(force=force)
    with pytest.raises(lw.RunCancelled):
        run.result()
    assert holder(client, token) is None


def test_a_retained_token_conflicts_and_is_found_but_takes_nothing(client, token):
    run = holding(client, token, retain=3600, metadata="kept")
    client.resume(token, 1)
    run.result()
    assert (client.hook(token).run_id, client.hook(token).metadata) == (run.id, "kept")
    assert client.start(try_to_claim, token).result() == run.id
    with pytest.raises(lw.HookNotFound):
        client.resume(token, 2)
    heir = holding(client, token, force=True)
    client.resume(token, 3)
    assert heir.result() == [3]


def test_retention_runs_out(client, token):
    client.start(collect, token, 0, {"retain": 0.2}).result()
    eventually(lambda: holder(client, token) is None)
    assert client.start(try_to_claim, token).result() == "claimed"


def test_force_leaves_the_old_holder_what_was_recorded(client, token):
    old = claimed(client, f"go {token}", client.start(drain_later, token, f"go {token}"))
    client.resume(token, 1)
    client.resume(token, 2)
    new = holding(client, token, 2, force=True)
    client.resume(token, 3)
    client.resume(f"go {token}", None)
    assert old.result() == ([1, 2], new.id)
    client.resume(token, 4)  # the old holder's end has not freed what it no longer holds
    assert new.result() == [3, 4]


def test_a_repeated_key_delivers_once(client, token):
    run = holding(client, token, 4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: client.resume(token, "a", key="first"), range(4)))
    client.resume(token, "b", key="First")
    client.resume(token, "c")
    client.resume(token, "c")
    assert run.result() == ["a", "b", "c", "c"]


def test_a_type_converts_payloads_and_refuses_misfits(client, token):
    run = claimed(client, token, client.start(take_order, token))
    with pytest.raises(lw.InvalidInput, match="count"):
        client.resume(token, {"item": "tea", "count": "many"})
    client.resume(token, {"item": "tea"})
    assert run.result() == flows.Order(item="tea", count=1)


def test_a_cancelled_receive_consumes_nothing(client, token):
    run = client.start(remind, token)
    attribute(run, "reminded")
    client.resume(token, "at last")
    assert run.result() == "at last"


def test_a_payload_waits_while_the_run_is_in_a_step(client, token, trace, gate):
    run = client.start(busy_then_receive, token, trace, gate)
    eventually(lambda: lines(trace))
    client.resume(token, "early")
    gate.touch()
    assert run.result() == "early"


def test_a_token_and_its_payloads_carry_on_through_continue_as_new(client, token):
    run = claimed(client, token, client.start(tally, token))
    for digit in (*range(1, 6), None):
        client.resume(token, digit)
    assert run.result() == (12345, 6)
    assert holder(client, token) is None


def test_a_key_holds_through_continue_as_new(client, token):
    run = claimed(client, token, client.start(tally, token))
    client.resume(token, 7, key="sent twice")
    eventually(lambda: holder(client, token) != run.id)
    client.resume(token, 7, key="sent twice")
    client.resume(token, None)
    assert run.result() == (7, 2)
