"""A step as its workflow sees it: asked for, then settled or cancelled."""

from collections.abc import Coroutine
from typing import Any

from localworld.errors import StepFailed, StepOutOfMemory, StepTimedOut, WorkerCrashed
from localworld.model.events import StepCreated
from localworld.replay.calls import Call, Calls
from localworld.replay.commands import Fields

_FAILURES = {"timeout": StepTimedOut, "crash": WorkerCrashed, "memory": StepOutOfMemory}


class _Step(Call):
    __slots__ = ()
    prefix = "step"


class StepCalls:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    def call(self, data: StepCreated, input: bytes) -> Coroutine[Any, Any, Any]:
        return self._calls.begin(_Step(data["name"], self._calls.loop), data, input)

    def on_settled(self, event: Fields) -> None:
        step: _Step | None = self._calls.settle(event)
        if step is None:
            return
        if event["type"] == "step_completed":
            result = self._calls.payloads.decode_or_stall(
                event["payload"], f"the result of step {step.name}"
            )
            step.outcome.set_result(result)
        elif event["type"] == "step_failed":
            data = event["data"]
            failure = _FAILURES.get(data["kind"], StepFailed)
            step.outcome.set_exception(failure(step.name, data["attempts"], data["error"]))
        else:
            step.outcome.cancel()
