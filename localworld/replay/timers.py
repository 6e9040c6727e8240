"""The loop's timers are durable waits, so sleeps and timeouts survive a restart."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from contextvars import Context
from typing import Any

from localworld.errors import InvalidInput
from localworld.model.events import WaitCreated
from localworld.replay.commands import Command, Commands, Fields, Subject
from localworld.replay.loop import WorkflowLoop
from localworld.sdk.context import Engine

_FOREVER_SECONDS = 1000 * 365 * 86400
# Where the callbacks of `timeout`, `wait_for`, `wait` and `as_completed` live; not that of `sleep`.
_DEADLINE_MODULES = ("asyncio.timeouts", "asyncio.tasks")


class _Timer(asyncio.TimerHandle):
    __slots__ = ("wait",)
    wait: _Wait | None


class _Wait(Subject):
    __slots__ = ("timer",)
    prefix = "wait"
    timer: _Timer


class DurableLoop(WorkflowLoop):
    def __init__(self, engine: Engine, commands: Commands) -> None:
        super().__init__(engine)
        self._commands = commands

    def call_later(  # type: ignore[override]
        self,
        delay: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        if math.isnan(delay):
            raise InvalidInput("a sleep or timeout cannot last NaN seconds")
        timer = _Timer(self.now + delay, callback, args, self, context)
        timer.wait = None
        if delay <= _FOREVER_SECONDS:
            data = WaitCreated(seconds=max(0.0, float(delay)))
            if getattr(callback, "__module__", None) in _DEADLINE_MODULES:
                data["deadline"] = True
            self._record(timer, data)
        return timer

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        # Recorded as a length: workflow time lags after an outage, and `timeout(5)` comes this way.
        return self.call_later(round(when - self.now, 6), callback, *args, context=context)

    async def sleep_until(self, until: float) -> None:
        due = asyncio.Event()
        timer = _Timer(until, due.set, (), self)
        self._record(timer, WaitCreated(until=until))
        try:
            await due.wait()
        finally:
            timer.cancel()

    def _record(self, timer: _Timer, data: WaitCreated) -> None:
        wait = timer.wait = _Wait()
        wait.timer = timer
        self._commands.issue(Command("wait_created", data, wait, creates=True))

    def _end(self, wait: _Wait) -> None:
        self._commands.close(wait)
        wait.timer.wait = None

    def _timer_handle_cancelled(self, timer: _Timer) -> None:
        if (wait := timer.wait) is not None:
            self._end(wait)
            self._commands.issue(Command("wait_cancelled", {}, wait))

    def on_wait_completed(self, event: Fields) -> None:
        # The wait is gone if it was cancelled while this event was on its way.
        if wait := self._commands.subjects.get(event["subject"]):
            self._end(wait)
            self.ready.append(wait.timer)
