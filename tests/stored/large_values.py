"""A World whose large values version 0.1.0 stored whole, where today's code stores blobs.

Its runs replay on this code, so change nothing. With 0.1.0, `make` here made large-values.txz.
"""

import asyncio
import dataclasses
import os
import tarfile
import tempfile
import time

import numpy as np

import localworld as lw

MAKING = "MAKING_STORED_WORLDS" in os.environ


@dataclasses.dataclass
class LargeSample:
    label: str
    data: object


def values():
    """They repeat themselves, so that the archive is small."""
    array, numbers = np.arange(10_000) % 3, [number % 3 for number in range(40_000)]
    padded = np.dtype({"names": ["a", "b"], "formats": ["u1", "f8"]}, align=True)
    return {
        "array": array,
        "over a large payload": np.tile(array, 4),
        "large only in base64": array[:7000],
        "strided": np.tile(array, 2)[::2],
        "Fortran": np.asfortranarray(array.reshape(100, 100)),
        "dates": array.astype("M8[s]"),
        "padded": np.zeros(5000, padded),
        "objects": np.array(numbers, object),
        "bytes": b"ab" * 40_000,
        "text": "ab" * 40_000,
        "large only in UTF-8": "é" * 40_000,
        "surrogate": "\ud800" + "a" * 70_000,
        "numbers": numbers,
        "rows": [{"b": 0.5, "a": None}] * 5000,
        "keys": {2: numbers, 1: array},
        "texts": ["a"] * 40 + ["b" * 70_000],
        "instance": LargeSample("one", (array, numbers)),
    }


@lw.step
def recorded(value, *more):
    assert MAKING, "a recorded step ran again"
    return value


@lw.step(retries=0)
def mended():
    assert not MAKING


@lw.workflow
async def child(value):
    return await recorded(value)


async def work(given):
    half = [0] * 20_000  # large only together
    await asyncio.gather(recorded(half, half), recorded(None, *values().values()))
    results = await asyncio.gather(*map(recorded, values().values()))
    children = await asyncio.gather(child(given), child(results[0]), child(values()["rows"]))
    return [results, await recorded(children[0])]


@lw.workflow
async def waiting(given):
    hook = await lw.hook("go", metadata=values()["text"])
    done = await work(given)
    await lw.hook("waiting")
    return [*done, await hook.receive()]


@lw.workflow
async def failing(given):
    done = await work(given)
    await mended()
    return done


@lw.workflow
async def adopting():
    """It asks for a run that exists, with the same input."""
    return await (await lw.start(child, values()["numbers"], id="child")).result()


runners = lw.Runners(child, waiting, failing, adopting)


def make(archive):
    with tempfile.TemporaryDirectory() as folder:
        config = lw.Config(dir=folder, workers=0)
        with lw.World.open(config, runners) as world, lw.Client(world) as client:
            live = client.start(waiting, values(), id="waiting")
            failed = client.start(failing, values(), id="failing")
            client.start(child, values()["numbers"], id="child").result()
            while (
                not failed.info().ended_at
                or [e.type for e in live.events(payloads=False)].count("hook_created") < 2
            ):
                time.sleep(0.1)
        with tarfile.open(archive, "x:xz") as tar:
            for name in sorted(set(os.listdir(folder)) - {"locks"}):
                tar.add(
                    f"{folder}/{name}",
                    name,
                    filter=lambda each: each.replace(uname="", gname="", deep=False),
                )


for function in (mended.fn, failing.fn):  # a stored traceback names no machine's folder
    function.__code__ = function.__code__.replace(co_filename="large_values.py")
