"""What is made of an exception group, and what is kept of a cancelled step."""

import pytest

import localworld as lw
from tests.harness import PATIENCE, eventually

APP = """
    import asyncio, pathlib
    import localworld as lw

    async def raise_in_group(error, depth):
        if not depth:
            raise error
        async with asyncio.TaskGroup() as group:
            group.create_task(raise_in_group(error, depth - 1))

    @lw.step(backoff=(0, 0))
    async def grouped(fatal):
        await raise_in_group(lw.FatalError("no") if fatal else lw.RetryableError("x", after=900), 2)

    @lw.step
    async def linger():
        pathlib.Path("began").touch()
        await asyncio.sleep(600)

    @lw.workflow
    async def failing(cpus: int, fatal: bool):
        await grouped.options(cpus=cpus)(fatal)

    @lw.workflow
    async def lingering(cpus: int):
        await linger.options(cpus=cpus)()

    runners = lw.Runners(failing, lingering)
"""


@pytest.mark.parametrize("cpus", [0, 1])
def test_the_errors_of_a_task_group_decide_the_retry(project, cpus):
    project.serve()
    client = project.connect()
    run = client.start("failing", cpus, True)
    with pytest.raises(lw.RunFailed):
        run.result(PATIENCE)
    assert run.steps()[0].attempt == 1
    run = client.start("failing", cpus, False)
    (step,) = eventually(lambda: [step for step in run.steps() if step.retry_at])
    assert (step.retry_at - step.created_at).total_seconds() >= 900


@pytest.mark.parametrize("cpus", [0, 1])
def test_a_cancelled_step_has_its_stack(project, cpus):
    server = project.serve()
    client = project.connect()
    run = client.start("lingering", cpus)
    eventually((project.path / "began").exists)
    run.cancel()
    with pytest.raises(lw.RunCancelled):
        run.result(PATIENCE)
    assert "in linger" in project.cli("show", run.id).stdout

    (project.path / "began").unlink()
    run = client.start("lingering", cpus)
    eventually((project.path / "began").exists)
    run.cancel(force=True)
    eventually(lambda: "in linger" in server.log)
