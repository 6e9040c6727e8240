"""`localworld run` as a service: its notifications, its JSON log, its metrics and its unit."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from datetime import datetime

import httpx
import pytest

from tests.harness import PATIENCE, ROOT, eventually
from tests.http.test_metrics import parsed

UNIT = (ROOT / "deploy/localworld.service").read_text()
APP = r"""
import logging, os, signal, sys
import localworld as lw

@lw.step(retries=1, backoff=(0.001, 0.001))
def talk() -> str | None:
    if os.environ.get("CRASH") and lw.step_info().attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    print('said "\x1b[2J"')
    print("aside", file=sys.stderr)
    logging.getLogger("app").warning("two\nlines")
    return os.environ.get("NOTIFY_SOCKET")

@lw.workflow
async def chat() -> str | None:
    return await talk()

runners = lw.Runners(chat)
"""


def records(log):
    found = [json.loads(line) for line in log.splitlines()]
    for record in found:
        assert record.keys() >= {"time", "level", "message", "run", "step"}
        assert datetime.fromisoformat(record["time"]).tzinfo
    return found


@pytest.mark.parametrize("abstract", [False, True])
def test_the_service_manager_hears_of_each_state(project, tmp_path_factory, abstract):
    name = f"@{uuid.uuid4()}" if abstract else str(tmp_path_factory.mktemp("n") / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        manager.settimeout(PATIENCE)

        def heard():
            return dict(line.split("=") for line in manager.recv(4096).decode().splitlines())

        server = project.launch("--workers", "1", env={"NOTIFY_SOCKET": name})
        assert heard() == {"READY": "1", "STATUS": "serving"}
        assert project.connect().start("chat").result(PATIENCE) is None
        if abstract:
            project.write("raise ValueError")
        server.signal(signal.SIGHUP)
        assert heard().keys() == {"RELOADING", "MONOTONIC_USEC", "STATUS"}
        status = "serving the old code: the reload failed" if abstract else "serving"
        assert heard() == {"READY": "1", "STATUS": status}
        assert server.stop() == 0
        assert heard()["STOPPING"] == "1"


def test_a_crash_shows_in_the_json_log_and_in_the_metrics(project):
    env = {"CRASH": "1", "NOTIFY_SOCKET": str(project.path / "absent")}
    server, url, token = project.serve_http("--workers", "1", "--log-format", "json", env=env)
    project.connect().start("chat", id="c1").result(PATIENCE)
    with httpx.Client(trust_env=False, headers={"authorization": f"Bearer {token}"}) as web:
        found = parsed(web.get(url.replace("/v1/workflow", "/metrics"), timeout=PATIENCE).text)
    assert found["step_crashes_total", "died", "talk"] == found["step_retries_total", "talk"] == 1
    assert found["worker_memory_bytes", "step"] > 1 << 20
    assert server.stop() == 0

    log = records(server.log)
    said = {(r["level"], r["message"]) for r in log if (r["run"], r["step"]) == ("c1", "talk")}
    assert said >= {("info", 'said "\x1b[2J"'), ("info", "aside"), ("warning", "two\nlines")}
    assert any("cannot notify the service manager" in record["message"] for record in log)
    assert (log[-1]["message"], server.stdout) == ("stopped", "")


def test_what_the_coordinators_own_process_writes_is_json_too(project):
    project.write(
        APP
        + "import threading, warnings\n"
        + "warnings.warn('dated')\n"
        + "logging.getLogger('uvicorn.error').error('from the server')\n"
        + "threading.Thread(target=lambda: 1 / 0).start()\n"
    )
    server = project.serve("--workers", "0", env={"LOCALWORLD_LOG_FORMAT": "json"})
    project.connect().start("chat").result(PATIENCE)
    eventually(lambda: "ZeroDivisionError" in server.log)
    assert (server.stop(), server.stdout) == (0, "")
    log = {record["message"]: record for record in records(server.log)}
    assert log['said "\x1b[2J"']["level"] == log["aside"]["level"] == "info"
    assert log["from the server"]["level"] == "error"
    assert "Traceback" in log["uncaught ZeroDivisionError"]["traceback"]
    assert [r["level"] for text, r in log.items() if "dated" in text] == ["warning"]


@pytest.mark.parametrize(
    ("flag", "code", "cause"), [("--workers=1", 1, "KeyError: 'oh'"), ("--wrokers", 2, "--wrokers")]
)
def test_a_failure_to_start_is_json(project, flag, code, cause):
    project.write("raise KeyError('oh')")
    server = project.launch(flag, "--log-format=json")
    assert server.wait() == code
    last = records(server.log)[-1]
    assert last["level"] == "error"
    assert cause in last["message"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "localworld.service"
    unit.write_text(
        UNIT.replace("/srv/app/.venv/bin/localworld", f"{sys.executable} -m localworld")
    )
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # A setting that it does not understand is only a warning, which names the unit.
    assert (done.returncode, unit.name in done.stdout + done.stderr) == (0, False), done.stderr


def test_the_unit_spares_running_steps_and_is_the_one_in_the_manual():
    assert {"OOMPolicy=continue", "KillMode=mixed", "Type=notify"} <= set(UNIT.splitlines())
    grace, stop = (int(re.search(rf"{key}=(\d+)", UNIT)[1]) for key in ("GRACE", "TimeoutStopSec"))
    assert stop >= grace + 60
    assert UNIT in (ROOT / "docs/how-to/deployment.md").read_text()
