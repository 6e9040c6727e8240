"""What the commands show of the pool, and `reload`."""

import re
import signal

import pytest

from tests.harness import PATIENCE, eventually

APP = """
import asyncio, ctypes, time
import localworld as lw

@lw.step(backoff=(0, 0))
def shaky() -> None:
    if lw.step_info().attempt == 1:
        ctypes.string_at(0)
    if lw.step_info().attempt == 2:
        raise ValueError("not \\x1b[2J yet")

@lw.step
def filler() -> None: ...

@lw.step(concurrency=1)
def encode() -> None:
    lw.progress(29, 100)
    time.sleep(3600)

@lw.workflow
async def recovers(fillers: int) -> None:
    await asyncio.gather(shaky(), *(filler() for _ in range(fillers)))

@lw.workflow(concurrency=1)
async def film() -> None:
    await asyncio.gather(encode(), encode(), filler.options(cpus=2, memory="1GB")())

@lw.workflow
async def edition() -> str:
    return "first"

runners = lw.Runners(recovers, film, edition)
"""
COST = r"[\d.]+ m?s +[\d.]+ m?s +[\d.]+ MB"


def test_show_has_every_attempt_and_the_stack_of_a_crash(project):
    project.serve()
    for fillers in (0, 100):  # with many steps, the attempts lie more than a page of events apart
        run = project.connect().start("recovers", fillers)
        run.result(PATIENCE)
        shown = project.cli("show", run.id).stdout
        assert re.search(rf"attempt 1 +failed +{COST} +WorkerCrashed: .*SIGSEGV", shown)
        assert re.search(rf"attempt 2 +failed +{COST} +ValueError: not \\x1b\[2J yet", shown)
        assert re.search(rf"attempt 3 +completed +{COST}", shown)
        assert re.search(r'Stack of shaky .*, attempt 1: (?s:.*)app\.py", line 7 in shaky', shown)
        assert len(shown.splitlines()) < 30
        first, *others = project.json("show", run.id, "--json")["steps"]
        assert [one["status"] for one in first["attempts"]] == ["failed", "failed", "completed"]
        assert [len(step["attempts"]) for step in others] == [1] * fillers


def test_progress_is_live_and_whatever_waits_says_for_what(project):
    server, client = project.serve("--memory", "2GB"), project.connect()
    first = client.start("film", id="a")
    eventually(lambda: any(step.progress for step in first.steps()))
    client.start("film", id="b")
    assert re.search(r"busy +a +encode .* 29/100 \(29%\)", project.cli("status").stdout)
    shown = project.cli("show", "a").stdout
    assert re.search(r"encode +running .* 29/100 \(29%\)", shown)
    assert re.search(r"encode +pending .* concurrency=1 is reached", shown)
    assert re.search(r"filler +pending .* waits for 2 CPUs and 1 GB of memory", shown)
    assert "concurrency=1 is taken by a" in project.cli("show", "b").stdout

    server.kill()
    stuck = project.cli("call", "app:runners", "film", "--id", "b", "--workers", "0")
    assert stuck.returncode == 1
    assert "taken by a, and `call` advances no other run" in stuck.stderr


@pytest.mark.parametrize("by", ["command", "signal"])
def test_a_failed_reload_keeps_the_old_code_and_a_good_one_swaps_it(project, by):
    server, client = project.serve("--workers", "1"), project.connect()
    project.write(APP + "1 / 0")
    if by == "command":
        done = project.cli("reload")
        assert (done.returncode, "ZeroDivisionError" in done.stderr) == (1, True)
    else:
        server.signal(signal.SIGHUP)
        eventually(lambda: "ZeroDivisionError" in server.log.partition("did not reload")[2])
    assert client.start("edition").result(PATIENCE) == "first"

    project.write(APP.replace("first", "second"))
    if by == "command":
        assert project.cli("reload").stdout == "Reloaded: recovers, film, edition.\n"
    else:
        server.signal(signal.SIGHUP)
        eventually(lambda: "reloaded" in server.log)
    assert client.start("edition").result(PATIENCE) == "second"
    assert server.stop() == 0
