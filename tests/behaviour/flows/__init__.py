"""The app behind the behaviour tests."""

import asyncio
import os
import signal
import time
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import pydantic

import localworld as lw

SLOTS = 2


class Colour(Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True)
class Box:
    corner: Point
    colour: Colour


class Order(pydantic.BaseModel):
    item: str
    count: int = 1


class QuotaError(LookupError):
    def __init__(self, what, limit):
        super().__init__(f"{what} are over {limit}")


def append(trace, line):
    with open(trace, "a") as file:
        file.write(f"{line}\n")


@lw.step
def identity(value):
    return value


@lw.step
async def double(number: int) -> int:
    await asyncio.sleep(0)
    return 2 * number


@lw.step
def note(trace, line):
    append(trace, line)


@lw.step
def hold(trace, gate):
    append(trace, os.getpid())
    while not os.path.exists(gate):
        time.sleep(0.01)
    return lw.step_info().attempt


@lw.step(backoff=(0.01, 0.01))
def misbehave(trace, how, times):
    """Goes wrong in its first `times` attempts."""
    info = lw.step_info()
    append(trace, f"{info.id} {time.time()}")
    if info.attempt > times:
        return info.attempt
    match how:
        case "raise":
            raise QuotaError("uploads", 3) from OSError("disk")
        case "fatal":
            raise lw.FatalError("no use trying")
        case "later":
            raise lw.RetryableError("busy", after=0.3)
        case "unstorable":
            return {"rows": [(n for n in "")]}
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exit":
            os._exit(7)


@lw.step
def introspect():
    return lw.run_info().id, lw.run_info().workflow, lw.step_info().run_id


@lw.workflow
async def echo(value):
    return await identity(value)


@lw.workflow
async def add(a: int, b: int = 10) -> int:
    return await identity(a + b)


@lw.workflow(name="renamed")
async def without_steps() -> str:
    return "done"


@lw.workflow
async def unpack(box: Box, folder: Path):
    return box, folder


@lw.workflow
async def noted(trace, line):
    await note(trace, line)


@lw.workflow
async def held(trace, gate):
    return await hold(trace, gate)


@lw.workflow
async def troubled(trace, how, times=99, options=None):
    return await misbehave.options(**options or {})(trace, how, times)


@lw.workflow
async def catching(trace, how, retries):
    try:
        await misbehave.options(retries=retries)(trace, how, 99)
    except lw.StepFailed as error:
        kinds = (QuotaError, LookupError, OSError, KeyError)
        return {
            "class": type(error).__name__,
            "attempts": error.attempts,
            "type_name": error.type_name,
            "message": error.message,
            "traceback": error.traceback,
            "caused_by": [kind.__name__ for kind in kinds if error.caused_by(kind)],
        }


@lw.workflow
async def raising():
    raise ValueError("bad plan")


@lw.workflow
async def threaded():
    await asyncio.to_thread(print)


@lw.workflow
async def nap(how, seconds):
    before = lw.now()
    match how:
        case "seconds":
            await lw.sleep(seconds)
        case "timedelta":
            await lw.sleep(timedelta(seconds=seconds))
        case "datetime":
            await lw.sleep(before + timedelta(seconds=seconds))
        case "asyncio":
            await asyncio.sleep(seconds)
    return before, lw.now()


@lw.workflow
async def combine(how, numbers):
    match how:
        case "gather":
            return await asyncio.gather(*map(double, numbers))
        case "wait":
            done, _ = await asyncio.wait([asyncio.create_task(double(n)) for n in numbers])
            return sorted(task.result() for task in done)
        case "as_completed":
            return sorted([await one for one in asyncio.as_completed([*map(double, numbers)])])
        case "TaskGroup":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(double(n)) for n in numbers]
            return [task.result() for task in tasks]
        case "wait_for":
            return [await asyncio.wait_for(double(n), 3600) for n in numbers]


@lw.workflow
async def one_at_a_time(trace, count):
    semaphore = asyncio.Semaphore(1)

    async def visit(index):
        async with semaphore:
            await note(trace, f"in {index}")
            await note(trace, f"out {index}")

    await asyncio.gather(*map(visit, range(count)))


@lw.workflow
async def impatient():
    try:
        async with asyncio.timeout(0.05):
            await lw.sleep(3600)
    except TimeoutError:
        return await identity("gave up")


@lw.workflow
async def draw():
    return await identity([lw.random().random(), lw.random().random(), lw.uuid(), lw.uuid()])


@lw.workflow
async def who_am_i():
    info = lw.run_info()
    return info.id, info.workflow, info.started_at, await introspect()


@lw.workflow
async def tidy(trace, gate=None):
    """Waits in a step if there is a gate, and else in a sleep."""
    try:
        await note(trace, "began")
        await (hold(trace, gate) if gate else lw.sleep(3600))
    finally:
        await note(trace, "cleaned up")


runners = lw.Runners(
    *(echo, add, without_steps, unpack, noted, held, troubled, catching, raising, threaded),
    *(nap, combine, one_at_a_time, impatient, draw, who_am_i, tidy),
)
