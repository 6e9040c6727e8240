"""Values that hold no other values and have no JSON form of their own."""

import binascii
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PosixPath, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from localworld.codec.tags import TAG, Node, ValueFault, part, type_name

Moment = TypeVar("Moment", datetime, time)

DECIMAL_BITS = 14_000  # Python refuses to print or parse more than 4,300 decimal digits
_SURROGATE = re.compile("([\ud800-\udfff])")
_PATHS: dict[str, type[PurePath]] = {
    "path": PosixPath,
    "posix_path": PurePosixPath,
    "windows_path": PureWindowsPath,
}


def is_unicode(text: str) -> bool:
    """Whether JSON can hold the text, which it cannot with a lone surrogate."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def write_base64(data: bytes | memoryview) -> str:
    return binascii.b2a_base64(data, newline=False).decode("ascii")


def read_base64(node: Node) -> bytes:
    return binascii.a2b_base64(part(node, "value", str), strict_mode=True)


def _write_text(text: str) -> str | list[str | int]:
    if is_unicode(text):
        return text
    pieces = _SURROGATE.split(text)
    return [ord(piece) if index % 2 else piece for index, piece in enumerate(pieces) if piece]


def read_text(node: Node) -> str:
    if type(text := node.get("value")) is str:
        return text
    return "".join(chr(p) if type(p) is int else p for p in part(node, "value", list))


def _write_moment(moment: datetime | time) -> Node:
    node: Node = {TAG: type(moment).__name__, "value": moment.isoformat()}
    zone = moment.tzinfo
    if isinstance(zone, ZoneInfo) and zone.key:
        node["zone"] = zone.key
    elif zone is not None:
        offset = zone.utcoffset(None)
        if offset is None:
            kind = type_name(type(zone))
            raise ValueFault(f"a time zone of type {kind} cannot be stored; use ZoneInfo(name)")
        if type(zone) is timezone and zone.tzname(None) != timezone(offset).tzname(None):
            node["offset_name"] = zone.tzname(None)
    if moment.fold:
        node["fold"] = 1
    return node


def _read_moment(kind: type[Moment], node: Node) -> Moment:
    moment = kind.fromisoformat(part(node, "value", str))
    if "zone" in node:
        moment = moment.replace(tzinfo=ZoneInfo(part(node, "zone", str)))
    elif "offset_name" in node and (offset := moment.utcoffset()) is not None:
        moment = moment.replace(tzinfo=timezone(offset, part(node, "offset_name", str)))
    return moment.replace(fold=node["fold"]) if "fold" in node else moment


def _write_timedelta(span: timedelta) -> Node:
    parts = {"days": span.days, "seconds": span.seconds, "microseconds": span.microseconds}
    return {TAG: "timedelta", **parts}


def _read_timedelta(node: Node) -> timedelta:
    return timedelta(*(part(node, key, int) for key in ("days", "seconds", "microseconds")))


def _writer(tag: str, write: Callable[[Any], Any]) -> Callable[[Any], Node]:
    return lambda value: {TAG: tag, "value": write(value)}


def _reader(parse: Callable[[str], Any]) -> Callable[[Node], Any]:
    return lambda node: parse(read_text(node))


# An int, a float or a str comes here only if JSON cannot hold it.
WRITERS: dict[type, Callable[[Any], Node]] = {
    int: _writer("int", lambda n: str(n) if n.bit_length() <= DECIMAL_BITS else hex(n)),
    float: _writer("float", lambda n: "NaN" if n != n else "Infinity" if n > 0 else "-Infinity"),
    str: _writer("str", _write_text),
    bytes: _writer("bytes", write_base64),
    complex: _writer("complex", repr),
    Decimal: _writer("decimal", str),
    UUID: _writer("uuid", str),
    date: _writer("date", date.isoformat),
    datetime: _write_moment,
    time: _write_moment,
    timedelta: _write_timedelta,
    **{kind: _writer(tag, lambda path: _write_text(str(path))) for tag, kind in _PATHS.items()},
}

READERS: dict[str, Callable[[Node], Any]] = {
    "int": _reader(lambda text: int(text, 0)),
    "float": _reader(float),
    "str": read_text,
    "bytes": read_base64,
    "complex": _reader(complex),
    "decimal": _reader(Decimal),
    "uuid": _reader(UUID),
    "date": _reader(date.fromisoformat),
    "datetime": lambda node: _read_moment(datetime, node),
    "time": lambda node: _read_moment(time, node),
    "timedelta": _read_timedelta,
    **{tag: _reader(kind) for tag, kind in _PATHS.items()},
}
