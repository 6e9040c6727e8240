"""Many prepared statements in one round trip, on libpq's pipeline mode.

psycopg's cursors cost several times what the server spends on these small statements.
"""

import itertools
import re
import select
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGresult

Call = tuple[str, Sequence[Any]]
"""A statement and its parameters. Each is a `?`, and a list has its cast, as in `?::text[]`."""

_MOST_PREPARED = 256
_PARAMETER = re.compile(r"\?(?=::(\w+)\[\])?")
_ELEMENTS: dict[str, tuple[int, Callable[[Any], bytes]]] = {
    "text": (25, str.encode),
    "bytea": (17, bytes),
    "int8": (20, struct.Struct("!q").pack),
    "float8": (701, struct.Struct("!d").pack),
}
_array_head = struct.Struct("!5i").pack
_length = struct.Struct("!i").pack
_NULL = _length(-1)
_TEXT, _BINARY = int(Format.TEXT), int(Format.BINARY)
_FAILED = int(ExecStatus.FATAL_ERROR)


@lru_cache(maxsize=2 * _MOST_PREPARED)
def _parsed(sql: str) -> tuple[bytes, list[str]]:
    """The text for the server, and for each parameter its element type if it is a list."""
    numbers = itertools.count(1)
    return _PARAMETER.sub(lambda _: f"${next(numbers)}", sql).encode(), _PARAMETER.findall(sql)


def _array(element: str, items: Sequence[Any]) -> bytes:
    oid, pack = _ELEMENTS[element]
    parts = [_array_head(1, 1, oid, len(items), 1)]
    for item in items:
        if item is None:
            parts.append(_NULL)
        else:
            data = pack(item)
            parts += (_length(len(data)), data)
    return b"".join(parts)


class Pipeline:
    """After any exception the connection is in an unknown state, and must be closed."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._link = connection.pgconn
        self._loader = Transformer(connection)
        self._names: dict[str, bytes] = {}
        self._poller = select.poll()
        self._poller.register(self._link.socket, select.POLLIN)

    @property
    def has_input(self) -> bool:
        return bool(self._poller.poll(0))

    def run(self, calls: Sequence[Call]) -> list[list[Any]]:
        """The rows of each statement. None runs after one that fails."""
        link = self._link
        link.enter_pipeline_mode()
        wanted: list[bool] = []  # for each result to come, whether it is a statement's
        for sql, parameters in calls:
            wanted += (False, True) if self._send(sql, parameters) else (True,)
        link.pipeline_sync()
        if link.flush():
            self._poller.modify(link.socket, select.POLLIN | select.POLLOUT)
            while link.flush():
                self._receive()
            self._poller.modify(link.socket, select.POLLIN)
        found: list[list[Any]] = []
        for is_wanted in wanted:
            result = self._next_result()
            if result.nfields and is_wanted:
                self._loader.set_pgresult(result)
                found.append(self._loader.load_rows(0, result.ntuples, tuple))
            elif is_wanted:
                found.append([])
            link.get_result()  # the None that ends a statement's results
        self._next_result()  # the sync's, which follows the commit of an implicit transaction
        link.exit_pipeline_mode()
        return found

    def _next_result(self) -> PGresult:
        while self._link.is_busy():
            self._receive()
        if (result := self._link.get_result()) is None:
            raise psycopg.OperationalError("the connection is lost")
        if result.status == _FAILED:
            raise _error_in(result)
        return result

    def _receive(self) -> None:
        self._poller.poll()
        self._link.consume_input()

    def _send(self, sql: str, parameters: Sequence[Any]) -> bool:
        """Queue the statement, and return whether it had to be prepared first."""
        text, elements = _parsed(sql)
        name = self._names.get(sql, b"")  # the unnamed statement lasts until the next one
        if is_new := not name:
            if len(self._names) < _MOST_PREPARED:
                name = self._names[sql] = b"localworld%d" % len(self._names)
            self._link.send_prepare(name, text)
        values: list[bytes | None] = []
        formats = []
        for value, element in zip(parameters, elements, strict=True):
            format = _BINARY
            if element:
                value = _array(element, value)
            elif isinstance(value, str):
                value = value.encode()
            elif value is not None and not isinstance(value, bytes):
                value, format = str(value).encode(), _TEXT
            values.append(value)
            formats.append(format)
        self._link.send_query_prepared(name, values, formats, _BINARY)
        return is_new


def _error_in(result: PGresult) -> psycopg.Error:
    state = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
    message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    try:
        kind = psycopg.errors.lookup(state)
    except KeyError:
        kind = psycopg.OperationalError
    return kind(message.decode(errors="replace").strip())
