"""Workflows that roll back, clean up, time out, or change their own record."""

import localworld as lw
from tests.behaviour.flows import hold, misbehave, note


@lw.workflow
async def booking(trace, ending, broken_rollback=False):
    lw.on_rollback(note, trace, "unbook flight")
    if broken_rollback:
        lw.on_rollback(misbehave, f"{trace}.broken", "fatal", 99)
    lw.on_rollback(note, trace, "unbook hotel")
    await note(trace, "booked")
    if ending == "fail":
        raise ValueError("no car")
    if ending == "wait":
        await lw.sleep(3600)


@lw.workflow
async def slow_cleanup(trace, gate):
    try:
        await note(trace, "began")
        await lw.sleep(3600)
    finally:
        await hold(trace, gate)
        await note(trace, "cleaned up")


@lw.workflow(timeout=0.5)
async def overdue(trace):
    lw.on_rollback(note, trace, "rolled back")
    try:
        await lw.sleep(3600)
    finally:
        await note(trace, "cleaned up")


@lw.workflow(timeout=3600)
async def punctual():
    return "in time"


@lw.workflow
async def relabel(changes):
    for change in changes:
        lw.set_attributes(change)


@lw.workflow
async def two_naps(trace):
    await lw.sleep(3600)
    await note(trace, "woke")
    await lw.sleep(3600)


@lw.workflow
async def modern():
    lw.deprecate_patch("older")
    return lw.patched("newer"), lw.patched("newer")
