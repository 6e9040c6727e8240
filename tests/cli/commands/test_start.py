"""`call` and `start`."""

import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.harness import PATIENCE, eventually, lines

APP = """
import os, time
import localworld as lw

@lw.step
def first(text: str) -> str:
    print("[bold]first[/] \\x1b[2J")
    with open("ran", "a") as file:
        file.write("first\\n")
    return text

@lw.step
def second() -> None:
    with open("ran", "a") as file:
        file.write("second\\n")
    lw.progress(3, 8)
    while not os.path.exists("gate"):
        time.sleep(0.01)

@lw.step(retries=0)
def divide() -> float:
    try:
        return 1 / 0
    except ZeroDivisionError as error:
        raise ValueError("no ratio") from error

@lw.workflow
async def gated(text: str) -> str:
    text = await first(text)
    await second()
    return text

@lw.workflow
async def echo(n: int, text: str, maybe: str | None = "", *, ratio: float = 0.0):
    print("from the workflow")
    return [n, text, maybe, ratio]

@lw.workflow
async def broken():
    await divide()

@lw.workflow
async def parent(text: str) -> str:
    await echo(1, text)
    return await gated(text)

runners = lw.Runners(gated, echo, broken, parent)
"""
CALL = ("call", "app:runners", "--workers", "1")


def call_until_second_step(project, *words):
    call = project.spawn(*project.command, *CALL, "gated", *words)
    eventually(lambda: "second" in lines(project.path / "ran"))
    return call


def test_call_converts_arguments_and_prints_only_the_result(project):
    words = ["echo", "-5", "007", "null", "--kw", "ratio=-0.5", "--workers", "0"]
    assert project.json(*CALL, *words) == [-5, "007", None, -0.5]


def test_a_failed_call_prints_the_users_traceback(project):
    done = project.cli(*CALL, "broken")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.count("raise ValueError") == done.stderr.count("return 1 / 0") == 1
    assert "localworld/cli" not in done.stderr


def test_ctrl_c_prints_the_command_that_resumes(project):
    text = "-it's $HOME\n\x1b[2J"
    call = call_until_second_step(project, "--", text)
    call.signal_group(signal.SIGINT)
    assert call.wait() == 1
    assert "\x1b" not in call.log
    (project.path / "gate").touch()
    resumed = project.execute("bash", "-c", call.log.splitlines()[-1])
    assert json.loads(resumed.stdout) == text
    assert lines(project.path / "ran") == ["first", "second", "second"]


def test_call_reports_a_stall_and_goes_on_once_the_code_is_back(project):
    assert call_until_second_step(project, "a", "--id", "job").stop() == 1
    (project.path / "gate").touch()
    project.write(APP.replace("await first(text)", "await divide()"))
    stalled = project.cli(*CALL, "gated", "a", "--id", "job")
    assert stalled.returncode == 1
    assert "run job is stalled" in stalled.stderr
    assert "divide" in project.cli("show", "job").stdout
    slow_replay = "time.sleep(0.6); text = await first(text)"  # so the old stall is seen first
    project.write(APP.replace("text = await first(text)", slow_replay))
    assert project.json(*CALL, "gated", "a", "--id", "job") == "a"


def test_call_uses_a_coordinator_and_takes_over_when_it_goes(project):
    server = project.serve("--workers", "1")
    call = call_until_second_step(project, "a")
    eventually(lambda: "[bold]first" in server.log)
    server.kill()
    (project.path / "gate").touch()
    assert (call.wait(), call.stdout) == (0, '"a"\n')


def test_start(project):
    project.serve("--workers", "0")
    flags = ["--id", "-1", "--attr", "a=b=c", "--priority", "-3"]
    assert project.cli("start", "echo", "1", "x", *flags).stdout == "-1\n"
    info = project.connect().get("-1").info()
    assert (info.attributes, info.priority) == ({"a": "b=c"}, -3)
    assert project.json("start", "echo", "1", "x", "--id", "-1", "--json") == {"id": "-1"}
    (project.path / "n.json").write_text(str(10**30), "utf-16")
    waited = project.cli("start", "echo", "@n.json", "é", env={"LOCALWORLD_WAIT": "1"})
    assert (json.loads(waited.stdout), waited.stderr) == ([10**30, "é", "", 0.0], "")
    misfit = project.cli("start", "echo", "many", "x")
    assert misfit.returncode == 2
    assert "int" in misfit.stderr


@pytest.mark.parametrize(
    ("flow", "count"),
    [("gated", b"1/2 steps, second 3/8 (37%)"), ("parent", b"1/2 children, second 3/8")],
)
def test_a_terminal_gets_a_progress_bar_under_literal_log_lines(project, flow, count):
    reader, terminal = pty.openpty()
    argv, env = [*project.command, *CALL, flow, "a"], project.env | {"TERM": "xterm"}
    call = subprocess.Popen(
        argv, cwd=project.path, env=env, stdout=subprocess.PIPE, stderr=terminal
    )
    os.close(terminal)
    screen = b""
    try:
        with suppress(OSError):  # how a terminal says that its last writer has gone
            while data := os.read(reader, 4096):
                screen += data
                if count in screen:
                    (project.path / "gate").touch()
        assert call.communicate(timeout=PATIENCE)[0] == b'"a"\n'
    finally:
        call.kill()
        os.close(reader)
    assert rb"[bold]first[/] \x1b[2J" in screen
