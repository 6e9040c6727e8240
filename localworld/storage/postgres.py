"""Postgres's dialect and connections. Importing this module imports psycopg."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from localworld.errors import InvalidInput, Unavailable, UsageError
from localworld.storage.dialect import Dialect, Tx
from localworld.store_url import Store, parse_store

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.pq import TransactionStatus
    from psycopg.rows import tuple_row
    from psycopg_pool import ConnectionPool, PoolTimeout
except ImportError as error:
    raise UsageError("Postgres needs psycopg: pip install 'localworld[postgres]'") from error

_WAIT_SECONDS = 10
_MAX_CONNECTIONS = 10
# As text in other formats, floats lose digits and times cannot be read.
_FORMATS = "SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3"
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', true) "
    "WHERE current_setting('synchronous_commit') = 'off'"
)

POSTGRES = Dialect(
    marker="%s",
    percent="%%",
    bytewise='"C"',
    due_type="TIMESTAMPTZ",
    due_value=lambda due: due,
    typed=True,
    # IF NOT EXISTS alone does not survive a race.
    schema_lock="SELECT pg_advisory_xact_lock(hashtext('localworld.storage'), 0)",
    columns=(
        "SELECT attname FROM pg_attribute"
        " WHERE attrelid = to_regclass(quote_ident(%s)) AND attnum > 0 AND NOT attisdropped"
    ),
    index="SELECT 1 FROM pg_index WHERE indexrelid = to_regclass(quote_ident(%s))",
    fold=lambda name: name,
)


class PostgresDatabase:
    """Lends connections from a pool, or has callers take turns on a single one."""

    def __init__(self, db: object) -> None:
        self._only: psycopg.Connection[Any] | None = None
        self._pool: ConnectionPool[Any] | None = None
        self._store: Store | None = None  # if the pool is ours
        self._turn = threading.RLock()
        self._closed = False
        if isinstance(db, psycopg.Connection):
            self._only = db
        elif isinstance(db, ConnectionPool):
            self._pool = db
        elif isinstance(db, str):
            self._store = parse_store(db)
            if not self._store.shared:
                raise InvalidInput(f"{self._store.shown} needs SQLiteStorage, not PostgresStorage")
        else:
            raise InvalidInput(
                "db is a postgresql:// URL, or a psycopg connection or pool, "
                f"not a {type(db).__name__}"
            )

    @contextmanager
    def reading(self) -> Iterator[Tx]:
        # Or the read would leave a transaction open, and no later write would be committed.
        with self._connection() as tx, nullcontext() if tx.autocommit else tx.transaction():
            yield tx

    @contextmanager
    def transaction(self) -> Iterator[Tx]:
        with self._connection() as tx, self.atomic(tx):
            yield tx

    @contextmanager
    def atomic(self, tx: Tx) -> Iterator[None]:
        begins = tx.pgconn.transaction_status == TransactionStatus.IDLE
        with tx.transaction():
            if begins:
                tx.execute(_settings_of_transaction(tx), prepare=False)
            yield
            # In both cases psycopg would leave the block as if it had committed.
            if tx.closed:
                raise Unavailable("the connection was lost, so nothing was committed")
            if tx.info.transaction_status == TransactionStatus.INERROR:
                raise UsageError("a statement in the transaction failed, so nothing was committed")

    def begun_by_hand(self, tx: Tx) -> bool:
        return bool(tx.autocommit and tx.pgconn.transaction_status != TransactionStatus.IDLE)

    def join(self, tx: Tx) -> None:
        if not tx.autocommit and tx.pgconn.transaction_status == TransactionStatus.IDLE:
            tx.execute("SELECT 1")

    def rows(self, tx: Tx, sql: str, values: Sequence[object]) -> list[Any]:
        with tx.cursor(row_factory=tuple_row) as cursor:
            return list(cursor.execute(sql, values).fetchall())

    def script(self, tx: Tx, sql: str) -> None:
        tx.execute(sql)

    def close(self) -> None:
        with self._turn:
            self._closed = True
            if self._store and self._pool:
                self._pool.close()

    @contextmanager
    def _connection(self) -> Iterator[Tx]:
        tx = None
        try:
            with self._borrow() as tx:
                yield tx
        except psycopg.OperationalError as error:
            if self._store and (tx.closed if tx else isinstance(error, PoolTimeout)):
                raise _unavailable(self._store, error) from None
            raise

    def _borrow(self) -> AbstractContextManager[Tx]:
        with self._turn:
            if self._closed:
                raise UsageError("the store is closed")
            if self._store and not self._pool:
                self._pool = _open_pool(self._store)
        return self._pool.connection() if self._pool else self._take_turn()

    @contextmanager
    def _take_turn(self) -> Iterator[Tx]:
        with self._turn:
            yield self._only


def _settings_of_transaction(tx: Tx) -> str:
    """They last no longer, so that they hold through a pooler and leave a caller's session alone.

    Under a stricter isolation, a lost race would be a serialization failure and not a `Conflict`.
    """
    isolation = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; " * (tx.isolation_level is None)
    return isolation + "SET TRANSACTION READ WRITE; " * (tx.read_only is None) + _DURABLE


def required_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """A URL's options for libpq, so that any text can be sent and a standby is passed over."""
    chosen = os.environ.get("PGTARGETSESSIONATTRS") or "primary"
    return {"target_session_attrs": chosen, **given, "client_encoding": "UTF8"}


def is_pooled(connection: psycopg.Connection[Any]) -> bool:
    """A pooler makes up the process ID that it gives a new client."""
    found = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()
    return bool(found[0][0] != connection.info.backend_pid)


def _open_pool(store: Store) -> ConnectionPool[Any]:
    try:
        options = required_options({"connect_timeout": _WAIT_SECONDS} | conninfo_to_dict(store.url))
        # The pool would only time out, and log the cause.
        with psycopg.connect(autocommit=True, **options) as first:
            if is_pooled(first):  # the next transaction may be in a session without the statement
                options["prepare_threshold"] = None
    except psycopg.OperationalError as error:
        raise _unavailable(store, error) from None
    except (psycopg.Error, UnicodeError) as error:
        raise InvalidInput(f"{store.shown} is malformed: {store.scrub(str(error))}") from None

    def check(connection: psycopg.Connection[Any]) -> None:
        try:
            ConnectionPool.check_connection(connection)
        except psycopg.OperationalError:
            pool.check()  # a restart broke them all, and the pool backs off after each it tries
            raise

    def configure(connection: psycopg.Connection[Any]) -> None:
        connection.execute(_FORMATS, prepare=False)

    pool: ConnectionPool[Any] = ConnectionPool(
        kwargs={**options, "autocommit": True},
        min_size=1,
        max_size=_MAX_CONNECTIONS,
        timeout=_WAIT_SECONDS,
        reconnect_timeout=_WAIT_SECONDS,  # its pauses double, and would outlast a long outage
        configure=configure,
        check=check,
        open=True,
    )
    return pool


def _unavailable(store: Store, error: Exception) -> Unavailable:
    return Unavailable(f"cannot reach {store.shown}: {store.scrub(str(error))}")
