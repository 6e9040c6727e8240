"""More callers than the coordinator has descriptors."""

import asyncio
import json
import resource
import socket
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

import localworld as lw
from localworld.config import SOCKET_NAME
from localworld.ipc import descriptors, frames
from tests.harness import COMMAND, PATIENCE, eventually

APP = """
import localworld as lw


@lw.step
def same(value):
    return value


@lw.workflow
async def echo(value):
    return await same(value)


@lw.workflow
async def gate():
    return await same(await (await lw.hook("gate")).receive())


@lw.workflow
async def replying():
    web = await lw.webhook(manual=True)
    async for request in web:
        await web.respond(request, lw.Response(body=await same(b"hello")))


runners = lw.Runners(echo, gate, replying)
"""
CROWD = 2000


@pytest.fixture(autouse=True)
def _room_for_our_ends():
    descriptors.raise_limit()
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2 * CROWD:
        pytest.skip("this process cannot open enough connections")


def serve(project, soft, hard):
    limit = f"import os, resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, {soft, hard})"
    project.command = (sys.executable, "-c", f"{limit}; os.execv(sys.argv[1], sys.argv[1:])")
    project.command += COMMAND
    return project.serve_http()


def open_gate(client):
    run = client.start("gate")
    eventually(lambda: any(event.type == "hook_created" for event in run.events()))
    return run


def wait_over_http(url, token, run):
    body = json.dumps({"method": "runs.wait", "input": {"id": run.id, "timeout": 600}})
    parts = urlsplit(url)
    sock = socket.create_connection((parts.hostname, parts.port), PATIENCE)
    sock.sendall(
        f"POST {parts.path}/rpc HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {token}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    return sock


def dial(project):
    sock = socket.socket(socket.AF_UNIX)
    sock.connect(str(project.dir / SOCKET_NAME))
    sock.settimeout(PATIENCE)
    return sock


def test_the_soft_limit_is_raised_for_the_coordinator_alone(project):
    server, _, _ = serve(project, 256, 4000)
    assert psutil.Process(server.pid).rlimit(resource.RLIMIT_NOFILE) == (4000, 4000)
    workers = eventually(
        lambda: [w for w in project.json("status", "--json")["workers"] if w["state"] == "idle"]
    )
    assert psutil.Process(workers[0]["pid"]).rlimit(resource.RLIMIT_NOFILE) == (256, 4000)


def test_callers_that_find_no_room_are_told_so_and_the_rest_is_served(project):
    server, url, token = serve(project, 1024, 1024)
    local, remote = project.connect(), project.connect(url, token)
    run, done = open_gate(local), local.start("echo", 1)
    replying = local.start("replying")
    hook = eventually(lambda: [e for e in replying.events() if e.type == "hook_created"])[0]
    with ExitStack() as stack:
        pipes, socks = [], []
        for _ in range(CROWD // 2):
            pipes.append(frames.Pipe(stack.enter_context(dial(project))))
            pipes[-1].send({"method": "runs.wait", "input": {"id": run.id, "timeout": 600}})
            socks.append(stack.enter_context(wait_over_http(url, token, run)))
        for client in (local, remote):
            assert client.get(done.id).result(PATIENCE) == 1
            assert client.start("echo", 2).result(PATIENCE) == 2
        with httpx.Client(trust_env=False, timeout=PATIENCE) as web:
            assert web.post(hook.data["webhook"]["url"]).text == "hello"
            assert web.get(url.replace("/v1/workflow", "/sign-in")).status_code == 200
        assert psutil.Process(server.pid).num_fds() < 600
        remote.resume("gate", "open")
        codes = [pipe.receive().get("error", {}).get("code") for pipe in pipes]
        statuses = [sock.recv(12)[-3:] for sock in socks]
    assert (set(codes), set(statuses)) == ({None, "Busy"}, {b"200", b"503"})
    assert codes.count(None) + statuses.count(b"200") == 192
    assert "Too many open files" not in server.log


def test_every_client_of_a_crowd_gets_its_result(project):
    server, url, token = serve(project, 1024, 1024)
    run = open_gate(project.connect())

    async def main():
        async with (
            lw.connect_async(project.dir) as local,
            lw.connect_async(url, token=token) as far,
        ):
            handles = [await local.get(run.id)] * (CROWD - 100) + [await far.get(run.id)] * 100
            results = asyncio.gather(*(handle.result() for handle in handles))
            full = psutil.Process(server.pid).num_fds
            await asyncio.to_thread(eventually, lambda: full() > 192)
            await local.resume("gate", "open")
            assert await results == ["open"] * CROWD

    asyncio.run(main())
    assert "Too many open files" not in server.log


def test_silent_connections_make_room(project):
    _, url, token = serve(project, 256, 256)
    parts = urlsplit(url)
    with ExitStack() as stack:
        socks = [socket.create_connection((parts.hostname, parts.port)) for _ in range(100)]
        for sock in socks:
            stack.enter_context(sock).sendall(b"POST /")
            stack.enter_context(dial(project)).sendall(b"\1")
        for client in (project.connect(), project.connect(url, token)):
            assert client.start("echo", 1).result(PATIENCE) == 1
        assert socks[0].recv(12) == b"HTTP/1.1 503"
