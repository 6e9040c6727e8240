"""Interrupts workflow code that computes on and on, without the cost of killing its worker."""

import signal
from collections.abc import Callable
from types import FrameType

from localworld.replay.instance import WorkflowInstance
from localworld.replay.loop import WorkflowLoop

_TICK_SECONDS = 0.02  # of CPU time
_TICKS = 2
_NEVER_INTERRUPTED = ("importlib", "logging", "localworld.workers")  # they serve other runs too


class _Interrupted(BaseException):
    """`except Exception` lets it pass."""


class SpinGuard:
    """For the main thread of a worker process. Code that issues commands is not spinning."""

    def __init__(self, current: Callable[[], WorkflowInstance | None]) -> None:
        self.fired = False
        self._current = current
        self._progress: object = None
        self._ticks = 0

    def __enter__(self) -> None:
        signal.signal(signal.SIGVTALRM, self._on_tick)
        signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_SECONDS, _TICK_SECONDS)

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _on_tick(self, _: int, frame: FrameType | None) -> None:
        modules = []
        while frame and frame.f_globals.get("__name__") != WorkflowLoop.__module__:
            modules.append(str(frame.f_globals.get("__name__")))
            frame = frame.f_back
        current = self._current()
        if not (current and frame) or any(name.startswith(_NEVER_INTERRUPTED) for name in modules):
            return
        loop, commands = current.loop, current.commands
        progress = (loop.slot, commands.unmatched)
        self._ticks = self._ticks + 1 if progress == self._progress else 0
        self._progress = progress
        in_own_code = modules and not modules[0].startswith(("localworld", "asyncio"))
        if self._ticks >= _TICKS and in_own_code:
            self.fired = commands.sealed = loop.halted = True
            raise _Interrupted
