"""What a step's pools put in /dev/shm goes when the step is killed."""

import os

import pytest

from tests.harness import eventually, lines

APP = """
    import os, subprocess, sys, time
    from multiprocessing import shared_memory
    import localworld as lw

    def wait(array):
        with open("made", "a") as made:
            print(os.path.dirname(array.filename), file=made)
        time.sleep(600)

    def parallel():
        import joblib, numpy
        block = shared_memory.SharedMemory(create=True, size=1)
        with open("made", "a") as made:
            print("/dev/shm/" + block.name, file=made)
        joblib.Parallel(2)([joblib.delayed(wait)(numpy.ones(1_000_000))])

    @lw.step
    def share(abandon):
        if not abandon:
            return parallel()
        subprocess.Popen([sys.executable, "-c", "import app; app.parallel()"])
        while not os.path.exists("gate"):
            time.sleep(0.01)

    @lw.workflow
    async def sharing(abandon: bool):
        await share(abandon)

    runners = lw.Runners(sharing)
"""


@pytest.mark.parametrize("how", ["kill the coordinator", "cancel", "abandon"])
def test_nothing_is_left(project, how):
    server = project.serve("--workers", "1")
    run = project.connect().start("sharing", how == "abandon")
    eventually(lambda: len(lines(project.path / "made")) == 2)
    made = lines(project.path / "made")
    assert all(map(os.path.exists, made))
    if how == "abandon":
        (project.path / "gate").touch()
    else:
        run.cancel() if how == "cancel" else server.kill()
    eventually(lambda: not any(map(os.path.exists, made)), timeout=15)
