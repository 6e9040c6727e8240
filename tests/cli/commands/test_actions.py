"""`tail`, `wake`, `retry` and `resume`, and what `show` and `call` make of their runs."""

import json

from tests.harness import PATIENCE, eventually, lines

APP = """
import os
import localworld as lw

@lw.step
def say(value) -> None:
    lw.emit(value)

@lw.step(retries=0)
def needs(path: str) -> str:
    with open("ran", "a") as file:
        file.write(path + "\\n")
    os.stat(path)
    return path

@lw.workflow
async def nap() -> str:
    await lw.sleep(3600)
    return "up"

@lw.workflow
async def order():
    await lw.start(nap, id="napper")
    hook, web = await lw.hook("ok"), await lw.webhook()
    await say("a\\x1b[2J")
    await say((await hook.receive(), await hook.receive()))

@lw.workflow
async def fragile(first: bool = True) -> str:
    if first:
        lw.continue_as_new(False)
    await needs("app.py")
    return await needs("mended")

runners = lw.Runners(nap, order, fragile)
"""


def test_an_order_is_shown_tailed_and_resumed(project):
    server = project.serve("--workers", "0")
    run = project.connect().start("order", id="o")
    next(run.stream())
    eventually(lambda: run.steps()[0].status == "completed")
    server.stop()
    stored = project.cli("tail", "o")
    assert (stored.returncode, stored.stdout) == (0, "a\\x1b[2J\n")
    assert "not advancing" in stored.stderr
    shown = project.json("show", "o", "--json")
    assert [child["run_id"] for child in shown["children"]] == ["napper"]
    assert shown["streams"] == [{"name": "", "count": 1, "closed": False}]
    (url,) = [hook["url"] for hook in shown["hooks"] if hook["url"]]
    assert url in project.cli("show", "o").stdout

    project.serve("--workers", "0")
    tail = project.spawn(*project.command, "tail", "o", "--json", "--start", "-1")
    eventually(lambda: tail.stdout)
    assert project.json("resume", "ok", "-5", "--key", "k", "--json")["delivered"]
    assert "already" in project.cli("resume", "ok", "-6", "--key", "k").stdout
    assert project.cli("resume", "ok", "yes").returncode == 0
    assert tail.wait() == 0
    chunks = [json.loads(line) for line in tail.stdout.splitlines()]
    assert [(c["index"], c["value"]) for c in chunks] == [(0, "a\x1b[2J"), (1, [-5, "yes"])]


def test_wake_ends_a_delay_and_then_a_sleep(project):
    project.serve("--workers", "0")
    run = project.connect().get(project.cli("start", "nap", "--delay", "2h").stdout.strip())
    assert run.status() == "pending"
    assert "woken from 1 wait" in project.cli("wake", run.id).stdout
    eventually(lambda: run.events()[-1].type == "wait_created")
    assert project.json("show", run.id, "--json")["waits"][0]["status"] == "waiting"
    assert project.json("wake", run.id, "--json")["woken"] == 1
    assert run.result(PATIENCE) == "up"


def test_call_retries_the_latest_run_of_its_id(project):
    call = ("call", "app:runners", "fragile", "--id", "job", "--workers", "0")
    assert [project.cli(*call).returncode for _ in range(2)] == [1, 1]
    (project.path / "mended").touch()
    assert [project.json(*call) for _ in range(2)] == ["mended"] * 2
    assert lines(project.path / "ran") == ["app.py", "mended", "mended", "mended"]


def test_retry_names_the_new_run(project):
    project.serve("--workers", "0")
    assert project.cli("start", "fragile", "--id", "job", "--wait").returncode == 1
    (project.path / "mended").touch()
    assert project.json("retry", "job", "--id", "again", "--wait") == "mended"
    assert project.cli("retry", "job").stdout == "again\n"
    assert lines(project.path / "ran") == ["app.py", "mended", "mended"]
