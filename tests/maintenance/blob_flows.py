"""Runs that hold blobs in every kind of payload, and a pickle that shows when it is loaded."""

import threading
from pathlib import Path

import localworld as lw

MENDED = []
GO_ON = threading.Event()


def big(word):
    return word.encode().ljust(70_000, b".")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return _sprung, (self.path, big("in the pickle"))


def _sprung(path, *_):
    Path(path).touch()


@lw.step
def make(word):
    lw.checkpoint(big(f"draft of {word}"))
    lw.emit(big(f"chunk of {word}"))
    return big(word)


@lw.step
def set_trap(path):
    lw.emit(Trap(path), stream="traps")
    return lw.put(Trap(path))


@lw.step(retries=0)
def fragile():
    if not MENDED:
        lw.checkpoint(big("half done"))
        raise OSError("not yet")
    return lw.step_info().checkpoint


@lw.workflow
async def simple(word):
    return await make(word)


@lw.workflow
async def trapped(path):
    await set_trap(path)


@lw.workflow
async def echo(value):
    return value + b"!"


@lw.workflow
async def stumbling():
    made, answer = await make("reused"), await echo(big("for the child"))
    return [made, answer, await fragile()]


@lw.workflow
async def relay(seen):
    hook = await lw.hook("baton", metadata=big("metadata"))
    seen = [*seen, await hook.receive()]
    if len(seen) < 3:
        lw.continue_as_new(seen)
    return seen


@lw.workflow
async def waiting(value):
    hook = await lw.hook("door")
    return [value, await make("live"), await hook.receive()]


@lw.step(backoff=(0, 0))
def outlives_its_checkpoint():
    """What it resumed from is still in its hands after the checkpoint has been replaced."""
    import numpy as np

    if (saved := lw.step_info().checkpoint) is None:
        lw.checkpoint([np.arange(20_000), lw.put(big("behind a Ref"))])
        raise OSError("once")
    lw.checkpoint("replaced")
    lw.progress(1, 2)
    GO_ON.wait(60)
    return [saved[0], saved[1].get()]


@lw.workflow
async def resuming():
    return await outlives_its_checkpoint()


runners = lw.Runners(simple, trapped, echo, stumbling, relay, waiting, resuming)
