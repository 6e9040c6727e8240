"""Removes the blobs that no run uses any more: after pruning, a crash or a replaced checkpoint."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from localworld.backends.interface import Backend, Commit
from localworld.blobs.store import Usage
from localworld.coordinator import log
from localworld.coordinator.commit import BlobPins, GroupCommit
from localworld.coordinator.tasks import Promise, Tasks
from localworld.errors import LocalWorldError
from localworld.ipc.reactor import Reactor
from localworld.model.records import BlobUse

T = TypeVar("T")

LEAST_PAUSE_SECONDS = 2.0
_PAUSE_FACTOR = 20  # so that collecting takes at most about a twentieth of the time
_LOOK_SECONDS = 0.02


@dataclass(eq=False)
class BlobCollector:
    _backend: Backend
    _commits: GroupCommit
    _pins: BlobPins
    _tasks: Tasks
    _reactor: Reactor

    def __post_init__(self) -> None:
        self._used: set[str] | None = None  # during a collection
        self._scheduled = False
        self._pause_seconds = LEAST_PAUSE_SECONDS

    def start(self) -> None:
        """Before any worker starts, since it drops the pins of all earlier ones."""
        if self._backend.blobs.recover():
            self._tasks.spawn(self._collect_after(0))

    def on_staged(self, commit: Commit) -> None:
        for (kind, key), use in commit.records.items():
            if kind is BlobUse:
                if isinstance(use, BlobUse) and self._used is not None:
                    self._used.update(use.blobs)  # the listing may have passed its place
                if key[1].startswith("step_"):
                    self.soon()

    def soon(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._tasks.spawn(self._collect_after(self._pause_seconds))

    async def _collect_after(self, seconds: float) -> None:
        await self._tasks.sleep(seconds)
        self._scheduled = False
        try:
            await self._collect()
        except LocalWorldError as error:
            log.warn(log.Source(), f"unused blobs could not be removed: {error}")

    def collect_now(self) -> Promise[Usage]:
        """Gives what was removed. It ends in good order even if its caller has gone."""
        removed: Promise[Usage] = Promise()

        async def collect() -> None:
            try:
                removed.resolve(await self._collect())
            except LocalWorldError as error:
                removed.reject(error)

        self._tasks.spawn(collect())
        return removed

    async def _collect(self) -> Usage:
        while self._used is not None:
            await self._tasks.sleep(_LOOK_SECONDS)
        used: set[str] = set()
        self._used, began = used, self._reactor.clock.monotonic()
        try:
            await self._pins.all_released()
            with ExitStack() as stack:
                entering = partial(stack.enter_context, self._backend.blobs.collection())
                if (collection := await self._off_the_loop(entering)) is None:
                    return Usage(0, 0)
                await self._commits.durable()
                for page in self._backend.blob_uses():
                    used.update(hash for use in page for hash in use.blobs)
                    await self._tasks.sleep(0)
                return await self._off_the_loop(partial(collection.sweep, used))
        finally:
            seconds, self._used = self._reactor.clock.monotonic() - began, None
            self._pause_seconds = max(LEAST_PAUSE_SECONDS, _PAUSE_FACTOR * seconds)

    async def _off_the_loop(self, work: Callable[[], T]) -> T:
        done: Promise[Future[T]] = Promise()
        self._reactor.offload(work, done.resolve)
        return (await done).result()
