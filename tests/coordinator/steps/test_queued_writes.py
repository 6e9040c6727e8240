"""An I/O step's checkpoint is durable on return, even behind another writer's session."""

import pytest

from tests.harness import PATIENCE, eventually, lines

APP = """
    import asyncio
    import os

    import localworld as lw

    async def appears(path):
        while not os.path.exists(path):
            await asyncio.sleep(0.01)

    @lw.step(cpus=0)
    async def holder():
        if not os.path.exists("held"):
            with lw.stream("log") as out:
                out.write("holder")
                lw.checkpoint("written")
                open("held", "w").close()
                await appears("release")

    @lw.step(cpus=0)
    async def writer():
        first = lw.step_info().checkpoint or 0
        await appears("held")
        for number in range(first, 3):
            lw.emit(number, "log")
            lw.checkpoint(number + 1)
        open("saved", "a").write("x\\n")
        await appears("finish")
        lw.emit("last", "log")
        return first

    @lw.workflow
    async def both():
        return (await asyncio.gather(holder(), writer()))[1]

    runners = lw.Runners(both)
"""


@pytest.mark.parametrize(
    ("commit", "written"), [("journal", False), ("files", False), ("files", True)]
)
def test_a_kill_loses_neither_the_checkpoint_nor_the_chunks_before_it(project, commit, written):
    server, client = project.serve("--commit", commit), project.connect()
    run = client.start("both")
    eventually(lambda: lines(project.path / "saved"))
    if written:
        (project.path / "release").touch()
        eventually(lambda: project.json("show", run.id, "--json")["streams"][0]["count"] == 4)
    server.kill()
    (project.path / "finish").touch()
    server = project.serve("--commit", commit)
    assert run.result(PATIENCE) == 3
    assert list(run.stream("log")) == ["holder", 0, 1, 2, "last"]
    server.stop()
    assert not list(project.dir.glob("queued-writes/*/*"))
    assert project.cli("verify").returncode == 0


def test_a_retry_that_takes_the_checkpoint_takes_the_chunks_too(project):
    project.serve()
    run = project.connect().start("both")
    eventually(lambda: lines(project.path / "saved"))
    run.cancel(force=True)
    eventually(lambda: not project.json("status", "--json")["workers"][-1]["steps"])
    (project.path / "finish").touch()
    retry = run.retry()
    assert retry.result(PATIENCE) == 3
    assert list(retry.stream("log")) == [0, 1, 2, "last"]
