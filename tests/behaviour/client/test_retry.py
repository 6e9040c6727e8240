import uuid
from contextlib import suppress

import pytest

import localworld as lw
from tests.behaviour.flows import retry_flows as flows
from tests.behaviour.waits import recorded
from tests.harness import PATIENCE, eventually, lines


def failed(run):
    with pytest.raises(lw.RunFailed, match="not yet"):
        run.result(PATIENCE)
    return run


def names(trace):
    return [line.split()[0] for line in lines(trace)]


def resume(client, token, payload):
    def held():
        try:
            client.resume(token, payload)
        except lw.HookNotFound:
            return False
        return True

    eventually(held)


def test_one_failure_in_a_fan_out_costs_one_step(client, trace, gate):
    old = failed(client.start(flows.retry_fan_out, str(trace), str(gate), 20, priority=3))
    before = lines(trace)
    gate.touch()
    new = old.retry()
    assert new.result(PATIENCE) == [*range(10), "fragile", *range(10, 20)]
    # The line holds the step's ID and that of `run_info()`.
    assert lines(trace) == before + [line for line in before if line.startswith("fragile")]
    assert [step.id for step in new.steps()] == [step.id for step in old.steps()]
    assert (old.info().retried_as, old.status(), new.info().priority) == (new.id, "failed", 3)


def test_times_random_numbers_and_a_finished_sleep_are_inherited(client, trace, gate):
    old = client.start(flows.retry_stamped, str(trace), str(gate))
    eventually(lambda: "wait_created" in [event.type for event in old.events()])
    old.wake()
    failed(old)
    gate.touch()
    assert old.retry().result(PATIENCE) == "fragile"
    assert names(trace)[2:] == ["fragile", "fragile"]


def test_a_cancelled_run_keeps_its_work_for_a_retry(client, trace, gate):
    old = client.start(flows.retry_stamped, str(trace), str(gate))
    recorded(old, "wait_created")
    before = lines(trace)
    old.cancel()
    with pytest.raises(lw.RunCancelled):
        old.result(PATIENCE)
    gate.touch()
    new = old.retry()
    recorded(new, "wait_created")
    new.wake()
    assert new.result(PATIENCE) == "fragile"
    assert [lines(trace).count(line) for line in before] == [1]


def test_a_retry_of_a_retry_keeps_the_work_of_both(client, trace, tmp_path):
    gates = [tmp_path / "first", tmp_path / "second"]
    run = first = client.start(flows.retry_stages, str(trace), list(map(str, gates)))
    for gate in gates:
        failed(run)
        gate.touch()
        run = run.retry()
    assert run.result(PATIENCE) == "done"
    assert names(trace) == ["work0", "fragile0", "fragile0", "work1", "fragile1", "fragile1"]
    assert lines(trace)[-1].split()[-1] == first.id


def test_large_inputs_and_results_are_reused(client, trace, gate):
    text = "x" * 300_000
    old = failed(client.start(flows.retry_heavy, str(trace), str(gate), text))
    gate.touch()
    assert old.retry().result(PATIENCE) == text * 2
    assert names(trace) == ["large", "fragile", "fragile"]


def test_a_completed_child_is_reused_and_a_failed_one_keeps_its_work(client, trace, gate):
    old = failed(client.start(flows.retry_parent, str(trace), str(gate)))
    again = failed(old.retry())
    gate.touch()
    assert again.retry().result(PATIENCE) == ["xx", "done"]
    assert names(trace) == ["large", "fragile", "work0", *["fragile0"] * 3]


def test_a_started_child_that_still_runs_is_not_started_again(client, trace, gate):
    name = str(uuid.uuid4())
    old = failed(client.start(flows.retry_starter, str(trace), str(gate), name))
    gate.touch()
    new = old.retry()
    eventually(lambda: len(lines(trace)) > 2)
    resume(client, name, "hello")
    assert new.result(PATIENCE) == "hello"
    assert names(trace) == [name, "fragile", "fragile"]


def test_tokens_and_payloads_are_inherited_and_new_payloads_follow(client, trace, gate):
    token = str(uuid.uuid4())
    old = client.start(flows.retry_inbox, str(trace), str(gate), token)
    for payload in ("a", "b", "check"):
        resume(client, token, payload)
    failed(old)
    gate.touch()
    new = old.retry()
    eventually(lambda: names(trace).count("fragile") == 2)
    assert client.hook(lines(trace)[0]).run_id == new.id
    client.resume(token, "end")
    assert new.result(PATIENCE) == ["a", "b", "check", "end"]
    assert names(trace)[1:] == ["a", "b", "check", "fragile", "fragile", "end"]


def test_after_rollbacks_only_a_retry_from_the_start_is_made(client, trace, gate):
    old = failed(client.start(flows.retry_undone, str(trace), str(gate)))
    with pytest.raises(lw.Refused, match="from_start"):
        old.retry()
    assert old.info().retried_as is None
    gate.touch()
    assert old.retry(from_start=True).result(PATIENCE) == "fragile"
    assert names(trace) == ["book", "fragile", "undo", "book", "fragile"]
    assert len(set(lines(trace))) == 5  # no idempotency key is used again


def test_a_run_is_retried_once_and_under_a_free_id(client, trace, gate):
    old = failed(client.start(flows.retry_stages, str(trace), [str(gate)]))
    with pytest.raises(lw.RunExists):
        old.retry(id=old.id)
    gate.touch()
    name = f"{old.id}-again"
    assert old.retry(id=name).id == old.retry(id=name).id == name
    with pytest.raises(lw.Refused, match=f"was retried as '{name}'"):
        old.retry(id=f"{name}-other")
    assert client.get(name).result(PATIENCE) == "done"
    with pytest.raises(lw.Refused, match="is completed"):
        client.get(name).retry()


def test_a_started_child_that_failed_is_retried_and_then_reused(client, trace, tmp_path):
    name, gates = str(uuid.uuid4()), [tmp_path / "first", tmp_path / "second"]
    run = client.start(flows.retry_delegator, str(trace), list(map(str, gates)), name)
    for gate in gates:
        failed(run)
        gate.touch()
        run = run.retry()
    assert run.result(PATIENCE) == ("done", client.get(name).info().retried_as)
    assert names(trace) == ["work0", "fragile0", "fragile0", "fragile", "fragile"]
    assert [e.data.get("reused") for e in run.events() if e.type == "child_created"] == [True]


def test_a_cancelled_child_finishes_its_cleanup_before_it_is_retried(client, trace, gate):
    token = str(uuid.uuid4())

    def holder(name):
        with suppress(lw.HookNotFound):
            return client.hook(f"{token}-{name}").run_id

    old = client.start(flows.retry_abandoner, str(trace), str(gate), token)
    first = eventually(lambda: holder("work"))
    resume(client, token, None)
    failed(old)
    gate.touch()
    new = old.retry()
    eventually(lambda: names(trace).count("fragile") == 2)
    resume(client, f"{token}-tidy", None)
    eventually(lambda: holder("work") not in (None, first))
    client.resume(f"{token}-work", "finished")
    assert new.result(PATIENCE) == "finished"
    assert names(trace) == ["begun", "fragile", "fragile", "tidied"]
