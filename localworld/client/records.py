"""What only `world.<group>.<operation>` takes and gives."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from localworld.client.details import Chunk, chunk_details, from_stored
from localworld.client.sending import Sending
from localworld.codec import ValueContext
from localworld.errors import InvalidInput
from localworld.ipc.frames import Message

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Page(Generic[T]):
    items: list[T]
    cursor: str | None  # asks for the next page; None on the last

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)


@dataclass(frozen=True, kw_only=True)
class ChunkPage:
    items: list[Chunk]
    next: int  # the `start` of the next read
    done: bool  # no more will ever come
    continued_as: str | None


@dataclass(frozen=True, kw_only=True)
class StreamDetails:
    name: str
    count: int
    closed: bool  # by a writer; a run's end also ends its streams


@dataclass(frozen=True, kw_only=True)
class Session:
    """The sole right to write a stream."""

    run_id: str
    name: str
    id: str
    sequence: int  # of the next write


@dataclass(frozen=True)
class NewEvent:
    type: str
    _: KW_ONLY
    subject: str | None = None
    data: Mapping[str, Any] | None = None
    value: Any = None


@dataclass(frozen=True, kw_only=True)
class NewMessage:
    step_id: str | None = None
    not_before: datetime | None = None
    idempotency_key: str | None = None


@dataclass(frozen=True, kw_only=True)
class QueuedMessage:
    id: str
    run_id: str
    step_id: str | None
    not_before: datetime | None
    idempotency_key: str | None


def event_input(event: NewEvent, sending: Sending) -> Message:
    if not isinstance(event, NewEvent):
        raise InvalidInput(f"an event must be a NewEvent, not a {type(event).__name__}")
    data = dict(event.data) if isinstance(event.data, Mapping) else event.data
    payload = sending.encode(event.value)
    return {"type": event.type, "subject": event.subject, "data": data, "payload": payload}


def message_input(message: NewMessage) -> Message:
    if not isinstance(message, NewMessage):
        raise InvalidInput(f"a message must be a NewMessage, not a {type(message).__name__}")
    when = message.not_before
    if when is not None and not (isinstance(when, datetime) and when.tzinfo):
        raise InvalidInput(f"not_before must be a datetime with a time zone, not {when!r}")
    return vars(message) | {"not_before": when and when.timestamp()}


def queued_message(delivery: Message) -> QueuedMessage:
    timed = delivery | {"not_before": delivery["not_before"] or None}
    return from_stored(QueuedMessage, timed, step_id=delivery["subject"])


def stream_details(stream: Message) -> StreamDetails:
    return StreamDetails(name=stream["name"], count=stream["count"], closed=stream["closed"])


def chunk_page(page: Message, context: ValueContext | None) -> ChunkPage:
    items = [chunk_details(chunk, context) for chunk in page["items"]]
    return from_stored(ChunkPage, page, items=items)
