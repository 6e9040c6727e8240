"""Steps that misbehave. Each leaves its traces in the folder that the test gives it."""

import asyncio
import ctypes
import fcntl
import multiprocessing
import os
import resource
import signal
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import localworld as lw

LIBC = ctypes.PyDLL(None)  # its calls keep the GIL
leaked = []


def note(folder, name, text):
    with (folder / name).open("a") as file:
        file.write(f"{text}\n")


def begin(folder):
    note(folder, "began", os.getpid())
    return lw.step_info().attempt


def wait_for_gate(folder):
    while not (folder / "gate").exists():
        time.sleep(0.01)


@lw.step
def echo(value):
    return value


@lw.step
def held(folder):
    attempt = begin(folder)
    wait_for_gate(folder)
    return attempt


@lw.step
def returns_bytes(folder, size):
    result = bytes([begin(folder)]) * size
    wait_for_gate(folder)
    return result


@lw.step
def measures(data):
    return data.count(b"x"), lw.step_info().attempt


@lw.step
def kills_itself(folder):
    if begin(folder) == 2:  # the test restarts the coordinator before the third
        note(folder, "second", "")
        wait_for_gate(folder)
    os.kill(os.getpid(), signal.SIGKILL)


@lw.step
def segfaults():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


@lw.step
def spins(folder):
    while True:
        with suppress(BaseException):
            begin(folder)
            while True:
                pass


@lw.step
def holds_the_gil(folder):
    """Until the test writes to the FIFO."""
    fifo = os.open(folder / "fifo", os.O_RDWR)
    attempt = begin(folder)
    LIBC.read(fifo, ctypes.create_string_buffer(1), 1)
    os.close(fifo)
    return attempt


@lw.step
def stubborn(folder):
    """The first copy and its child never end. Later ones say whether either was still there."""
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return "overlapped"
        if (folder / "family").exists():
            return f"alone on attempt {lw.step_info().attempt}"
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen(["sleep", "100"], pass_fds=[lock.fileno()])
        note(folder, "family", f"{os.getpid()}\n{child.pid}")
        for _ in range(10):  # a signal may cut one short
            LIBC.sleep(100)
    return "never stopped"


@lw.step
def gives_up_politely(folder):
    """As training loops do: on SIGTERM it returns what it has so far."""
    if (folder / "began").exists():
        return f"all of it on attempt {lw.step_info().attempt}"
    asked = []
    signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
    begin(folder)
    while not asked:
        time.sleep(0.01)
    return "half of it"


@lw.step
def uses_pools(method):
    context = multiprocessing.get_context(method)
    with context.Pool(2) as pool:
        results = pool.map(abs, [-1, -2])
        children = multiprocessing.active_children()
    with ProcessPoolExecutor(1, context) as executor:
        results.append(executor.submit(abs, -3).result())
        children += multiprocessing.active_children()
    return results, [child.pid for child in children]


@lw.step
def leaks():
    leaked.append(b"x" * 50_000_000)
    return os.getpid(), len(leaked), lw.step_info().attempt


@lw.step
def counts_aloud(count):
    for number in range(count):
        lw.emit(number)


class QuotaError(LookupError):
    def __init__(self, user, limit):
        super().__init__(f"{user} is over {limit}")


@lw.step(retries=0)
def over_quota():
    raise QuotaError("tenant", 5)


@lw.step
def records(folder, text):
    note(folder, "trace", text)


@lw.workflow
async def one(name, args=(), options=None):
    """One step by name. If it fails, gives what the workflow could catch."""
    try:
        return await globals()[name].options(**options or {})(*args)
    except lw.StepFailed as error:
        return {"class": type(error).__name__, "attempts": error.attempts, "text": error.message}


@lw.workflow
async def long_and_tiny(folder):
    return await asyncio.gather(held(folder), *map(echo, range(50)))


@lw.workflow
async def naps(seconds):
    await lw.sleep(seconds)
    return "awake"


@lw.workflow
async def holds_then_naps(folder):
    before = lw.now()
    attempt = await held.options(timeout=600)(folder)
    await lw.sleep(0.05)
    return attempt, lw.now() >= before


@lw.workflow
async def streams_then_waits(count):
    await counts_aloud(count)
    await lw.sleep(3600)


@lw.workflow
async def tidy(folder):
    try:
        await lw.sleep(3600)
        await records(folder, "slept")
    finally:
        await records(folder, "cleaned up")


@lw.workflow
async def catches(folder):
    try:
        await over_quota()
    except lw.StepFailed as error:
        if not error.caused_by(QuotaError):
            raise
        seen = error.type_name, error.message, error.traceback
    await records(folder, "caught")
    await lw.sleep(3600)
    return seen


runners = lw.Runners(one, long_and_tiny, naps, holds_then_naps, streams_then_waits, tidy, catches)
