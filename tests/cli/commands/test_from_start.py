import json
import signal

import pytest

from tests.harness import eventually, lines

APP = """
import os, time
import localworld as lw

@lw.step
def count() -> int:
    with open("ran", "a") as file:
        file.write("count\\n")
    return open("ran").read().count("count")

@lw.step
def wait(number: int) -> None:
    open(f"waiting-{number}", "w").close()
    while os.path.exists("shut"):
        time.sleep(0.01)

@lw.workflow
async def flow() -> int:
    number = await count()
    await wait(number)
    return number

runners = lw.Runners(flow)
"""
CALL = ("call", "app:runners", "flow", "--workers", "1", "--id", "x")


def interrupted(project, number, *flags):
    """Gives the command that it says will resume the run."""
    shut, waiting = project.path / "shut", project.path / f"waiting-{number}"
    shut.touch()
    call = project.spawn(*project.command, *CALL, *flags)
    eventually(waiting.exists)
    call.signal_group(signal.SIGINT)
    assert call.wait() == 1
    shut.unlink()
    return call.log.splitlines()[-1]


@pytest.mark.parametrize("store", ["directory", "sqlite", "postgres"])
def test_a_completed_run_is_run_again(project, request, store):
    where = {"directory": [], "sqlite": ["--store", "sqlite:///w.db"]}.get(store)
    where = ["--store", request.getfixturevalue("postgres_url")] if where is None else where
    flags = [[], ["--from-start"], [], ["--from-start"]]
    assert [project.json(*CALL, *where, *more) for more in flags] == [1, 2, 2, 3]
    assert project.cli("verify", *where).returncode == 0
    assert project.json("result", "x", *where) == 1
    assert project.cli("prune", "--older-than", "0", *where).returncode == 0
    assert project.json("runs", "--json", *where) == []


def test_an_unfinished_run_makes_way_unless_it_began_from_the_start(project):
    interrupted(project, 1)
    interrupted(project, 2, "--from-start")
    assert lines(project.path / "ran") == ["count"] * 2
    assert project.json(*CALL, "--from-start") == 2


def test_the_command_that_resumes_starts_nothing_again(project):
    command = interrupted(project, 1, "--from-start")
    assert json.loads(project.execute("bash", "-c", command).stdout) == 1


def test_each_retry_from_the_start_runs_again(project):
    project.serve()
    assert project.json("start", "flow", "--id", "x", "--wait") == 1
    assert "--from-start" in project.cli("retry", "x").stderr
    assert [project.json("retry", "x", "--from-start", "--wait") for _ in range(2)] == [2, 3]
