import json
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.harness import COMMAND, PATIENCE, alive, eventually

APP = """
import os, pathlib, time
import localworld as lw

if "SLOW_IMPORT" in os.environ:
    pathlib.Path("importing").touch()
    time.sleep(3600)

@lw.step
def linger() -> None:
    pathlib.Path("lingering").touch()
    time.sleep(3600)

@lw.workflow
async def slow() -> None:
    await linger()

@lw.workflow
async def nap() -> str:
    await lw.sleep(3600)
    return "awake"

runners = lw.Runners(slow, nap)
"""


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_signal_during_start_up_is_a_clean_exit(project, workers):
    server = project.launch("--workers", workers, env={"SLOW_IMPORT": "1"})
    eventually((project.path / "importing").exists)
    started = server.descendants()
    assert server.stop() == 0
    assert "Traceback" not in server.log
    eventually(lambda: not any(map(alive, started)))


def test_it_says_when_it_serves_and_drains_and_a_second_signal_ends_it(project):
    server = project.serve(env={"LOCALWORLD_GRACE": "2h"})
    eventually(
        lambda: "serving app:runners (slow, nap) from .workflows with 2 workers" in server.log
    )
    project.connect().start("slow")
    eventually((project.path / "lingering").exists)
    server.signal_group(signal.SIGINT)
    eventually(lambda: "running steps have 2 h 0 min to finish; a second Ctrl-C" in server.log)
    assert project.cli("status").returncode == 1
    assert server.running
    assert (server.stop(), server.stdout) == (0, "")


def dial(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE)


def test_commands_reach_it_by_url_with_the_token_that_it_keeps(project):
    server, url, token = project.serve_http("--workers", 0)
    assert (project.dir / "token").stat().st_mode & 0o777 == 0o600
    assert token not in server.log
    env = {"LOCALWORLD_URL": url, "LOCALWORLD_TOKEN": token, "LOCALWORLD_DIR": "elsewhere"}
    assert json.loads(project.cli("status", "--json", env=env).stdout)["url"] == url
    refused = project.cli("runs", "--url", url)
    assert (refused.returncode, "--token" in refused.stderr) == (1, True)
    assert "no directory" in project.cli("runs", "--dir", "typed", env=env).stderr
    assert project.cli("runs", "--dir", "typed", "--url", url, env=env).returncode == 2
    server.stop()
    assert project.cli("clear", "--yes", env={"LOCALWORLD_TOKEN": token}).returncode == 0
    assert project.serve_http("--workers", 0)[2] == token


def test_a_given_token_and_base_url_are_used_and_not_kept(project):
    public = "https://flows.example.invalid/x"
    _, url, kept = project.serve_http("--workers=0", "--token=mine", f"--base-url={public}/")
    assert kept is None
    assert project.json("status", "--json", "--url", url, "--token", "mine")["url"] == public


def test_a_busy_port_names_the_flag_and_a_second_start_names_the_first(project):
    server, url, _ = project.serve_http("--workers", 0)
    again = ("run", "app:runners", "--listen", urlsplit(url).netloc)
    assert f"pid {server.pid}" in project.cli(*again).stderr
    done = project.cli(*again, "--dir", "other")
    assert done.returncode == 1
    assert "already in use; choose another address with --listen" in done.stderr
    assert not (project.path / "other").exists()


@pytest.mark.parametrize("flag", ["--listen=0", "--listen=127.0.0.1:65536", "--base-url=here"])
def test_a_malformed_address_is_wrong_usage(project, flag):
    done = project.cli("run", "app:runners", flag)
    assert (done.returncode, flag.partition("=")[0] in done.stderr) == (2, True)


@pytest.fixture
def address():
    """A free port that stays ours while no server listens on it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def test_it_stops_cleanly_with_callers_waiting_and_they_go_on_after_a_restart(project, address):
    server, url, token = project.serve_http("--workers", 0, "--listen", address)
    run = project.connect(url, token).start("nap")
    body = json.dumps({"method": "runs.wait", "input": {"id": run.id, "timeout": 3600}})
    request = (
        f"POST /v1/workflow/rpc HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {token}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()
    with dial(url) as polling, dial(url) as slow, dial(url), ThreadPoolExecutor() as threads:
        polling.sendall(request)
        slow.sendall(request[:-1])
        eventually(lambda: "wait_created" in [event.type for event in run.events()])
        result = threads.submit(run.result, PATIENCE)
        assert server.stop() == 0
        assert polling.recv(12) == b"HTTP/1.1 503"
        project.serve_http("--workers", 0, "--listen", address)
        run.wake()
        assert result.result() == "awake"
    assert server.log.partition("leaves them queued\n")[2].split()[2:] == ["stopped"]


def test_silent_connections_cannot_use_up_the_descriptors(project):
    limit = "import os, resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    project.command = (sys.executable, "-c", f"{limit}; os.execv(sys.argv[1], sys.argv[1:])")
    project.command += COMMAND
    server, url, token = project.serve_http("--workers", 0)
    client = project.connect(url, token)
    with ExitStack() as stack:
        for count in range(300):
            stack.enter_context(dial(url)).sendall(b"POST /")
            if count % 10 == 0:  # which also keeps the backlog from overflowing
                assert list(client.runs()) == []
        assert project.connect(url, token).start("nap", id="late").info().id == "late"
    assert "Too many open files" not in server.log
