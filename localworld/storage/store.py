"""The state store, the same on both engines."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from typing import Any, Final, Self

import orjson

from localworld.codec import decode, encode
from localworld.errors import Conflict, CorruptRecord, InvalidInput, NotFound, UsageError
from localworld.storage.dialect import Database, Dialect, Tx
from localworld.storage.fields import parse_field, storable
from localworld.storage.migration import migrate
from localworld.storage.table import Table

_MAX_ID_BYTES = 2000  # an entry of a Postgres index holds about 2,700
_MAX_NUMBER = 2**63 - 1


class StateNotFound(NotFound):
    """No state is saved under the ID."""


class Unsupported(UsageError):
    """The call needs a column that this store has disabled."""


class _Keep(enum.Enum):
    KEEP = "KEEP"


KEEP: Final = _Keep.KEEP


class Storage(ABC):
    """A table with a row per workflow. Threads may share a store.

    `tx` is a connection of the driver, in a transaction that the caller ends.
    """

    def __init__(
        self,
        db: object,
        table: str = "workflow_states",
        id_column: str = "id",
        state_column: str = "state",
        context_column: str | None = "context",
        version_column: str = "version",
        due_column: str | None = "due_at",
        custom_fields: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(custom_fields, Mapping | None):
            raise InvalidInput("custom_fields is a dict, such as {'title': 'title TEXT'}")
        self._dialect, connect = self._engine()
        typed = self._dialect.typed
        fields = [parse_field(*field, typed=typed) for field in (custom_fields or {}).items()]
        columns = (id_column, state_column, context_column, version_column, due_column)
        self._table = Table(self._dialect, table, *columns, fields)
        self._database = connect(db)
        self._callers = db  # the caller's own connection; None while `transaction` has it

    @staticmethod
    @abstractmethod
    def _engine() -> tuple[Dialect, Callable[[object], Database]]: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections that the store opened. The caller's stay open."""
        self._database.close()

    @contextmanager
    def transaction(self) -> Iterator[Tx]:
        """Commit at the end of the block, or roll back on any exception."""
        with self._database.transaction() as tx:
            callers, self._callers = self._callers, None if tx is self._callers else self._callers
            try:
                yield tx
            finally:
                self._callers = callers

    def generate_schema(self) -> str:
        """The CREATE TABLE statement."""
        return self._table.create

    def ensure_schema(self, tx: Tx = None) -> None:
        """Create the table, or add the columns and index that it lacks. Processes may race."""
        with self._writing(tx, several=True) as tx:
            migrate(self._database, self._dialect, self._table, tx)

    def save_state(
        self, id: str, marking: Iterable[str], context: Mapping[str, Any], tx: Tx = None
    ) -> None:
        """The last write wins. It advances the version and leaves the due time."""
        values = [*self._values(marking, context), _id(id)]
        with self._writing(tx) as tx:
            tx.execute(self._table.upsert, values)

    def save_versioned_state(
        self,
        id: str,
        marking: Iterable[str],
        context: Mapping[str, Any],
        expected_version: int,
        due: datetime | _Keep | None = KEEP,
        effects: Iterable[Callable[[Tx], object]] = (),
        tx: Tx = None,
    ) -> int:
        """The new version, or `Conflict`. Expecting 0 creates the row; `due=None` clears.

        Each effect is called with the transaction, in order, after the write.
        """
        values = self._values(marking, context)
        timed = False
        # Without the column there is no due time to clear.
        if due is not KEEP and (due is not None or self._table.due):
            timed = True
            values.append(None if due is None else self._time("due", due))
        values.append(_id(id))
        if _number("expected_version", expected_version):
            statement = self._table.update[timed]
            values.append(expected_version)
        else:
            statement = self._table.insert[timed]
        effects = tuple(effects)
        with self._writing(tx, several=bool(effects)) as tx:
            if tx.execute(statement, values).rowcount == 0:
                raise Conflict(
                    f"the state {id!r} is not at version {expected_version}"
                    if expected_version
                    else f"the state {id!r} exists already"
                )
            for effect in effects:
                effect(tx)
        return expected_version + 1

    def load_state(self, id: str, tx: Tx = None) -> tuple[frozenset[str], dict[str, Any]]:
        """The marking and the context, or `StateNotFound`."""
        return self.load_versioned_state(id, tx)[:2]

    def load_versioned_state(
        self, id: str, tx: Tx = None
    ) -> tuple[frozenset[str], dict[str, Any], int]:
        """The marking, the context and the version, from one query."""
        rows = self._rows(tx, self._table.load, _id(id))
        if not rows:
            raise StateNotFound(f"no state is saved under {id!r}")
        state, text, version, *columns = rows[0]
        context = decode(text.encode()) if text else {}
        if not isinstance(context, dict):
            raise CorruptRecord(f"the context of the state {id!r} is not a JSON object")
        for field, stored in zip(self._table.fields, columns, strict=True):
            field.load(stored, context)
        return _marking(id, state), context, version

    def delete_state(self, id: str, tx: Tx = None) -> None:
        """A missing ID is fine."""
        with self._writing(tx) as tx:
            tx.execute(self._table.delete, [_id(id)])

    def list_ids(self, limit: int = 0, offset: int = 0, tx: Tx = None) -> list[str]:
        """In the order of their UTF-8 bytes. A limit of 0 is no limit."""
        page = _number("limit", limit) or _MAX_NUMBER, _number("offset", offset)
        return [id for (id,) in self._rows(tx, self._table.list_ids, *page)]

    def list_due(self, before: datetime, limit: int = 0, tx: Tx = None) -> list[str]:
        """The IDs that are due at or before the time, by time and then ID."""
        bounds = self._time("before", before), _number("limit", limit) or _MAX_NUMBER
        return [id for (id,) in self._rows(tx, self._table.list_due, *bounds)]

    def _writing(self, tx: Tx, *, several: bool = False) -> AbstractContextManager[Tx]:
        if tx is None:
            return self.transaction()
        # Whoever gave us the connection and began the transaction also rolls it back: a savepoint
        # would cost two round trips a save.
        if not several or (tx is self._callers and self._database.begun_by_hand(tx)):
            return nullcontext(tx)
        return self._atomic(tx)

    @contextmanager
    def _atomic(self, tx: Tx) -> Iterator[Tx]:
        self._database.join(tx)  # or we would commit what is the caller's to commit
        with self._database.atomic(tx):
            yield tx

    def _rows(self, tx: Tx, sql: str, *values: object) -> list[Any]:
        with self._database.reading() if tx is None else nullcontext(tx) as tx:
            return self._database.rows(tx, sql, values)

    def _values(self, marking: Iterable[str], context: Mapping[str, Any]) -> list[object]:
        if isinstance(marking, str | bytes) or not isinstance(marking, Iterable):
            raise InvalidInput(f"a marking is a set of place names, not a {type(marking).__name__}")
        places = list(marking)
        for place in places:
            if not isinstance(place, str) or not storable(place):
                raise InvalidInput(f"a place's name is text without NUL, not {place!r}")
        if not isinstance(context, Mapping):
            raise InvalidInput(f"a context is a dict, not a {type(context).__name__}")
        values: list[object] = [orjson.dumps(sorted(set(places))).decode()]
        if self._table.context:
            values.append(encode(dict(context), "the context").decode())
        for field in self._table.fields:
            values.append(field.to_column(context.get(field.key), alone=not self._table.context))
        return values

    def _time(self, name: str, time: object) -> object:
        if not self._table.due:
            raise Unsupported("this store keeps no due times: its due_column is disabled")
        if not isinstance(time, datetime) or time.utcoffset() is None:
            raise InvalidInput(f"{name} is a datetime with a time zone, not {time!r}")
        return self._dialect.due_value(time)


def _id(id: object) -> str:
    if not isinstance(id, str) or not storable(id) or len(id.encode()) > _MAX_ID_BYTES:
        raise InvalidInput(f"an ID is up to {_MAX_ID_BYTES} bytes of text without NUL: {id!r:.80}")
    return id


def _number(name: str, number: object) -> int:
    if type(number) is not int or not 0 <= number <= _MAX_NUMBER:
        raise InvalidInput(f"{name} is a 64-bit integer, 0 or more, not {number!r}")
    return number


def _marking(id: str, state: str | None) -> frozenset[str]:
    try:
        places = orjson.loads(state or "")
    except orjson.JSONDecodeError:
        places = None
    if not isinstance(places, list) or not all(isinstance(place, str) for place in places):
        raise CorruptRecord(f"the marking of the state {id!r} is not a JSON array of names")
    return frozenset(places)
