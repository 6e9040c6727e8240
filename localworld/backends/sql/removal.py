"""The statements that remove runs. The caller has a transaction, and the runs' locks."""

from collections.abc import Sequence

from localworld.backends import serialization
from localworld.backends.interface import LAST_NUMBER, Commit, last_number_note
from localworld.backends.sql.batch import Batch
from localworld.backends.sql.connection import SqlConnection
from localworld.model.events import Event
from localworld.model.records import Note, RecordChanges, Removal, Run, evolve

ROWS_PER_BATCH = 2000
_ROWS_PER_BLOB = 100  # deleting a blob costs about as much as deleting this many rows

_RECORDS = "SELECT kind, key FROM localworld_records WHERE run_id = ? AND kind <> 'Removal' LIMIT ?"
# Counted first, since SQLite has no RETURNING before 3.35.
_COUNT_RECORDS = f"SELECT count(*) FROM ({_RECORDS}) AS batch"
_ERASE_RECORDS = f"DELETE FROM localworld_records WHERE (kind, key) IN ({_RECORDS})"
_ERASE_BLOB = "DELETE FROM localworld_payloads WHERE run_id = ? AND name = ?"


def hide(db: SqlConnection, runs: Sequence[Run], last_number: Note | None) -> None:
    records: RecordChanges = {}
    for run in runs:
        blobs = db.rows("SELECT name FROM localworld_payloads WHERE run_id = ?", run.id)
        removal = Removal(run.id, run.event_count, tuple(name for (name,) in blobs))
        records[Removal, removal.key] = removal
        db.rows("DELETE FROM localworld_runs WHERE id = ?", run.id)
        db.rows("DELETE FROM localworld_records WHERE run_id = ? AND kind = 'Token'", run.id)
    records[Note, (LAST_NUMBER,)] = last_number_note(last_number, runs)
    _store(db, records)


def replace_event(db: SqlConnection, run_id: str, event: Event) -> None:
    db.rows("DELETE FROM localworld_events WHERE run_id = ? AND slot = ?", run_id, event.slot)
    body = serialization.dump(event)
    db.rows("INSERT INTO localworld_events VALUES (?, ?, ?)", run_id, event.slot, body)


def erase(db: SqlConnection, removals: Sequence[Removal]) -> None:
    """Delete one batch of what the removed runs have left."""
    progress: RecordChanges = {}
    room = ROWS_PER_BATCH
    for removal in removals:
        run_id, left = removal.run_id, max(0, removal.events - room)
        query = "DELETE FROM localworld_events WHERE run_id = ? AND slot BETWEEN ? AND ?"
        db.rows(query, run_id, left + 1, removal.events)
        room -= removal.events - left
        if count := db.rows(_COUNT_RECORDS, run_id, room)[0][0]:
            db.rows(_ERASE_RECORDS, run_id, count)
            room -= count
        blobs = list(removal.blobs)
        while blobs and room > 0:
            db.rows(_ERASE_BLOB, run_id, blobs.pop())
            room -= _ROWS_PER_BLOB
        rest = evolve(removal, events=left, blobs=tuple(blobs))
        progress[Removal, removal.key] = None if room > 0 else rest
        if room <= 0:
            break
    _store(db, progress)


def _store(db: SqlConnection, records: RecordChanges) -> None:
    db.many(Batch([[Commit("", 0, records=records)]]).statements(0, lambda _: None))
