"""What must hold on the SQLite versions that Python is found with."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

import localworld as lw
from localworld.model.events import Event
from localworld.model.records import Checkpoint
from tests.backends.story import Author

PAYLOAD = b'"%s"' % (b"x" * 300_000)


@pytest.fixture
def kind():
    return "sqlite"


@pytest.fixture
def statements(monkeypatch):
    """Each statement, and whether another connection was writing at its start."""
    seen, writers = [], set()

    class Watched(sqlite3.Connection):
        def execute(self, sql, *values):
            writes = self.in_transaction or sql.startswith(("BEGIN", "INSERT"))
            if writes:
                writers.add(self)
            seen.append((sql, writes and len(writers) > 1))
            try:
                return super().execute(sql, *values)
            finally:
                if not self.in_transaction:  # and its WAL is written out
                    writers.discard(self)

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k, factory=Watched))
    return seen


def test_no_two_connections_write_or_write_out_at_once(statements, backend):
    by = Author()
    with ThreadPoolExecutor(2) as threads:
        names = [threads.submit(backend.store_large_payload, "a", PAYLOAD) for _ in range(30)]
        while not all(name.done() for name in names):
            backend.commit([[by.create(f"run{len(by.runs)}", len(by.runs) + 1)]])
    assert [sql for sql, overlapped in statements if overlapped] == []
    assert {backend.large_payload("a", name.result()) for name in names} == {PAYLOAD}


def test_pruning_needs_no_returning(statements, backend):
    by = Author()
    saved = [Checkpoint("a", "s", b"1")]
    backend.commit([[by.create("a")], [by.commit("a", Event("run_completed"), put=saved)]])
    backend.remove([backend.run("a")])
    assert backend.erase()
    assert backend.get(Checkpoint, "a", "s") is None
    assert [sql for sql, _ in statements if "RETURNING" in sql] == []


def test_a_library_that_is_too_old_is_refused(open_backend, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(lw.UsageError, match=r"needs 3\.24 or later"):
        open_backend()
