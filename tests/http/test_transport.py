import asyncio
import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from starlette.responses import HTMLResponse

import localworld as lw
from localworld.client.transports.http import HttpTransport
from tests.harness import eventually
from tests.http.flows import TOKEN

TYPED = (2**200, b"\xff", {1: datetime.now(UTC)}, "\ud800", {"$at": [0, 1]}, float("inf"))


@pytest.fixture
def dead_url():
    """Our own port, on which nothing listens."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{sock.getsockname()[1]}"


def test_values_and_errors_are_as_in_process_on_many_threads(url, client):
    values = [TYPED, None, json.loads("[" * 100 + "]" * 100), "x" * (1 << 20)]
    with lw.connect(url, token=TOKEN) as remote, ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda v: remote.start("echo", v).result(), values)) == values
        errors = []
        for one in (client, remote):
            with pytest.raises(lw.WorkflowNotFound) as raised:
                one.start("ecoh")
            errors.append(str(raised.value))
        assert errors[0] == errors[1]


def test_the_async_client_abandons_what_is_cancelled(url, open_requests):
    async def main():
        async with lw.connect_async(url, token=TOKEN) as client:
            assert await (await client.start("echo", TYPED)).result() == TYPED
            waiting = asyncio.create_task((await client.start("idle")).result())
            await asyncio.to_thread(eventually, lambda: open_requests() == 1)
            waiting.cancel()
            await asyncio.to_thread(eventually, lambda: open_requests() == 0, timeout=50)

    asyncio.run(main())


@pytest.mark.parametrize("token", [None, "wrong"])
def test_a_wrong_token_is_not_waited_out(url, token):
    with lw.connect(url, token=token) as client, pytest.raises(lw.Unauthorized, match="token"):
        client.get("any")


def test_loopback_ignores_proxies_and_the_path_may_be_left_out(url, dead_url, monkeypatch):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, dead_url)
    monkeypatch.setenv("no_proxy", "")
    with lw.connect(url.removesuffix("/v1/workflow"), token=TOKEN) as client:
        assert client.start("echo", 1).result() == 1


def test_what_is_no_world_is_named(dead_url, serve):
    with pytest.raises(lw.Unavailable, match=f"cannot reach {dead_url}"):
        lw.connect(dead_url).get("any")
    for status, kind in [(200, lw.LocalWorldError), (502, lw.Unavailable)]:
        origin = serve(HTMLResponse("<p>hello", status))
        with lw.connect(origin) as client, pytest.raises(kind, match=f"status {status}") as raised:
            client.get("any")
        assert raised.type is kind


@pytest.mark.parametrize(
    "url", ["http://", "http://h:x", "http://u:secret@h", "http://h/?a", "h:1"]
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(lw.InvalidInput, match="must look like") as raised:
        HttpTransport(url)
    assert "secret" not in str(raised.value)


FORKS = """
import os, sys
import localworld as lw

client = lw.connect(sys.argv[1], token=sys.argv[2])
assert "httpx" not in sys.modules
ids = [client.start("echo", n).id for n in range(2)]
child = os.fork()
for _ in range(30):
    assert client.get(ids[bool(child)]).result() == bool(child)
client.close()
sys.exit(child and os.waitpid(child, 0)[1] != 0)
"""


def test_a_client_survives_a_fork(project, url):
    done = project.execute(sys.executable, "-c", FORKS, url, TOKEN)
    assert done.returncode == 0, done.stderr
