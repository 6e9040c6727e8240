"""Retries, errors and workers that die."""

from itertools import pairwise

import pytest

import localworld as lw
from tests.behaviour import flows
from tests.harness import eventually, lines


def pauses(trace):
    return [b - a for a, b in pairwise(float(line.split()[1]) for line in lines(trace))]


def test_a_step_is_retried_under_one_id_until_it_succeeds(client, trace):
    run = client.start(flows.troubled, trace, "raise", 2)
    assert run.result() == 3
    assert len({line.split()[0] for line in lines(trace)}) == 1
    assert [(step.status, step.attempt) for step in run.steps()] == [("completed", 3)]


def test_a_step_has_four_attempts_and_then_fails_its_run(client, trace):
    run = client.start(flows.troubled, trace, "raise")
    with pytest.raises(lw.RunFailed, match="uploads are over 3") as caught:
        run.result()
    assert caught.value.caused_by(flows.QuotaError)
    assert len(lines(trace)) == 4
    assert run.status() == "failed"


def test_the_delay_doubles(client, trace):
    client.start(flows.troubled, trace, "raise", 3, {"backoff": (0.05, 30)}).result()
    for pause, least in zip(pauses(trace), (0.05, 0.1, 0.2), strict=True):
        assert pause >= least


def test_retryable_error_chooses_the_delay(client, trace):
    assert client.start(flows.troubled, trace, "later", 1).result() == 2
    assert pauses(trace)[0] >= 0.3


@pytest.mark.parametrize(
    ("how", "said"), [("fatal", ["no use trying"]), ("unstorable", ["rows", "generator"])]
)
def test_some_failures_are_not_retried(client, trace, how, said):
    error = client.start(flows.catching, trace, how, 5).result()
    assert error["attempts"] == len(lines(trace)) == 1
    assert all(word in error["message"] for word in said)


def test_the_workflow_sees_what_the_step_raised(client, trace):
    error = client.start(flows.catching, trace, "raise", 1).result()
    assert "in misbehave" in error.pop("traceback")
    assert error == {
        "class": "StepFailed",
        "attempts": 2,
        "type_name": "QuotaError",
        "message": "uploads are over 3",
        "caused_by": ["QuotaError", "LookupError", "OSError"],
    }


def test_an_exception_in_the_workflow_fails_the_run(client):
    with pytest.raises(lw.RunFailed) as caught:
        client.start(flows.raising).result()
    assert (caught.value.type_name, caught.value.message) == ("ValueError", "bad plan")
    assert "in raising" in caught.value.traceback


def test_a_thread_in_a_workflow_is_pointed_to_a_step(client):
    with pytest.raises(lw.RunFailed, match="in a step"):
        client.start(flows.threaded).result()


@pytest.mark.parametrize(("how", "named"), [("kill", "SIGKILL"), ("exit", "7")])
def test_a_step_that_kills_its_worker_is_retried_up_to_its_cap(pool_client, trace, how, named):
    error = pool_client.start(flows.catching, trace, how, 2).result()
    assert (error["class"], error["attempts"], len(lines(trace))) == ("WorkerCrashed", 3, 3)
    assert named in error["message"]


def test_a_dead_worker_is_replaced_and_disturbs_no_other_step(pool_client, tmp_path, trace, gate):
    busy = tmp_path / "busy"
    bystanders = [pool_client.start(flows.held, busy, gate) for _ in range(flows.SLOTS - 1)]
    eventually(lambda: len(lines(busy)) == len(bystanders))
    assert pool_client.start(flows.troubled, trace, "kill", 1).result() == 2
    gate.touch()
    assert [run.result() for run in bystanders] == [1] * len(bystanders)
