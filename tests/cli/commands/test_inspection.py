"""The commands that report on runs or act on them, with a coordinator and without."""

import json
import os
import subprocess
from datetime import datetime

from tests.harness import PATIENCE, eventually, snapshot

APP = """
import asyncio, dataclasses
import localworld as lw

@dataclasses.dataclass
class Point:
    x: int

@lw.step(retries=0)
def place(x: int) -> Point:
    if x < 0:
        raise ValueError("[red]below\\x1b[2J zero")
    return Point(x)

@lw.workflow
async def one(x: int) -> Point:
    return await place(x)

@lw.workflow
async def many(n: int) -> None:
    await asyncio.gather(*map(place, range(-1, n)), return_exceptions=True)

@lw.workflow
async def echo(text: str) -> str:
    return text

@lw.workflow
async def nap() -> None:
    await lw.sleep(3600)

runners = lw.Runners(one, many, echo, nap)
"""
LONG_ID = "[b]" + "x" * 300


def ended(run):
    eventually(lambda: run.info().ended_at)
    return run


def test_reports_are_the_same_served_or_not_and_need_no_app(project):
    server = project.serve("--workers", "0")
    client = project.connect()
    ended(client.start("one", 4, id=LONG_ID, attributes={"team": "a"}))
    ended(client.start("one", -1, id="bad"))
    commands = [
        ["runs"],
        ["show", LONG_ID],
        ["show", "bad"],
        ["events", "bad"],
        ["result", LONG_ID],
    ]
    served = [project.cli(*words).stdout for words in commands]
    server.kill()
    (project.path / "app.py").unlink()
    before = snapshot(project.dir)
    assert [project.cli(*words).stdout for words in commands] == served

    runs, good, bad, events, result = served
    assert [line.split()[:3] for line in runs.splitlines()[1:]] == [
        ["bad", "one", "failed"],
        [LONG_ID, "one", "completed"],
    ]
    assert 'Result     {"x": 4}' in good
    assert "raise ValueError" in bad
    assert r"ValueError: [red]below\x1b[2J zero" in bad
    assert r"place ValueError: [red]below\x1b[2J zero" in events
    assert json.loads(result) == {"x": 4}

    shown = project.json("show", LONG_ID, "--json")
    assert (shown["input"], shown["output"]) == ({"x": 4}, {"x": 4})
    assert [(step["name"], step["attempt"]) for step in shown["steps"]] == [("place", 1)]
    assert datetime.fromisoformat(shown["ended_at"]).tzinfo
    last = project.json("events", LONG_ID, "--json")[-1]
    assert (last["type"], last["value"]) == ("run_completed", {"x": 4})
    for flags in (["--attr", "team=a"], ["--status", "completed", "--status", "stalled"]):
        assert [run["id"] for run in project.json("runs", "--json", *flags)] == [LONG_ID]
    assert "--limit 0" in project.cli("runs", "--limit", "1").stderr
    for words in (["result", "bad"], ["show", "none"], ["events", "none"]):
        done = project.cli(*words)
        assert (done.returncode, done.stdout) == (1, "")
        assert words[1] in done.stderr
    assert snapshot(project.dir) == before


def test_many_steps_are_summarised_and_odd_text_stays_text(project):
    project.serve("--workers", "0")
    client = project.connect()
    shown = project.cli("show", ended(client.start("many", 60)).id).stdout
    assert "60 completed, 1 failed" in shown
    assert shown.count("step_") == 1

    text = "\x9b2J \u202e \ud800 é"
    printed = project.cli("result", client.start("echo", text).id).stdout
    assert printed.isascii()
    assert json.loads(printed) == text

    reader, writer = os.pipe()
    os.close(reader)
    argv = [*project.command, "runs"]
    done = subprocess.run(
        argv, cwd=project.path, stdout=writer, stderr=subprocess.PIPE, timeout=PATIENCE
    )
    os.close(writer)
    assert done.stderr == b""


def test_a_live_run_from_status_to_clear(project):
    server = project.serve()
    project.connect().start("nap", id="job")
    state = project.json("status", "--json")
    assert (state["pid"], state["url"]) == (server.pid, None)
    assert state["queue"].keys() >= {"ready", "delayed", "running"}
    assert {worker["pid"] for worker in state["workers"]} <= {p.pid for p in server.descendants()}
    assert all(worker["state"] for worker in state["workers"])
    assert sorted(worker["role"] for worker in state["workers"]) == ["step", "step", "workflow"]
    assert f"Serving, pid {server.pid}" in project.cli("status").stdout
    assert server.stop() == 0

    assert project.cli("status").returncode == 1
    unserved = project.cli("result", "job")
    assert unserved.returncode == 1
    assert "no coordinator is serving" in unserved.stderr

    server = project.serve("--workers", "0")
    waiting = project.spawn(*project.command, "result", "job")
    assert "cancelled" in project.cli("cancel", "job").stdout
    assert (waiting.wait(), waiting.log) == (1, "Error: run job was cancelled\n")
    refused = project.cli("clear", "--yes")
    assert refused.returncode == 1
    assert str(server.pid) in refused.stderr
    assert server.stop() == 0

    assert project.cli("clear", "--yes").returncode == 0
    assert project.json("runs", "--json") == []
