"""Checks what a worker says before the coordinator acts on it, since users' code runs there."""

from collections import deque
from functools import cache
from typing import Any, NotRequired

from pydantic import ConfigDict, TypeAdapter
from pydantic_core import SchemaValidator
from typing_extensions import TypedDict

from localworld.ipc.frames import Message
from localworld.model.events import DATA
from localworld.workers import protocol


class _Command(TypedDict):
    type: str
    subject: str | None
    data: dict[str, Any]
    payload: bytes | None
    command: bool
    slot: int
    at: float
    blob: None


class _Value(TypedDict):
    value: bytes


class _Files(TypedDict):
    paths: list[str]


class _Stream(TypedDict):
    name: str


class _Session(_Stream):
    session: str


class _Write(_Stream, _Value):
    session: NotRequired[str | None]
    sequence: NotRequired[int]


_Activated = TypedDict(  # type: ignore[misc]
    "_Activated", protocol.Activated.__annotations__ | {"commands": list[_Command]}
)
_FROM_ANY: dict[str, Any] = {
    "ready": protocol.Ready,
    "broken": protocol.Broken,
    "log": protocol.LogRecord,
}
_FROM_STEPS: dict[str, Any] = {
    "progress": protocol.Progress,
    "outcome": protocol.Outcome,
    "ask": protocol.Ask,
}
_ANSWER_TO: dict[str, tuple[str, Any]] = {
    "activate": ("activated", _Activated),
    "bind": ("bound", protocol.Bound),
    "fit": ("fitted", protocol.Fitted),
    "piece": ("pieced", protocol.Pieced),
}
_ASKS: dict[str, Any] = {
    "checkpoint": _Value,
    "settle": TypedDict("Nothing", {}),  # type: ignore[operator]
    "sync_files": _Files,
    "streams.check": _Stream,
    "streams.write": _Write,
    "streams.close": _Session,
    "streams.open_session": _Stream,
    "streams.release_session": _Session,
}


@cache
def _validator(shape: Any, closed: bool) -> SchemaValidator:
    """A shape's own config cannot be set from outside, but that of a tuple reaches into it."""
    config = ConfigDict(strict=True, extra="forbid" if closed else "ignore")
    return TypeAdapter(tuple[shape], config=config).validator  # type: ignore[return-value]


def _check(shape: Any, value: object, *, closed: bool = False) -> None:
    _validator(shape, closed).validate_python((value,))


class Conversation:
    def __init__(self, role: protocol.Role) -> None:
        self._shapes = _FROM_ANY if role.runs_workflows else _FROM_ANY | _FROM_STEPS
        self._due: deque[tuple[str, Any]] = deque()
        self._cancelled: set[int] = set()

    def sent(self, message: Message) -> None:
        if answer := _ANSWER_TO.get(message["op"]):
            self._due.append(answer)
        elif message["op"] == "cancel":
            self._cancelled.add(message["task"])

    def check(self, message: Message) -> None:
        """Raises for a message of the wrong shape, or at the wrong time."""
        op = message["op"]
        shape = self._shapes.get(op)
        if shape is None:
            due, shape = self._due.popleft()
            if op != due:
                raise ValueError(f"a worker sent {op!r:.50} in place of {due!r}")
        _check(shape, message)
        if op == "activated":
            for command in message["commands"]:
                _check(_Command, command, closed=True)
                _check(DATA[command["type"]], command["data"])
        elif op == "ask":
            _check(_ASKS[message["method"]], message["input"], closed=True)
        elif op == "outcome":
            if message["task"] in self._cancelled:
                self._cancelled.remove(message["task"])
            elif message.keys().isdisjoint(("result", "error", "stall", "alone")):
                raise ValueError("a worker sent an outcome that has none")
