"""A child as its parent sees it: awaited like a step, or detached to run on its own."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from localworld.errors import RunCancelled, RunExists, RunFailed, UsageError
from localworld.model.events import ChildCreated
from localworld.model.names import new_id
from localworld.replay.calls import Call, Calls
from localworld.replay.commands import Command, Commands, Fields, Subject, compact


class _AwaitedChild(Call):
    __slots__ = ("run_id",)
    prefix = "child"

    def bind(self, data: Fields) -> None:
        self.run_id: str = data["run_id"]


class DetachedChild(Subject):
    __slots__ = ("begun", "ended", "failed", "on_awaited", "run_id", "value")
    prefix = "child"

    def __init__(self, on_awaited: Callable[[str], object]) -> None:
        super().__init__()
        self.on_awaited = on_awaited
        self.begun = asyncio.Event()
        self.ended = asyncio.Event()
        self.value: Any = None
        self.failed: Fields | None = None  # the data of child_failed

    def bind(self, data: Fields) -> None:
        self.run_id: str = data["run_id"]

    async def result(self) -> Any:
        if self.open:
            self.on_awaited(str(self.id))
        await self.ended.wait()
        if self.failed:
            raise _error(self.run_id, self.failed)
        return self.value


class ChildRuns:
    def __init__(self, calls: Calls, commands: Commands) -> None:
        self._calls = calls
        self._commands = commands
        self.newly_awaited: list[str] = []  # detached children whose results the code now needs

    def call(self, workflow: str, input: bytes) -> Coroutine[Any, Any, Any]:
        data = ChildCreated(workflow=workflow, run_id=new_id("wrun"))
        return self._calls.begin(_AwaitedChild(workflow, self._calls.loop), data, input)

    async def start(self, workflow: str, input: bytes, id: str | None) -> DetachedChild:
        child = DetachedChild(self.newly_awaited.append)
        data = ChildCreated(workflow=workflow, run_id=id or new_id("wrun"), detached=True)
        self._commands.issue(Command("child_created", data, child, compact(input), creates=True))
        await child.begun.wait()
        if child.failed and child.failed["kind"] == "refused":
            raise _error(child.run_id, child.failed)
        return child

    def on_started(self, event: Fields) -> None:
        child = self._commands.subjects[event["subject"]]
        if isinstance(child, DetachedChild):
            child.begun.set()

    def on_ended(self, event: Fields) -> None:
        child = self._commands.subjects[event["subject"]]
        failed = event["data"] if event["type"] == "child_failed" else None
        if isinstance(child, DetachedChild):
            self._commands.close(child)
            child.value, child.failed = (
                None if failed else self._result(child.run_id, event),
                failed,
            )
            child.begun.set()
            child.ended.set()
        elif self._calls.settle(event):
            if failed:
                child.outcome.set_exception(_error(child.run_id, failed))
            else:
                child.outcome.set_result(self._result(child.run_id, event))

    def _result(self, run_id: str, event: Fields) -> Any:
        what = f"the result of the child run {run_id}"
        return self._commands.payloads.decode_or_stall(event["payload"], what)


def _error(run_id: str, failed: Fields) -> Exception:
    if failed["kind"] == "cancelled":
        return RunCancelled(run_id)
    if failed["kind"] == "refused":
        error = failed["error"]
        return (UsageError if error["type_name"] == "UsageError" else RunExists)(error["message"])
    return RunFailed(run_id, failed["error"])
