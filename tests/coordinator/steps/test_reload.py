"""Moving to new code without a restart."""

import textwrap

import pytest

import localworld as lw
from localworld.errors import AppError, UsageError
from tests.coordinator.steps import flows
from tests.coordinator.steps.driving import noted, opened, step_of
from tests.harness import PATIENCE, eventually, lines

SOURCE = """
    import asyncio, os
    import localworld as lw
    from tests.coordinator.steps.flows import append, wait_for

    VERSION = {version}

    @lw.step(retries=0)
    def on_cpu(trace, gate):
        append(trace, os.getpid())
        wait_for(gate)
        return VERSION

    @lw.step(retries=0, cpus=0)
    async def on_io(trace, gate):
        append(trace, os.getpid())
        while not os.path.exists(gate):
            await asyncio.sleep(0.01)
        return VERSION

    @lw.step(name="{name}")
    def renamed():
        return VERSION

    @lw.workflow
    async def twice(step, trace, gate):
        return [await globals()[step](trace, gate) for _ in range(2)]

    @lw.workflow
    async def sleeper():
        first = await renamed()
        await lw.sleep(600)
        return first, await renamed()

    @lw.workflow(name="added_in_{version}")
    async def added():
        return VERSION

    runners = lw.Runners(twice, sleeper, added)
"""


@pytest.fixture
def deploy(project, monkeypatch):
    monkeypatch.chdir(project.path)
    monkeypatch.syspath_prepend(project.path)

    def deploy(version, name="original", ending=""):
        source = textwrap.dedent(SOURCE.format(version=version, name=name))
        project.write(source + ending, "reloaded.py")

    deploy(1)
    return deploy


def test_running_steps_finish_on_the_old_code_and_the_next_use_the_new(
    deploy, tmp_path, trace, gate
):
    with opened(tmp_path, "reloaded:runners", workers=1) as pool:
        runs = [pool.client.start("twice", step, trace, gate) for step in ("on_cpu", "on_io")]
        old = [*map(int, noted(trace, 2)), pool.workers("workflow")[0]["pid"]]
        deploy(2)
        assert "added_in_2" in pool.ask("world.reload")["workflows"]
        assert pool.client.start("added_in_2").result(PATIENCE) == 2
        with pytest.raises(lw.WorkflowNotFound):
            pool.client.start("added_in_1")
        # The old worker's step still has the only slot.
        extra = pool.client.start("sleeper")
        eventually(extra.steps)
        assert step_of(extra).status == "pending"
        gate.touch()
        assert [run.result(PATIENCE) for run in runs] == [[1, 2], [1, 2]]
        assert len(lines(trace)) == 4
        eventually(lambda: not flows.running(old))


def test_broken_code_is_refused_and_fixed_code_revives_a_stalled_run(deploy, tmp_path):
    def pids():
        return {worker["pid"] for worker in pool.ask("world.status")["workers"]}

    with opened(tmp_path, "reloaded:runners", workers=1) as pool:
        run = pool.client.start("sleeper")
        eventually(lambda: "wait_created" in [event.type for event in run.events()])
        before = pids()
        deploy(2, ending="raise ValueError('a typo')")
        with pytest.raises(AppError, match=r"(?s)reloaded\.py.*a typo"):
            pool.ask("world.reload")
        assert pool.client.start("added_in_1").result(PATIENCE) == 1
        eventually(lambda: pids() == before)
        assert pool.ask("world.status")["healthy"]

        deploy(3, name="other")
        pool.ask("world.reload")
        run.wake()
        eventually(lambda: run.status() == "stalled")
        deploy(4)
        pool.ask("world.reload")
        assert run.result(PATIENCE) == (1, 4)


def test_a_queued_step_whose_code_is_gone_stalls_its_run(deploy, tmp_path, trace, gate):
    with opened(tmp_path, "reloaded:runners", workers=1) as pool:
        pool.client.start("twice", "on_cpu", trace, gate)
        noted(trace, 1)
        run = pool.client.start("sleeper")
        eventually(run.steps)
        deploy(2, name="other")
        pool.ask("world.reload")
        gate.touch()
        assert "step original cannot run" in eventually(lambda: run.info().stall_reason)
        deploy(3)
        pool.ask("world.reload")
        eventually(lambda: step_of(run).status == "completed")
        assert (run.status(), step_of(run).attempt, step_of(run).output) == ("running", 1, 3)


def test_steps_in_this_process_cannot_be_reloaded(tmp_path):
    with opened(tmp_path, workers=0) as pool, pytest.raises(UsageError, match="workers"):
        pool.ask("world.reload")
