"""From the end of a workflow's body to the run's last command: cleanup, rollbacks, continuation."""

import asyncio
from contextvars import Context
from dataclasses import dataclass
from typing import Any, NoReturn

from localworld.codec.failures import capture
from localworld.model.names import new_id
from localworld.replay.calls import Calls
from localworld.replay.commands import Command, Commands
from localworld.replay.hooks import HookClaims
from localworld.replay.rollbacks import Rollbacks
from localworld.units import show_duration


class _Continued(BaseException):
    """Unwinds the body of a run that goes on as a new one. `except Exception` lets it pass."""


@dataclass(eq=False)
class Ending:
    _calls: Calls
    _commands: Commands
    _hooks: HookClaims
    _rollbacks: Rollbacks
    main: asyncio.Task[None] | None = None  # the task of the workflow's body
    _begun: bool = False
    # Once the run is cancelled: how often each task had been cancelled before that.
    _cancels_before: dict[asyncio.Task[Any], int] | None = None
    _timeout: float | None = None
    _next_input: bytes | None = None

    def cancel(self, timeout: float | None) -> None:
        if self._begun and self._next_input is None:
            return  # the run is rolling back, which a cancellation does not interrupt
        self._timeout = timeout
        self._cancels_before = {task: task.cancelling() for task in self._calls.loop.tasks()}
        if self.main is None:
            self.raised(asyncio.CancelledError())
        elif not self._begun:
            self.main.cancel()
            self._calls.stop_all()

    def continue_as_new(self, input: bytes) -> NoReturn:
        if not self._begun:
            self._next_input = input
            if asyncio.current_task() is self.main:
                raise _Continued
            if self.main is not None:
                self.main.cancel()  # the body may never await the task that called this
        raise asyncio.CancelledError

    def returned(self, result: bytes) -> None:
        if self._timeout is None:
            self._begin(Command("run_completed", {}, payload=result))
        else:
            self._begin(self._interrupted(None))

    def raised(self, error: BaseException) -> None:
        if not _only_unwinds(error):
            timed_out = self._timeout is not None
            self._begin(self._interrupted(error) if timed_out else _failed(error))
        elif self._cancels_before is not None:
            self._begin(self._interrupted(None))
        elif self._next_input is not None:
            self._begin(Command("run_continued", {}, payload=self._next_input))
        else:
            self._begin(_failed(error))

    def _interrupted(self, cause: BaseException | None) -> Command:
        if self._timeout is None:
            return Command("run_cancelled", {})
        error = TimeoutError(f"the run exceeded its timeout of {show_duration(self._timeout)}")
        error.__cause__ = cause
        return _failed(error)

    def _begin(self, ending: Command) -> None:
        if self._begun:
            return
        self._begun = True
        if ending.type != "run_continued":
            self._next_input = None
        if ending.type == "run_completed" or not (
            self._next_input or self._rollbacks.registered or self._cleaning_up()
        ):
            self._finish(ending)
        else:
            # A task of its own, which no cancellation or timeout of the body can reach.
            self._calls.loop.create_task(self._wind_down(ending), context=Context())

    async def _wind_down(self, ending: Command) -> None:
        if ending.type == "run_continued":
            while self._hooks.unanswered:  # a pending claim may get payloads for the next run
                await next(iter(self._hooks.unanswered)).answered.wait()
            if self._cancels_before is None:
                ending.data = {"next_run_id": new_id("wrun"), "consumed": self._hooks.consumed()}
                return self._finish(ending)
            ending = self._interrupted(None)
        while tasks := self._cleaning_up():
            await asyncio.wait(tasks)
        if self._rollbacks.registered:
            # A task ends only after its steps and children have, so none overlaps a rollback.
            while tasks := self._others():
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
            ending = await self._rollbacks.run(ending)
        self._finish(ending)

    def _others(self) -> list[asyncio.Task[Any]]:
        current = asyncio.current_task()
        return [task for task in self._calls.loop.tasks() if task is not current]

    def _cleaning_up(self) -> list[asyncio.Task[Any]]:
        """Tasks that the run's cancellation reached. `gather` waits for only the first of them."""
        before = self._cancels_before
        if before is None:
            return []
        return [task for task in self._others() if task.cancelling() > before.get(task, 0)]

    def _finish(self, ending: Command) -> None:
        """Issue the last command. No more of the workflow's code runs."""
        self._commands.issue(ending)
        self._commands.sealed = self._calls.loop.halted = True


def _only_unwinds(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):  # a `TaskGroup` wraps what its block raises
        return all(map(_only_unwinds, error.exceptions))
    return isinstance(error, asyncio.CancelledError | _Continued)


def _failed(error: BaseException) -> Command:
    return Command("run_failed", {"error": capture(error)})
