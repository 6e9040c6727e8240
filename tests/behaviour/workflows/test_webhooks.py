"""What a caller of a webhook is told, and what the workflow sees."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from starlette.testclient import TestClient

import localworld as lw
import localworld.http
from tests.behaviour.flows import hook_flows
from tests.behaviour.waits import attribute, claimed, recorded

WEBHOOKS = "/v1/workflow/webhooks"


def path_of(run):
    return urlsplit(attribute(run, "url")).path


def received(run):
    return sum(event.type == "hook_received" for event in run.events(payloads=False))


def test_requests_get_an_empty_202_once_they_are_durable(client, web):
    run = client.start(hook_flows.listen, 2)
    path = path_of(run)
    assert path == f"{WEBHOOKS}/{attribute(run, 'token')}"
    reply = web.post(f"{path}?try=1", content=b"\xff\0", headers={"X-Signature": "abc"})
    assert (reply.status_code, reply.content, received(run)) == (202, b"", 1)
    assert web.get(path).status_code == 202
    first, second = run.result()
    assert (first[0], *first[2:]) == ("POST", "abc", b"\xff\0")
    assert first[1].endswith(f"{path}?try=1")
    assert (second[0], *second[2:]) == ("GET", None, b"")
    assert web.post(path).status_code == 404


def test_a_static_response_answers_every_request(client, web):
    path = path_of(client.start(hook_flows.listen, 2, None, True))
    for reply in (web.post(path), web.put(path)):
        assert (reply.status_code, reply.text, reply.headers["x-shop"]) == (201, "thanks", "open")


def test_manual_responses_reach_their_own_callers(client, web):
    run = client.start(hook_flows.answer_in_reverse, 3)
    path = path_of(run)
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda number: web.post(path, json={"number": number}), (1, 2, 3)))
    assert [(reply.status_code, reply.text) for reply in replies] == [(200, n) for n in "246"]
    assert replies[0].headers["x-by"] == "hand"


def test_a_run_that_ends_without_responding_gives_410(client, web):
    assert web.post(path_of(client.start(hook_flows.never_answer, 0))).status_code == 410


def test_a_run_cancelled_before_it_responds_gives_410(client, web):
    run = client.start(hook_flows.never_answer, 3600)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(web.post, path_of(run))
        recorded(run, "hook_received")
        run.cancel(force=True)
        assert reply.result().status_code == 410


def test_no_response_in_time_gives_504_and_keeps_the_request(client):
    run = client.start(hook_flows.never_answer, 3600)
    with TestClient(localworld.http.webhook(client, reply_timeout=0.05)) as web:
        assert web.post(f"/{attribute(run, 'token')}").status_code == 504
    assert (run.status(), received(run)) == ("running", 1)


def test_a_disposed_webhook_gives_404(client, web):
    run = client.start(hook_flows.hang_up)
    assert web.post(path_of(run)).status_code == 202
    attribute(run, "disposed")
    assert web.post(path_of(run)).status_code == 404
    assert received(run) == 1


@pytest.mark.parametrize("token", ["nobody", "a%00b", "..%2F..%2Frpc", "雪", "x" * 10_000], ids=len)
def test_an_unknown_token_gives_404(web, token):
    assert web.post(f"{WEBHOOKS}/{token}").status_code == 404


def test_a_plain_hook_cannot_be_reached_as_a_webhook(client, web, unique):
    run = claimed(client, unique, client.start(hook_flows.collect, unique))
    assert web.post(f"{WEBHOOKS}/{unique}", json="guessed").status_code == 404
    assert received(run) == 0


def test_a_webhook_cannot_be_resumed_as_a_plain_hook(client):
    run = client.start(hook_flows.listen)
    with pytest.raises(lw.LocalWorldError, match="webhook"):
        client.resume(attribute(run, "token"), "not a request")
    assert received(run) == 0


def test_a_wrong_method_gives_405_with_allow(client, web):
    run = client.start(hook_flows.listen, 1, "PUT")
    reply = web.post(path_of(run))
    assert (reply.status_code, reply.headers["allow"], received(run)) == (405, "PUT", 0)
    assert web.put(path_of(run)).status_code == 202


def test_a_body_over_the_limit_gives_413(client, web):
    run = client.start(hook_flows.listen)
    assert web.post(path_of(run), content=bytes(32 * 2**20 + 1)).status_code == 413
    assert received(run) == 0
