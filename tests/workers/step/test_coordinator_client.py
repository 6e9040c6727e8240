"""What steps ask of a real coordinator."""

import asyncio
import os
import signal

import pytest

import localworld as lw
from tests.harness import PATIENCE

CHUNKS = 100  # more than may be unanswered
gates = {}


@lw.step(backoff=(0, 0))
def resume(kill):
    done = lw.step_info().checkpoint or (0,)
    if done == (2,):
        return lw.step_info().attempt
    lw.emit(done[0])
    lw.checkpoint((done[0] + 1,))
    if kill:
        os.kill(os.getpid(), signal.SIGKILL)
    raise ValueError


@lw.workflow
async def resuming(kill):
    return await resume(kill)


def gate(name):
    return gates.setdefault((lw.run_info().id, name), asyncio.Event())


@lw.step(cpus=0, retries=0)
async def hold(close):
    with lw.stream() as out:
        out.write("first")
        gate("held").set()
        await gate("tried").wait()
        out.write("last")
        if close:
            out.close()


@lw.step(cpus=0, retries=0)
async def contend(how):
    await gate("held").wait()
    try:
        if how == "session":
            with lw.stream() as out:
                for n in range(CHUNKS):
                    out.write(n)
        elif how == "emit":
            for n in range(CHUNKS):
                lw.emit(n)
        else:
            await asyncio.to_thread(lw.emit, 0)
            await asyncio.sleep(0.05)
            for n in range(1, CHUNKS):
                lw.emit(n)
        lw.checkpoint("written")
        lw.emit("end")
    finally:
        gate("tried").set()


@lw.workflow
async def contending(how, close=False):
    ends = await asyncio.gather(hold(close), contend(how), return_exceptions=True)
    return [end and end.message for end in ends]


@pytest.fixture(scope="module", params=[0, 1], ids=["threads", "processes"])
def workers(request):
    return request.param


@pytest.fixture(scope="module")
def client(workers, tmp_path_factory):
    config = lw.Config(dir=tmp_path_factory.mktemp("asks") / "world", workers=workers, grace=0)
    with (
        lw.World.open(config, lw.Runners(resuming, contending)) as world,
        lw.Client(world) as client,
    ):
        yield client


def test_each_attempt_goes_on_from_the_last_checkpoint(client, workers):
    run = client.start(resuming, workers > 0)
    assert run.result(PATIENCE) == 3
    assert list(run.stream()) == [0, 1]


@pytest.mark.parametrize("how", ["session", "emit", "thread"])
def test_io_steps_that_want_one_stream_take_turns(client, how):
    run = client.start(contending, how)
    assert run.result(PATIENCE) == [None, None]
    assert list(run.stream()) == ["first", "last", *range(CHUNKS), "end"]


@pytest.mark.parametrize("how", ["session", "emit"])
def test_a_write_that_is_refused_when_its_turn_comes_fails_its_step(client, how):
    run = client.start(contending, how, True)
    held, refused = run.result(PATIENCE)
    assert held is None and "is closed" in refused
    assert list(run.stream()) == ["first", "last"]
