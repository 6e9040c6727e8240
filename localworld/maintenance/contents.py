"""Everything that a World stores, one item at a time, whatever its backend."""

from collections.abc import Iterator
from typing import NamedTuple

from localworld.backends.interface import Backend, R, RunFilter
from localworld.errors import CorruptRecord
from localworld.model.events import Event
from localworld.model.records import (
    OF_A_RUN,
    OF_THE_WORLD,
    Checkpoint,
    Chunk,
    Note,
    QueuedWrite,
    Record,
    Run,
    Stream,
)
from localworld.text import printable

PAGE = 128


class StoredItem(NamedTuple):
    run_id: str  # "" for a note
    stored: Run | Event | Record


def walk(backend: Backend) -> Iterator[StoredItem]:
    """Each run in order of number, followed by its events and its records; then all the rest.

    An event has its payload even if that is kept apart. Memory holds one page, or one large value.
    Damage raises `CorruptRecord`: nothing is left out in silence.
    """
    for run in runs(backend):
        yield from (StoredItem(run.id, stored) for stored in of_run(backend, run))
    # A directory keeps each of these in one folder, so reading them run by run would be quadratic.
    kind: type[Record]
    for kind in OF_THE_WORLD:
        for record in records(backend, kind, None):
            yield StoredItem("" if isinstance(record, Note) else record.run_id, record)


def runs(backend: Backend) -> Iterator[Run]:
    after = None
    while True:
        page, after = backend.runs(RunFilter(), after, PAGE, descending=False)
        if damage := backend.passed_over:
            raise damage
        yield from page
        if after is None:
            return


def of_run(backend: Backend, run: Run) -> Iterator[Run | Event | Record]:
    yield run
    for first in range(1, run.event_count + 1, PAGE):
        last = min(first + PAGE - 1, run.event_count)
        for event in backend.events(run.id, first, last):
            yield backend.with_payload(run.id, event)
    kind: type[Record]
    for kind in OF_A_RUN:
        for record in records(backend, kind, run.id):
            yield record
            if isinstance(record, Stream):
                yield from _chunks(backend, record)


def records(backend: Backend, kind: type[R], run_id: str | None) -> Iterator[R]:
    after = None
    limit = 1 if kind in (Checkpoint, QueuedWrite) else PAGE  # each up to 64 MiB
    while True:
        page, after = backend.scan(kind, run_id, after, limit)
        yield from page
        if after is None:
            return


def _chunks(backend: Backend, stream: Stream) -> Iterator[Chunk]:
    for index in range(stream.count):
        chunk = backend.get(Chunk, *stream.key, f"{index:010d}")
        if chunk is None:
            which = f"chunk {index} of the stream {stream.name!r} of run {stream.run_id}"
            raise CorruptRecord(printable(f"{which} is missing"))
        yield chunk
