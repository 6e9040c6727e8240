"""What an operation may ask of the driver that performs it."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

from localworld.ipc.frames import Message

T = TypeVar("T")


class Request(NamedTuple):
    """The output is sent back, or the error thrown in. It must be safe to send twice."""

    method: str
    input: Message
    patience_seconds: float | None = None  # for the answer; by default, the transport's


class Pause(NamedTuple):
    seconds: float


class Compute(NamedTuple):
    """Work that may take long, which an event loop hands to a thread. Its result is sent back."""

    work: Callable[[], Any]


class Encode(NamedTuple):
    """The payload is sent back. Its blobs stay pinned until the operation ends."""

    value: Any
    what: str
    wrapped: bool = False


class Locate:
    """The `ValueContext` for reading blobs is sent back, or the error thrown in."""


class Item(NamedTuple):
    """The next value for a caller that iterates."""

    value: Any


Operation = Generator[Request | Pause | Compute | Encode | Locate | Item, Any, T]
