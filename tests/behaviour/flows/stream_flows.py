"""Workflows whose steps write to streams."""

import asyncio
import os
import signal
import time

import localworld as lw
from tests.behaviour.flows import hold


@lw.step(retries=0)
def emit_all(values, name=""):
    for value in values:
        lw.emit(value, stream=name)


@lw.step(retries=0)
def write_all(values, name="", close=False, pause=0):
    with lw.stream(name) as out:
        for value in values:
            out.write(value)
            time.sleep(pause)
        if close:
            out.close()


@lw.step
def emit_around(gate):
    lw.emit("before")
    while not os.path.exists(gate):
        time.sleep(0.01)
    lw.emit("after")


@lw.step(backoff=(0.01, 0.01))
def write_and_fail(how):
    with lw.stream() as out:
        out.write("again")
        if lw.step_info().attempt == 1:
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError("once")


@lw.workflow
async def broadcast(streams):
    for name, values in streams.items():
        await emit_all(values, name)


@lw.workflow
async def live(gate):
    await emit_around(gate)


@lw.workflow
async def close_then(what, trace=None, gate=None):
    await write_all([1, 2], "log", close=True)
    await (emit_all([3], "log") if what == "write" else hold(trace, gate))


@lw.workflow
async def emit_then(what):
    await emit_all(["only"])
    if what == "fail":
        raise ValueError("late")
    await lw.sleep(3600)


@lw.workflow
async def two_sessions():
    await asyncio.gather(*(write_all([letter] * 5, pause=0.01) for letter in "ab"))


@lw.workflow
async def stutter(how):
    await write_and_fail(how)
