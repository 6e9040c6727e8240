"""The soak's load. Its steps keep a diary outside the World, for the audit to compare with it."""

import asyncio
import fcntl
import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

import localworld as lw

DIARY = "diary.jsonl"
LOCKS = "locks"
PARTS = 4  # of a step that saves checkpoints
BLOB_BYTES = 80_000

tireless = lw.step(retries=1000, backoff=(0.01, 0.05))


def bulk(word: object) -> bytes:
    """Large enough for a blob."""
    return f"{word};".encode().ljust(BLOB_BYTES, b".")


def word_of(data: bytes) -> str:
    word = data.partition(b";")[0].decode(errors="replace")
    if data != bulk(word):
        note("damaged")
    return word


def note(kind: str, **facts: object) -> None:
    info = lw.step_info()
    line = json.dumps({"kind": kind, "run": info.run_id, "step": info.id, **facts})
    with open(DIARY, "ab", buffering=0) as diary:
        diary.write(f"{line}\n".encode())


@contextmanager
def execution(after: list[str]) -> Iterator[tuple[str, int]]:
    """Gives a mark that no other execution has, and a lock that no other may still hold."""
    info, mark = lw.step_info(), os.urandom(8).hex()
    with open(f"{LOCKS}/{info.run_id}.{info.id}".replace(":", "-"), "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("overlap")
        note("began", mark=mark, after=after)
        yield mark, lock.fileno()


@tireless
def compute(seconds: float, after: list[str]) -> str:
    with execution(after) as (mark, _):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            sum(range(1000))
        lw.emit(mark)
        return mark


@tireless
def shell_out(seconds: float, after: list[str]) -> str:
    """Its subprocess shares the lock and leaves the process group, so only a reaper can end it."""
    with execution(after) as (mark, lock):
        with subprocess.Popen(["sleep", "900"], pass_fds=[lock], start_new_session=True) as child:
            try:
                time.sleep(seconds)
            finally:
                child.kill()
        return mark


@tireless
def in_parts(seconds: float, after: list[str]) -> str:
    with execution(after) as (mark, _):
        done = int(word_of(lw.step_info().checkpoint or bulk(0)))
        note("resumed", part=done)
        for part in range(done + 1, PARTS + 1):
            time.sleep(seconds / PARTS)
            lw.checkpoint(bulk(part))  # all jobs write the same few, which the collector removes
            note("saved", part=part)
            lw.progress(part, PARTS)
        return mark


@tireless
def pack(seconds: float, after: list[str]) -> tuple[str, bytes, lw.Ref[bytes]]:
    with execution(after) as (mark, _):
        ref = lw.put(bulk(f"put {mark}"))
        time.sleep(seconds)  # a kill now leaves a blob that nothing names
        return mark, bulk(mark), ref


@tireless
def unpack(data: bytes, ref: lw.Ref[bytes], built: bytes, after: list[str]) -> str:
    with execution(after) as (mark, _):
        words = [word_of(each) for each in (data, ref.get(), built)]
        if words != [after[0], f"put {after[0]}", f"built {after[0]}"]:
            note("damaged")
        return mark


@lw.step(retries=1000, backoff=(0.01, 0.05), cpus=0)
async def fetch(seconds: float, after: list[str]) -> str:
    with execution(after) as (mark, _):
        await asyncio.sleep(seconds)
        return mark


@lw.workflow
async def branch(seconds: float, after: list[str]) -> str:
    mark = await in_parts(seconds, after)
    mark, data, ref = await pack(seconds / 2, [mark])
    await lw.sleep(seconds)
    mark = await unpack(data, ref, bulk(f"built {mark}"), [mark])
    return await compute(seconds / 4, [mark])


@lw.workflow
async def job(seconds: float, payloads: int) -> dict:
    hook = await lw.hook(lw.run_info().id)
    first = [await compute(seconds / 4, [])]
    marks = await asyncio.gather(
        shell_out(seconds, first), fetch(4 * seconds, first), branch(seconds, first)
    )
    received = [await hook.receive() for _ in range(payloads)]
    return {"mark": await compute(0, list(marks)), "received": received}


runners = lw.Runners(job, branch)
