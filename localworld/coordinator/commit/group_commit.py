"""The commit layer. Changes are staged here, and all that are staged share one sync.

Reads from the ledger include what is staged, so they serve decisions only. Whatever is shown,
acknowledged or run comes from the backend, or waits for `durable`.
"""

from collections.abc import Callable
from concurrent.futures import Future
from types import TracebackType
from typing import Any, cast

from localworld.backends.interface import LARGE_PAYLOAD_BYTES, Backend, Commit
from localworld.coordinator.commit.run_transaction import R, RunTransaction
from localworld.coordinator.queue.deliveries import DeliveryQueue
from localworld.coordinator.tasks import Promise
from localworld.errors import Conflict, LocalWorldError, Refused, TooLarge, Unavailable
from localworld.ipc.reactor import Reactor
from localworld.model.events import Event
from localworld.model.records import Checkpoint, Chunk, Delivery, Key, QueuedWrite, Run, evolve
from localworld.model.rules import HISTORY_FULL

_CACHED_VIEWS = 8192
Observer = Callable[[Commit], object]


class Ledger:
    def __init__(self, backend: Backend, queue: DeliveryQueue, reactor: Reactor) -> None:
        self.backend = backend
        self.on_staged: list[Observer] = [queue.on_staged]
        self.on_durable: list[Observer] = []
        self.refusal: LocalWorldError | None = None  # set while the queue cannot be trusted
        self._queue = queue
        self._reactor = reactor
        self._views: dict[tuple[type, Key], Any] = {}  # all that are staged, and some recent ones
        self._start_round()

    def _start_round(self) -> None:
        self._changes: list[list[Commit]] = []
        self._written = 0  # how many of those had to be committed ahead of the flush
        self._events: dict[str, list[Event]] = {}
        self._new_deliveries: set[str] = set()  # those that only the last change knows of
        self._durable: Promise[None] = Promise()
        self.staged_at: float | None = None
        self.urgent = False  # a worker stands idle until the flush
        self.patient = True  # all that is staged is, and all who wait for it

    @property
    def awaited(self) -> bool:
        return bool(self._events or self._durable.waiting)

    def run(self, run_id: str) -> Run | None:
        run: Run | None = self._views.get((Run, (run_id,)))
        if run is None and run_id and (run := self.backend.run(run_id)):
            self._views[Run, (run_id,)] = run
        return run

    def staged_runs(self) -> list[Run]:
        return [self._views[Run, (run_id,)] for run_id in self._events]

    def latest(self, run_id: str) -> Run | None:
        """The run, or the last of its continuations."""
        self.lock(run_id)
        while (run := self.run(run_id)) and run.continued_as:
            self.lock(run_id := run.continued_as)
        return run

    def lock(self, *names: str) -> None:
        """Keep other hosts, if there are any, from these runs or other names until the commit.

        It may have to let go of all earlier locks, so name all that one change needs at once.
        """

    def get(self, kind: type[R], *key: str) -> R | None:
        if kind is Delivery:
            return cast("R | None", self._queue.find(*key))
        if (kind, key) in self._views:
            return cast("R | None", self._views[kind, key])
        return self.backend.get(kind, *key)

    def events(self, run_id: str, first_slot: int, last_slot: int) -> list[Event]:
        staged = self._events.get(run_id, [])
        boundary = staged[0].slot if staged else last_slot + 1
        stored = []
        if first_slot <= min(last_slot, boundary - 1):
            stored = self.backend.events(run_id, first_slot, min(last_slot, boundary - 1))
        return stored + staged[max(0, first_slot - boundary) : max(0, last_slot + 1 - boundary)]

    def event(self, run_id: str, slot: int) -> Event:
        return self.backend.with_payload(run_id, self.events(run_id, slot, slot)[0])

    async def spill(self, run_id: str, event: Event) -> Event:
        """The event as it should be appended: a large payload is stored first, off the loop."""
        payload = event.payload
        if payload is None or len(payload) < LARGE_PAYLOAD_BYTES:
            return event
        stored: Promise[Future[str]] = Promise()
        self._reactor.offload(lambda: self.backend.store_blob(run_id, payload), stored.resolve)
        return evolve(event, payload=None, blob=(await stored).result())

    def draft(self, run_id: str) -> RunTransaction:
        if self.refusal:
            raise Unavailable(str(self.refusal))
        self.lock(run_id)
        return RunTransaction(
            run_id, self.run(run_id), self, self._queue, self._reactor.clock.now()
        )

    def change(self, run_id: str) -> "_Change":
        """`with` gives a draft, and stages it unless the block raises. Do not await inside."""
        return _Change(self, self.draft(run_id))

    def stage(self, *drafts: RunTransaction) -> None:
        """Stage the drafts to be committed together or not at all."""
        commits = [draft.commit for draft in drafts if draft.commit.events or draft.commit.records]
        if not commits:
            return
        if self.staged_at is None:
            self.staged_at = self._reactor.clock.monotonic()
        self.patient = self.patient and drafts[-1].patient
        last = self._changes[-1] if len(self._changes) > self._written else []
        if len(commits) == len(last) == 1 and last[0].run_id == commits[0].run_id:
            self._merge(last[0], commits[0])
        elif len(commits) == 1:
            self._new_deliveries.clear()
            self._changes.append([Commit(commits[0].run_id, commits[0].expected)])
            self._merge(self._changes[-1][0], commits[0])
        else:
            self._changes.append(commits)
        for commit in commits:
            self._views.update(commit.records)
            if commit.run:
                self._views[Run, (commit.run_id,)] = commit.run
                self._events.setdefault(commit.run_id, []).extend(commit.events)
        for commit in commits:
            for observer in self.on_staged:
                observer(commit)

    def _merge(self, into: Commit, commit: Commit) -> None:
        into.run = commit.run or into.run
        into.events += commit.events
        into.records.update(commit.records)
        for (kind, key), record in commit.records.items():
            if kind is Delivery:
                if isinstance(record, Delivery) and record.slot > commit.expected:
                    self._new_deliveries.add(key[0])
                elif record is None and key[0] in self._new_deliveries:
                    del into.records[kind, key]  # storage need never hear of it

    async def durable(self, *, patient: bool = False) -> None:
        """Wait until all that is staged is durable, or raise `Unavailable`."""
        if self._changes:
            self.patient &= patient
            await self._durable

    def flush(self) -> LocalWorldError | None:
        """Commit what is staged. After a failure, all that was derived from it must be dropped."""
        changes, durable = self._changes, self._durable
        try:
            try:
                self._write()
            finally:
                self._start_round()
        except (Unavailable, Conflict) as error:
            self._views.clear()
            self.refusal = error
            durable.reject(Unavailable(str(error)))
            return error
        if len(self._views) > _CACHED_VIEWS:
            self._views.clear()
        durable.resolve(None)
        for change in changes:
            for commit in change:
                for address in commit.records:
                    if address[0] in (
                        Chunk,
                        Checkpoint,
                        QueuedWrite,
                    ):  # they can be large
                        self._views.pop(address, None)
                for observer in self.on_durable:
                    observer(commit)
        return None

    def _write(self) -> None:
        self.backend.commit(self._changes)


class _Change:
    __slots__ = ("_draft", "_ledger")

    def __init__(self, ledger: Ledger, draft: RunTransaction) -> None:
        self._ledger = ledger
        self._draft = draft

    def __enter__(self) -> RunTransaction:
        return self._draft

    def __exit__(
        self, _: type | None, error: BaseException | None, __: TracebackType | None
    ) -> None:
        if error is None:
            draft = self._draft
            if draft.preceded_by:
                self._ledger.stage(draft.preceded_by, draft)
            elif draft.commit.events or draft.commit.records:
                self._ledger.stage(draft)
        elif isinstance(error, TooLarge) and error.args == (HISTORY_FULL,):
            with self._ledger.change(self._draft.run_id) as draft:
                draft.add("run_failed", error={"type_name": "TooLarge", "message": HISTORY_FULL})
            raise Refused(f"run {draft.run_id} has failed: {HISTORY_FULL}") from None
