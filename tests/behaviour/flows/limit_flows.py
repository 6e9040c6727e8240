"""Workflows with limits, checkpoints and progress. Limits go by name, so each test has a step."""

import asyncio
import os
import time

import localworld as lw
from tests.behaviour.flows import append


def wait_for(gate):
    while not os.path.exists(gate):
        time.sleep(0.01)


@lw.step(concurrency=1)
def exclusive(trace, gate, label):
    append(trace, f"start {label}")
    wait_for(gate)
    append(trace, f"end {label}")


@lw.step(concurrency=3, cpus=0)
async def three_at_once(trace, gate):
    append(trace, 1)
    while not os.path.exists(gate):
        await asyncio.sleep(0.01)
    append(trace, -1)


@lw.step(concurrency=1, retries=1, backoff=(600, 600))
def exclusive_or_failing(fail):
    if fail:
        raise ValueError("later")
    return "done"


@lw.step(rate=(2, 0.3))
def paced():
    pass


@lw.step(rate=(2, 3600))
def rationed():
    pass


@lw.step(backoff=(0, 0))
def resumable(values):
    """Saves the next value and fails, until there are no more."""
    info = lw.step_info()
    lw.emit(info.checkpoint)
    if info.attempt <= len(values):
        lw.checkpoint("overwritten")
        lw.checkpoint(values[info.attempt - 1])
        raise ValueError("again")
    return info.checkpoint


@lw.step
def reporting(gate, total):
    for done in range(total):
        lw.progress(done, total)
    wait_for(gate)


@lw.workflow
async def limited(step, args=(), count=1):
    return await asyncio.gather(*(globals()[step](*args) for _ in range(count)))


@lw.workflow(concurrency=2)
async def two_runs_at_once(fail=False):
    await lw.sleep(600)
    if fail:
        raise ValueError("failed")


@lw.workflow(concurrency=1)
async def single_child(number):
    await lw.sleep(0.01)
    return number


@lw.workflow
async def parent_of_single_children(count):
    return await asyncio.gather(*map(single_child, range(count)))


@lw.workflow(concurrency=1)
async def single_countdown(left):
    if left:
        lw.continue_as_new(left - 1)
    return "done"
