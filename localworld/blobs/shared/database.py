"""A process's own connections for blobs, which it keeps only while it is using them.

Nothing is set or prepared beyond a transaction, so any pooler will do.
"""

import os
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from localworld.errors import Unavailable
from localworld.store_url import Store

IDLE_SECONDS = 1.0  # a server has far fewer connections than its hosts may have workers
_FULL_SECONDS = 30.0  # how long to wait for one
_FULL = ("too many c", "connection slots")
_DEFAULTS = {"connect_timeout": 4, "keepalives_idle": 5, "tcp_user_timeout": 10_000}
# Whatever the server, database or role would give. A read after a lock must see the last commit.
_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED {access};
SELECT set_config(name, '0', true) FROM unnest(ARRAY[
    'statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout',
    'transaction_timeout'
]) AS name WHERE current_setting(name, true) <> '0';
SELECT set_config('synchronous_commit', 'on', true)
WHERE current_setting('synchronous_commit') = 'off';
"""


class NoTables(Unavailable):
    """As in a World of the first schema that is only being read."""


class Database:
    """For any thread, and for a forked child. Any failure of the driver's is `Unavailable`."""

    def __init__(self, store: Store, schema: str | None) -> None:
        self.store = store
        self.schema = schema
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._idle: list[tuple[float, Any]] = []  # since when, the oldest first
        self._busy: set[Any] = set()
        self._closing_idle = False

    def run(self, script: str, *, writes: bool = True, **parameters: object) -> list[Any]:
        """One transaction in one round trip, so that no frozen process holds its locks.

        Gives the rows of the last statement.
        """
        import psycopg

        with self._connection() as raw, psycopg.ClientCursor(raw) as cursor:
            script = cursor.mogrify(script, parameters)
            cursor.execute(f"{self._begin(writes)}{script}; COMMIT".encode())
            rows: list[Any] = []
            while cursor.statusmessage != "COMMIT":
                rows = cursor.fetchall() if cursor.description else []
                cursor.nextset()
            return rows

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[Any]:
        """Gives psycopg's connection."""
        with self._connection() as raw:
            raw.execute(self._begin(writes))
            yield raw
            raw.execute("COMMIT")

    def _begin(self, writes: bool) -> str:
        script = _BEGIN.format(access="READ WRITE" if writes else "READ ONLY")
        if self.schema is None:
            return script
        quoted = self.schema.replace('"', '""')
        return f'{script}SET LOCAL search_path = "{quoted}";'

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        import psycopg

        raw = None
        try:
            raw = self._take_idle() or self._connect()
            self._busy.add(raw)
            yield raw
            self._put_back(raw)
            raw = None
        except psycopg.Error as error:
            kind = NoTables if isinstance(error, psycopg.errors.UndefinedTable) else Unavailable
            cause = self.store.scrub(error.diag.message_primary or str(error))
            raise kind(f"cannot use the blobs in {self.store.shown}: {cause}") from None
        finally:
            if raw is not None:
                with self._lock:
                    self._busy.discard(raw)
                raw.close()

    def _connect(self) -> Any:
        import psycopg

        chosen = {"target_session_attrs": os.environ.get("PGTARGETSESSIONATTRS") or "primary"}
        options: Any = _DEFAULTS | chosen | psycopg.conninfo.conninfo_to_dict(self.store.url)
        options |= {"client_encoding": "UTF8", "application_name": "localworld-blobs"}
        deadline, pause = time.monotonic() + _FULL_SECONDS, 0.02
        while True:
            try:
                return psycopg.connect(autocommit=True, prepare_threshold=None, **options)
            except psycopg.OperationalError as error:
                if time.monotonic() > deadline or not any(sign in str(error) for sign in _FULL):
                    raise
            time.sleep(pause := min(2 * pause, 0.5))

    def _take_idle(self) -> Any:
        if self._pid != os.getpid():  # psycopg does not hang up on a parent's connections
            self._start_afresh()
        with self._lock:
            while self._idle:
                raw, poller = self._idle.pop()[1], select.poll()
                poller.register(raw.fileno(), select.POLLIN)
                if not poller.poll(0):  # or else the server has hung up
                    return raw
                raw.close()
        return None

    def _put_back(self, raw: Any) -> None:
        with self._lock:
            self._busy.discard(raw)
            self._idle.append((time.monotonic(), raw))
            was_closing, self._closing_idle = self._closing_idle, True
        if not was_closing:
            threading.Thread(target=self._close_idle, name="localworld-blobs", daemon=True).start()

    def _close_idle(self) -> None:
        while True:
            time.sleep(IDLE_SECONDS / 2)
            with self._lock:
                while self._idle and self._idle[0][0] < time.monotonic() - IDLE_SECONDS:
                    self._idle.pop(0)[1].close()
                if not self._idle:
                    self._closing_idle = False
                    return

    def close(self) -> None:
        """Calls under way fail, even if the server does not answer. Later ones connect anew."""
        if self._pid == os.getpid():
            with self._lock:
                while self._idle:
                    self._idle.pop()[1].close()
                for raw in list(self._busy):
                    with suppress(Exception), socket.socket(fileno=os.dup(raw.fileno())) as ours:
                        ours.shutdown(socket.SHUT_RDWR)
