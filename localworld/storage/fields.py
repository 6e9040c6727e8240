"""Custom fields: context values that have a column of their own, and keep their type."""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import orjson

from localworld.codec import decode, encode
from localworld.errors import InvalidInput, UnsupportedValue

_DEFINITION = re.compile(r'\s*(?:"((?:[^"]|"")+)"|([^\s"]+))(.*)', re.DOTALL)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_AWARE = re.compile(r"TIMESTAMPTZ|TIMESTAMP\S*\s+WITH\s", re.IGNORECASE)
_SINGLE = re.compile(r"(REAL|FLOAT4)\b", re.IGNORECASE)  # on Postgres, it has 32 bits

# What a column holds, by the start of its declared type. `object` stands for JSON.
_HOLDS: dict[str, type | None] = {
    r"\w+[\w (),]*\[": None,  # an array
    r"BOOL(EAN)?\b": bool,
    r"(TINY|SMALL|MEDIUM|BIG)?INT(EGER|\d)?\b": int,
    r"(REAL|DOUBLE|FLOAT\d?)\b": float,
    r"(NUMERIC|DECIMAL)\b": Decimal,
    r"(TEXT|CLOB|N?(VAR)?CHAR(ACTER)?)\b": str,
    r"(BLOB|BYTEA)\b": bytes,
    r"(TIMESTAMP(TZ)?|DATETIME)\b": datetime,
    r"DATE\b": date,
    r"UUID\b": UUID,
    r"JSONB?\b": object,
}
_READERS: dict[type | None, Callable[[Any], object]] = {
    bool: lambda stored: {0: False, 1: True}.get(stored, stored),
    Decimal: lambda stored: Decimal(str(stored)),
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    UUID: lambda stored: UUID(str(stored)),
}


def storable(text: str) -> bool:
    """Whether both engines take it as text."""
    return not _UNSTORABLE.search(text)


@dataclass(frozen=True)
class Field:
    key: str
    column: str
    declaration: str  # the SQL after the column's name
    holds: type | None  # None leaves its values to the driver
    typed: bool  # as in Dialect

    def to_column(self, value: Any, *, alone: bool = False) -> Any:
        """With `alone`, no context column will remember the value's type."""
        if value is None or self.holds is None:
            return value
        if self.holds is object:
            payload = encode(value, f"the field {self.key!r}")
            # SQLite would turn the text 1.0 into an integer.
            return payload if type(value) is float and not self.typed else payload.decode()
        stored = self._convert(value)
        if stored is None:
            raise self._refusal(value, "does not fit")
        if alone and not (type(value) is self.holds and self._survives(value, stored)):
            raise self._refusal(value, "would come back changed from")
        return stored

    def load(self, stored: Any, context: dict[str, Any]) -> None:
        """Let the column win, unless it is NULL or only repeats the context's value."""
        if stored is None:
            return
        with suppress(InvalidInput):  # saved before the column was there
            if self.key in context and self._agrees(self.to_column(context[self.key]), stored):
                return
        context[self.key] = self._read(stored)

    @property
    def _is_single(self) -> bool:
        return self.typed and self.holds is float and bool(_SINGLE.match(self.declaration))

    def _convert(self, value: Any) -> Any:
        holds, kind = self.holds, type(value)
        if holds is str:
            plain = kind is str and storable(value)
            return value if plain else encode(value, f"the field {self.key!r}").decode()
        if holds is int and isinstance(value, int):
            return int(value) if -(2**63) <= value < 2**63 else None
        if holds is float and isinstance(value, int | float):
            with suppress(OverflowError):
                return float(value)
        if holds is Decimal and kind in (int, float, Decimal):
            return str(Decimal(str(value) if kind is float else value))
        if holds in (bool, bytes) and kind is holds:
            return value
        if holds is datetime and kind is datetime and self.typed:
            aware = value.utcoffset() is not None
            return str(value) if aware == bool(_AWARE.match(self.declaration)) else None
        if holds in (datetime, date, UUID) and kind in (holds, str):
            return str(value) if storable(str(value)) else None
        return None

    def _survives(self, value: Any, stored: Any) -> bool:
        if self._is_single:
            return value != value or bool(_as_single(value) == value)
        if self.holds is float:
            return self.typed or value == value  # SQLite stores NaN as NULL
        if self.holds is Decimal:
            return self.typed or Decimal(str(float(value))) == value
        return self.holds is not str or stored == value

    def _agrees(self, ours: Any, stored: Any) -> bool:
        if ours is None:
            return False
        if self.holds is object:
            return _json(ours) == _json(stored)
        if self._is_single:
            return _as_single(ours) == _as_single(stored)
        if self.holds is Decimal and type(stored) in (int, float):
            # SQLite keeps 15 digits of a number that is no 64-bit integer.
            rounded = type(stored) is float or "." in ours
            return f"{float(ours):.15g}" == f"{stored:.15g}" if rounded else Decimal(ours) == stored
        return bool(self._read(ours) == self._read(stored))

    def _read(self, stored: Any) -> Any:
        if self.holds is object:
            return decode(stored.encode() if isinstance(stored, str) else stored)
        if type(stored) is not self.holds and self.holds in _READERS:
            with suppress(ValueError, TypeError, ArithmeticError):  # SQLite holds anything anywhere
                return _READERS[self.holds](stored)
        return stored

    def _refusal(self, value: object, problem: str) -> UnsupportedValue:
        return UnsupportedValue(
            f"the field {self.key!r}: this {type(value).__name__} {problem} a column declared "
            f"{self.declaration}; a JSON column takes any value"
        )


def _as_single(value: float) -> float:
    """As Postgres gives a REAL back: the shortest decimal that has the same 32 bits."""
    with suppress(OverflowError):  # the server refuses it
        bits = struct.pack("<f", value)
        for digits in range(1, 10):
            short = float(f"{struct.unpack('<f', bits)[0]:.{digits}g}")
            with suppress(OverflowError):
                if struct.pack("<f", short) == bits:
                    return short
    return value


def _json(text: str | bytes) -> object:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text


def parse_field(key: str, definition: str, *, typed: bool) -> Field:
    found = _DEFINITION.match(definition) if isinstance(definition, str) else None
    if not isinstance(key, str) or not found:
        raise InvalidInput(
            "custom_fields maps a key to a column's definition, as in {'title': 'title TEXT'}, "
            f"not {key!r} to {definition!r}"
        )
    column, rest = found[2] or found[1].replace('""', '"'), found[3]
    if key and found[2] and definition.startswith(f"{key} "):  # a name with a space needs no quotes
        column, rest = key, definition.removeprefix(key)
    rest = rest.strip()
    kinds = (kind for start, kind in _HOLDS.items() if re.match(start, rest, re.IGNORECASE))
    return Field(key, column, rest, next(kinds, None), typed)
