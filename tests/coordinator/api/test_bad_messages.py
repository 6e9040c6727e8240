"""Nothing that comes over the socket or a worker's pipe harms the coordinator, or other callers."""

import inspect
import itertools
import random
import socket
import struct
from contextlib import closing, suppress

import pytest

import localworld as lw
from localworld.config import SOCKET_NAME
from localworld.ipc import frames
from tests.harness import PATIENCE, eventually

APP = """
import gc

import localworld as lw
from localworld.workers.runtime.pipe import WorkerPipe


@lw.step(retries=0)
def scribble(data: bytes):
    gc.unfreeze()
    next(one for one in gc.get_objects() if type(one) is WorkerPipe)._frames.socket.sendall(data)


@lw.workflow
async def scribbles_itself(data: bytes):
    scribble.fn(data)


@lw.step
def same(value):
    return value


@lw.workflow
async def scribbles(data: bytes):
    await scribble(data)


@lw.workflow
async def echo(value=None):
    return await same(value)


@lw.workflow
async def listen():
    await same(0)
    async for _ in await lw.hook(lw.run_info().id):
        pass


runners = lw.Runners(scribbles, scribbles_itself, echo, listen)
"""


def frame(text, attached=b""):
    return struct.pack("<IQ", len(text), len(attached)) + text + attached


BAD = {
    "text": b"GET / HTTP/1.1\r\n\r\n",
    "a list": frame(b"[1]"),
    "null": frame(b"null"),
    "no JSON": frame(b"{"),
    "no fields": frame(b"{}"),
    "huge text": struct.pack("<IQ", 2**32 - 1, 0) + b"{",
    "huge attachments": struct.pack("<IQ", 2, 2**50) + b"{}",
    "deep": frame(b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}"),
    "deep attachment": frame(b'{"a":' + b"[" * 1020 + b"\x001]" + b"]" * 1020 + b"}", b"1"),
    "unplaced attachment": frame(b'{"method":"runs.list"}', b"1"),
    "missing attachment": frame(b'{"a":\x009]}'),
}


def dial(project):
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(PATIENCE)
    sock.connect(str(project.dir / SOCKET_NAME))
    return sock


def test_attributes_may_look_like_framing(project):
    project.serve()
    client = project.connect()
    with pytest.raises(lw.InvalidInput, match="attribute"):
        client._transport.call("runs.create", {"workflow": "echo", "attributes": {"$at": []}})
    with pytest.raises(lw.InvalidInput, match="attribute"):
        client.start("echo", attributes={"$at": []})
    assert client.start("echo", {"$at": [0, 1]}).result() == {"$at": [0, 1]}


def test_a_bad_client_loses_only_its_own_connection(project):
    project.serve()
    run = project.connect().start("listen")
    impatient = frames.pack({"method": "runs.wait", "input": {"id": run.id}})[0] * 2
    with dial(project) as bystander:
        for name, data in (BAD | {"impatient": impatient}).items():
            with dial(project) as sock, suppress(ConnectionError):
                sock.sendall(data)
                assert sock.recv(1) == b"", name
        pipe = frames.Pipe(bystander)
        pipe.send({"method": "world.status"})
        assert pipe.receive()["output"]["healthy"]


def test_a_bad_worker_counts_as_dead(project):
    project.serve()
    client = project.connect()
    for data in (b"x", *(BAD[name] for name in ("a list", "no fields", "huge text"))):
        with pytest.raises(lw.RunFailed, match="the worker died"):
            client.start("scribbles", data).result(PATIENCE)
    assert client.start("echo", 1).result(PATIENCE) == 1


def test_a_worker_whose_message_has_the_wrong_shape_counts_as_dead(project):
    project.serve()
    client = project.connect()
    outcome = {"op": "outcome", "task": 1, "usage": {}}
    request = {"op": "request", "task": 1, "id": 1, "urgent": False}
    save = {"method": "checkpoint"}
    bodies = [save, {"method": "unheard"}, save | {"value": b"1", "more": 1}]
    wrong = [outcome, outcome | {"error": 5}, outcome | {"result": "text"}, {"op": "bound"}]
    wrong += [request | {"body": body} for body in bodies]
    for message in wrong:
        with pytest.raises(lw.RunFailed, match="the worker died"):
            client.start("scribbles", frames.pack(message)[0]).result(PATIENCE)
    for message in ({"op": "activated"}, {"op": "pieced", "decoded": True}):
        run = client.start("scribbles_itself", frames.pack(message)[0])
        eventually(lambda run=run: run.status() == "stalled")
    assert client.start("echo", 1).result(PATIENCE) == 1


def nested(depth):
    return [nested(depth - 1)] if depth else []


ODD = [
    *(None, True, 0, -1, 1, 2**63 - 1, -(2**63), 2**64 - 1, 0.5, 1e308, -1e308),
    *("", "\0", "\n", "..", "../x", "é", "x" * 5000, "9" * 30, "0"),
    *(b"", b"{", b"\xff", b"null", b"[]", b"{}", b"1\n", b'1,"type":2', b"[" * 1023 + b"]" * 1023),
    *([], [None], [b"1"], [b"{"], [{}], [[]], nested(200), {}, {"$at": []}, {"": ""}, {"a": None}),
]
EVENTS = ["attr_set", "wait_completed", "hook_received", "run_failed", "step_completed"]


def likely(name, run, step_id, chance):
    """Mostly fitting input, so that one odd value gets past the checks of the others."""
    event = {"type": chance.choice(EVENTS), chance.choice(["data", "subject"]): chance.choice(ODD)}
    message = {"step_id": chance.choice([None, step_id]), "not_before": chance.choice(ODD)}
    return {
        **dict.fromkeys(["id", "run_id", "token"], run),
        **dict.fromkeys(["payload", "value", "request"], b"1"),
        "workflow": "echo",
        "attributes": {"a": "b"},
        "values": [b"1"],
        "type": event["type"],
        "events": [event],
        "messages": [message],
        "older_than": 1e6,
        **dict.fromkeys(["slot", "sequence"], 0),
    }.get(name, "x")


@pytest.mark.parametrize(
    "store",
    [
        "directory",
        pytest.param("sqlite", marks=pytest.mark.slow),
        pytest.param("postgres", marks=pytest.mark.slow),
    ],
)
def test_each_operation_answers_or_refuses_any_input(project, request, tmp_path, store):
    with lw.World.open(lw.Config(dir=tmp_path, workers=0), lw.Runners()) as world:
        operations = world._service._coordinator.requests._router.operations
    url = request.getfixturevalue("postgres_url") if store == "postgres" else "sqlite:///world.db"
    where = [] if store == "directory" else ["--store", url]
    project.dir = project.path / "world.db-run" if where else project.dir
    server = project.launch("--workers", 0, "--listen", "127.0.0.1:0", "--token", "t", *where)
    eventually(lambda: "serving" in server.log)
    chance, faults = random.Random(3), set()
    client = project.connect(server.await_url(), "t") if store == "postgres" else project.connect()
    with closing(client._transport) as transport:
        for method, operation in sorted(operations.items()):
            run = client.start("listen")
            eventually(lambda run=run: any(e.type == "hook_created" for e in run.events()))
            step_id = run.steps()[0].id
            parameters = inspect.signature(operation).parameters
            for name, odd in itertools.product(parameters, ODD):
                input = {
                    other: likely(other, run.id, step_id, chance)
                    for other, parameter in parameters.items()
                    if parameter.default is parameter.empty
                }
                input[name] = odd
                if "timeout" in parameters and (name != "timeout" or odd in (0.5, 1)):
                    input["timeout"] = 0
                try:
                    transport.call(method, input)
                except lw.LocalWorldError as error:
                    assert server.running, (method, input)
                    if error.status == 500:
                        faults.add(f"{method} {name}={odd!r:.40}: {error}"[:300])
    assert not faults, "\n".join(sorted(faults))
    assert client.start("echo", 1).result(PATIENCE) == 1
    assert server.stop() == 0
    verified = project.cli("verify", *where)
    assert verified.returncode == 0, verified.stdout + verified.stderr
