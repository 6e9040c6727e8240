import inspect
import json
import re
import struct
import typing

import pytest
from starlette.applications import Starlette
from typing_extensions import is_typeddict

import localworld as lw
import localworld.http
from localworld.client.transports.http import FRAME_TYPE
from localworld.http import exchange, formats
from localworld.ipc import frames
from tests.harness import ROOT, eventually
from tests.http.flows import AUTHORIZED, TOKEN

BEARER = {"Authorization": f"Bearer {TOKEN}"}
CREATE = '{"method": "runs.create", "input": {"workflow": "echo", "id": "refused", "args": [%s]}}'
VALID = CREATE % "1"


@pytest.fixture
def call(web, url):
    def call(method, **input):
        answer = web.post(f"{url}/rpc", json={"method": method, "input": input}, headers=BEARER)
        assert answer.status_code == 200, answer.text
        return answer.json()["output"]

    return call


@pytest.fixture
def operations(world):
    return world._service._coordinator.requests._router.operations


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    "value",
    [None, 2**200, 0.1, "é\0", nested(100), {"$lw": "bytes", "payload": {"$at": [0, 1]}}],
    ids=["null", "big", "float", "text", "deep", "like a tag"],
)
def test_plain_json_comes_back_as_it_went(call, client, value):
    id = call("runs.create", workflow="echo", args=[value])["id"]
    assert call("runs.wait", id=id)["output"] == value == client.get(id).result()


def test_plain_json_is_converted_by_annotation_and_typed_values_are_shown_plain(call):
    id = call("runs.create", workflow="dated", kwargs={"day": "2030-01-02"})["id"]
    expected = {"weekday": 2, "day": "2030-01-02", "raw": "aGk=", "nan": "NaN"}
    assert call("runs.wait", id=id)["output"] == expected


def test_a_run_is_fetched_and_a_missing_one_has_a_code(call, web, url):
    id = call("runs.create", workflow="idle")["id"]
    assert call("runs.get", id=id)["workflow"] == "idle"
    request = {"method": "runs.get", "input": {"id": "absent"}}
    answer = web.post(f"{url}/rpc", json=request, headers=BEARER)
    assert (answer.status_code, answer.json()["error"]["code"]) == (404, "RunNotFound")


def test_only_payload_fields_are_taken_for_payloads(call):
    run = call("runs.create", workflow="idle", attributes={"payload": "x"})
    assert run["attributes"] == {"payload": "x"}
    values = [None, [1], {"value": 2}]
    call("streams.write_many", run_id=run["id"], values=values)
    assert [c["payload"] for c in call("streams.get_chunks", run_id=run["id"])["items"]] == values


def within(annotation):
    yield annotation
    for argument in typing.get_args(annotation):
        yield from within(argument)


def test_payload_field_names_mean_the_same_in_every_operation(operations):
    fields = [
        (parameter.name, parameter.annotation)
        for operation in operations.values()
        for parameter in inspect.signature(operation).parameters.values()
    ]
    batches = [part for _, kind in fields for part in within(kind) if is_typeddict(part)]
    for name, kind in fields + [field for one in batches for field in one.__annotations__.items()]:
        many = list[bytes] in within(kind)
        assert (name in formats.PAYLOAD_LIST_FIELDS) == many, name
        assert (name in formats.PAYLOAD_FIELDS) == (bytes in within(kind) and not many), name


def test_the_manual_lists_every_method_and_its_inputs(operations):
    rows = dict(
        re.findall(
            r"^\| `(\w+\.\w+)` \|(.*?)\|", (ROOT / "docs/reference/http.md").read_text(), re.M
        )
    )
    del rows["localworld.http"]
    assert rows.keys() == operations.keys()
    for name, operation in operations.items():
        inputs = set(inspect.signature(operation).parameters)
        listed = set(re.findall(r"`(\w+)`", rows[name]))
        assert inputs - {"cursor", "limit", "order", "payloads"} <= listed <= inputs, name


def frame(args):
    input = {"workflow": "echo", "id": "refused", "args": args}
    return b"".join(frames.pack({"method": "runs.create", "input": input}))


def frame_that_repeats_a_payload():
    text = b'{"method": "x", "input": {"values": [\x001], \x00-1], \x001]]}}'
    return struct.pack("<IQ", len(text), 1) + text + b"1"


JSON = [*BEARER.items(), ("Content-Type", "application/json")]
FRAME = [*BEARER.items(), ("Content-Type", FRAME_TYPE)]
REFUSALS = {
    "no token": (JSON[1:], VALID, 401, "no `Authorization: Bearer`"),
    "wrong token": ([("Authorization", b"Bearer \xe9"), JSON[1]], VALID, 401, "is wrong"),
    "short token": ([("Authorization", f"Bearer {TOKEN[:-1]}"), JSON[1]], VALID, 401, "is wrong"),
    "no type": (JSON[:1], VALID, 415, "application/json"),
    "a form": ([JSON[0], ("Content-Type", "text/plain")], VALID, 415, "text/plain"),
    "two types": ([*JSON, ("Content-Type", "text/plain")], VALID, 415, "needs one"),
    "empty": (JSON, "", 400, "not valid JSON"),
    "cut": (JSON, VALID[:-1], 400, "not valid JSON"),
    "not UTF-8": (JSON, b'"\xff"', 400, "utf-8"),
    "NaN": (JSON, CREATE % "NaN", 400, "NaN"),
    "digits": (JSON, CREATE % ("9" * 5000), 400, "digits"),
    "a list": (JSON, "[]", 400, "must look like"),
    "params": (JSON, '{"method": "runs.list", "params": {}}', 400, "'params'"),
    "input": (JSON, '{"method": "runs.list", "input": []}', 400, "must be an object"),
    "method": (JSON, '{"method": "runs.gte"}', 404, "runs.get"),
    "surrogate": (JSON, '{"method": "runs.list", "input": {"cursor": "\\ud800"}}', 400, "UTF-8"),
    "misfit": (JSON, CREATE % "1, 2", 400, "too many arguments"),
    "args": (JSON, VALID.replace("[1]", "1"), 400, "args"),
    "deep": (JSON, CREATE % json.dumps(nested(101)), 413, "100 levels"),
    "very deep": (JSON, CREATE % ("[" * 200_000), 413, "100 levels"),
    "no frame": (FRAME, "x", 400, "not a valid frame"),
    "cut frame": (FRAME, frame(b"[1]")[:-1], 400, "sizes"),
    "frame's payload": (FRAME, frame(b"[1"), 400, "not a valid frame"),
    "deep frame": (FRAME, frame(b"[" * 500 + b"]" * 500), 413, "100 levels"),
    "repeating frame": (FRAME, frame_that_repeats_a_payload(), 400, "do not add up"),
}


@pytest.mark.parametrize(("headers", "body", "status", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_request_is_told_why_and_stores_nothing(
    web, url, client, headers, body, status, cause
):
    answer = web.post(f"{url}/rpc", content=body, headers=headers)
    assert answer.status_code == status, answer.text
    assert cause in answer.json()["error"]["message"]
    with pytest.raises(lw.RunNotFound):
        client.get("refused")


def test_only_post_is_taken_and_only_health_is_open(web, url):
    answer = web.get(f"{url}/rpc", headers=BEARER)
    assert (answer.status_code, answer.headers["allow"]) == (405, "POST")
    assert web.get(f"{url}/rpc").headers["www-authenticate"] == "Bearer"
    assert web.get(url.replace("/v1/workflow", "/healthz")).json() == {"status": "ok"}


@pytest.mark.parametrize(("headers", "status"), [(AUTHORIZED, b"413"), (AUTHORIZED[1:], b"401")])
def test_a_refusal_does_not_wait_for_the_body(post, url, headers, status):
    assert post(f"{url}/rpc", [*headers, f"Content-Length: {66 << 20}"]).recv(12).endswith(status)


def test_a_slow_caller_holds_up_nobody_and_is_given_up(post, url, call, monkeypatch):
    head = [*AUTHORIZED, f"Content-Length: {len(VALID)}"]
    for _ in range(20):
        post(f"{url}/rpc", head, b"{")
    assert call("world.status")["healthy"]
    monkeypatch.setattr(exchange, "SILENCE_SECONDS", 0.01)
    assert post(f"{url}/rpc", head, b"{").recv(12).endswith(b"408")


@pytest.mark.parametrize("through", ["the world", "a client"])
def test_a_long_poll_is_abandoned_when_its_caller_vanishes(
    world, client, serve, post, open_requests, through
):
    served = world if through == "the world" else lw.connect(world.config.dir)
    origin = serve(localworld.http.rpc(served, token=TOKEN))
    input = {"id": client.start("idle").id, "timeout": 3600}
    body = json.dumps({"method": "runs.wait", "input": input}).encode()
    caller = post(f"{origin}/", [*AUTHORIZED, f"Content-Length: {len(body)}"], body)
    eventually(lambda: open_requests() == 1)
    caller.close()
    eventually(lambda: open_requests() == 0)


def test_the_apps_mount_anywhere(world, serve):
    site = Starlette()
    site.mount("/one/rpc", localworld.http.rpc(lw.Client(world), token=TOKEN))
    site.mount("/two", localworld.http.app(world, "/flows/", token=TOKEN))
    origin = serve(site)
    for path in ("/one", "/two/flows"):
        with lw.connect(origin + path, token=TOKEN) as client:
            assert client.start("echo", path).result() == path


@pytest.mark.parametrize("token", ["", None, "two words"])
def test_there_is_no_rpc_without_a_token(world, token):
    with pytest.raises(lw.InvalidInput, match="token"):
        localworld.http.app(world, token=token)
