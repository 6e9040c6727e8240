"""The workflows that carry data."""

import asyncio

import psutil

import localworld as lw
from bench.data import arrays


@lw.step
def make(length: int, value: int):
    return arrays.make(length, value)


@lw.step
def total(array, offset: int) -> float:
    return arrays.total(array, offset)


@lw.step
def advance(array):
    return arrays.advance(array)


@lw.step
def add_up(*parts) -> float:
    return arrays.add_up(*parts)


@lw.workflow
async def shared(length: int, value: int) -> float:
    array = await make(length, value)
    return sum(await asyncio.gather(*(total(array, n) for n in range(arrays.SHARED_STEPS))))


@lw.workflow
async def relay(length: int, value: int) -> float:
    array = await make(length, value)
    for _ in range(arrays.RELAY_STEPS - 1):
        array = await advance(array)
    return await total(array, 0)


@lw.workflow
async def collect(length: int, value: int) -> float:
    size = length // arrays.GROUP
    parts = await asyncio.gather(*(make(size, value + n) for n in range(arrays.PARTS)))
    return sum(await asyncio.gather(*(add_up(*group) for group in arrays.groups(parts))))


@lw.step
def read(array, number: int) -> tuple[float, int]:
    array_sum = float(array.sum())
    memory = psutil.Process().memory_info()
    return array_sum, memory.rss - memory.shared


@lw.workflow
async def huge(length: int, readers: int) -> list[tuple[float, int]]:
    array = await make(length, 1)
    return await asyncio.gather(*(read(array, n) for n in range(readers)))


@lw.step(cpus=0)
async def ping() -> int:
    return 1


@lw.workflow
async def other() -> int:
    """On the I/O worker, so that it does not wait for a slot that a reader has."""
    return await ping()


runners = lw.Runners(shared, relay, collect, huge, other)
