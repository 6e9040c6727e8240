"""The pins under which workers write blobs. Each lasts until its blobs' commit is durable."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from localworld.blobs.envelope import envelope_of
from localworld.blobs.store import BlobStore
from localworld.coordinator.commit.group_commit import GroupCommit
from localworld.coordinator.tasks import Promise, Task, Tasks
from localworld.errors import LocalWorldError, Unavailable
from localworld.ipc.reactor import Reactor


@dataclass(eq=False)
class BlobPins:
    _store: BlobStore
    _prefix: str  # of the names, which no other coordinator has
    _commits: GroupCommit
    _tasks: Tasks
    _reactor: Reactor

    def __post_init__(self) -> None:
        self._numbers = itertools.count(1)
        self._due: dict[str, Task] = {}
        self._closed = False
        self._used: set[str] = set()
        # Blobs may be left that no commit is going to name.
        self.on_abandoned: Callable[[], None] = lambda: None

    def new(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"

    @property
    def releasing(self) -> bool:
        return bool(self._due)

    def note_used(self, pin: str) -> None:
        self._used.add(pin)

    def release_if_used(self, pin: str) -> None:
        if pin in self._used:
            self._used.remove(pin)
            self.release(pin)

    def release(self, pin: str, *, abandoned: bool = False) -> None:
        """Once all that is staged now is durable, or has failed."""
        if not self._closed:
            self._due[pin] = self._tasks.spawn(self._release_when_durable(pin, abandoned))

    @contextmanager
    def adopting(self, payloads: Iterable[bytes]) -> Iterator[Promise[None]]:
        """Pins the blobs that a caller has sent, whose own pin lapses if it dies before the commit.

        Await what it gives before staging them. That raises if one of them has gone already.
        """
        blobs, pin = {blob for each in payloads for blob in envelope_of(each).blobs}, self.new()
        pinned: Promise[None] = Promise()
        has_left = False

        def keep() -> None:
            with self._store.writer(pin) as writer:
                for blob in sorted(blobs):
                    writer.keep(blob)

        def kept(work: Future[None]) -> None:
            try:
                pinned.resolve(work.result())
            except LocalWorldError as error:
                pinned.reject(error)
            if has_left:
                self.release(pin)

        self._reactor.offload(keep, kept)
        try:
            yield pinned
        finally:
            has_left = True
            if pinned.done:
                self.release(pin)

    def close(self) -> None:
        """The next start releases those that are left."""
        self._closed = True
        for task in self._due.values():
            task.cancel()

    async def _release_when_durable(self, pin: str, abandoned: bool) -> None:
        with suppress(Unavailable):
            await self._commits.durable(deferrable=True)

        def released(_: object) -> None:
            self._due.pop(pin, None)
            if abandoned:
                self.on_abandoned()

        with suppress(RuntimeError):  # the World is closing, and the next start releases it
            self._reactor.offload(partial(self._store.release, pin), released)

    async def all_released(self) -> None:
        """Wait for the releases that have been asked for so far."""
        waited_for = set(self._due)
        while not waited_for.isdisjoint(self._due):
            await self._tasks.sleep(0.002)
