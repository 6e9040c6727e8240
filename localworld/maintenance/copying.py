"""Stores the items of a walk in another backend."""

from collections.abc import Iterable

from localworld.backends.interface import Backend, Commit
from localworld.maintenance.contents import StoredItem
from localworld.model.events import Event
from localworld.model.records import Run, evolve

BATCH_ITEMS = 500
BATCH_BYTES = 4 * 1024 * 1024


def copy(items: Iterable[StoredItem], target: Backend) -> None:
    """In batches that each cost one sync. Until the last, the target is not a consistent World."""
    batch: dict[str, Commit] = {}
    count = size = 0
    run: Run | None = None
    for run_id, stored in items:
        if isinstance(stored, Run):
            run = stored  # it is written with its events
            continue
        size += len(getattr(stored, "payload", None) or b"")
        count += 1
        if run_id not in batch:
            expected = stored.slot - 1 if isinstance(stored, Event) else _count(target, run, run_id)
            batch[run_id] = Commit(run_id, expected)
        commit = batch[run_id]
        if isinstance(stored, Event):
            assert run
            commit.run = evolve(run, event_count=stored.slot)
            if stored.blob:  # each backend names its own
                blob = target.store_large_payload(run_id, stored.payload or b"")
                stored = evolve(stored, payload=None, blob=blob)
            commit.events.append(stored)
        else:
            commit.records[type(stored), stored.key] = stored
        if count >= BATCH_ITEMS or size >= BATCH_BYTES:
            target.commit([[commit] for commit in batch.values()])
            batch, count, size = {}, 0, 0
    target.commit([[commit] for commit in batch.values()])


def _count(target: Backend, latest: Run | None, run_id: str) -> int:
    """The event count of a run whose events have all been committed."""
    run = latest if latest and latest.id == run_id else run_id and target.run(run_id)
    return run.event_count if run else 0
