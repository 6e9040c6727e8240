"""Once one run has been caught spinning, no number of others holds up a healthy run."""

import pytest

import localworld as lw
from localworld.coordinator.workflows import quarantine
from tests.harness import PATIENCE, eventually

APP = """
    import os
    import time

    import localworld as lw

    @lw.workflow
    async def spins(really: bool):
        while really:
            pass
        return os.getpid()

    @lw.workflow
    async def sleeps(really: bool):
        time.sleep(really * 1000)  # which uses no CPU, and so is not interrupted
        return os.getpid()

    @lw.workflow
    async def healthy():
        return os.getpid()

    runners = lw.Runners(spins, sleeps, healthy)
"""


def roles(world):
    workers = world.request("world.status", {}).result()["workers"]
    return {worker["role"]: worker["pid"] for worker in workers}


@pytest.mark.slow
def test_healthy_runs_pass_twenty_spinning_ones_also_after_a_reload_and_a_restart(
    project, monkeypatch
):
    def open_world():
        config = lw.Config(dir=project.dir, workers=1, grace=0)
        return lw.World.open(config, f"{project.path}/app.py:runners")

    def assert_not_held_up(world):
        """Each of the twenty would now hold a worker for longer than this test may take."""
        client = lw.Client(world)
        assert client.start("healthy").result(PATIENCE) == roles(world)["workflow"]
        assert client.start("spins", False).result(PATIENCE) == roles(world)["workflow"]

    with open_world() as world:
        monkeypatch.setattr(quarantine, "PATIENCE_SECONDS", 2)
        client = lw.Client(world)
        spinning = [client.start("spins", True, delay=3600) for _ in range(20)]
        for run in spinning:
            run.wake()
        eventually(lambda: spinning[0].status() == "stalled")
        monkeypatch.setattr(quarantine, "PATIENCE_SECONDS", 1000)
        usual = eventually(lambda: roles(world).get("workflow"))
        assert_not_held_up(world)
        assert roles(world)["workflow"] == usual  # the other nineteen have not cost it its life
        spinning += [client.start("sleeps", True) for _ in range(5)]
        assert client.start("sleeps", False).result(PATIENCE) != roles(world)["workflow"]
        world.request("world.reload", {}).result()
        assert_not_held_up(world)

    with open_world() as world:
        assert_not_held_up(world)
        client = lw.Client(world)
        for run in spinning:
            client.get(run.id).cancel(force=True)
        eventually(lambda: set(roles(world)) == {"workflow", "step"})
        assert client.start("spins", False).result(PATIENCE) == roles(world)["workflow"]
