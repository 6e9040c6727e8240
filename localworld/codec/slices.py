"""Parses large JSON a slice at a time, since orjson holds the GIL for as long as a call takes.

A slice ends after a whole value. The containers that are open there are closed to parse it, and
opened again ahead of the next slice, each with a stand-in for its latest member.
"""

from contextlib import suppress
from typing import Any

import orjson

SLICE_BYTES = 1 << 18
_LONGEST_ESCAPE = len(r"\ud83d\ude00")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_CLOSERS = bytes.maketrans(b"[{", b"]}")


def parse(text: bytes, size: int = SLICE_BYTES) -> Any:
    """As `orjson.loads`, for JSON in which no object has a key twice, such as `encode` writes."""
    root: list[Any] = []
    opened: list[Any] = [root]
    at = 0
    while at < len(text):
        piece, string, end = _next_slice(text, at, size)
        before = b"".join(map(_reopening, opened)) + (b"0" if at else b"0,")
        brackets = _left_open(before + piece)
        _merge(opened, orjson.loads(before + piece + brackets[::-1].translate(_CLOSERS)))
        opened = [root]
        for _ in brackets[1:]:
            opened.append(opened[-1][_latest(opened[-1])])
        if string is not None:
            opened[-1][_latest(opened[-1])] = string
        at = end
    if len(opened) != 1 or len(root) != 1:
        raise ValueError("it is not one JSON value")
    return root[0]


def _next_slice(text: bytes, at: int, size: int) -> tuple[bytes, str | None, int]:
    """The slice's JSON, any long string that its last value stands for, and the slice's end."""
    while at + size < len(text):
        window = text[at : at + size]
        parts = _without_escapes(window).split(b'"')  # those at odd positions are in strings
        start = size + 1
        for position in reversed(range(len(parts))):
            start -= len(parts[position]) + 1
            if position % 2 == 0 and (comma := parts[position].rfind(b",")) >= 0 < start + comma:
                return window[: start + comma], None, at + start + comma
        if len(parts) % 2 == 0:
            start = size - len(parts[-1])
            string, end = _long_string(text, at + start, size)
            if not text[end : end + size].lstrip().startswith(b":"):  # a key is not a value
                return window[:start] + b'"', string, end
        size *= 2
    return text[at:], None, len(text)


def _long_string(text: bytes, at: int, size: int) -> tuple[str, int]:
    pieces = []
    size = max(size, 2 * _LONGEST_ESCAPE)
    while (length := _without_escapes(window := text[at : at + size]).find(b'"')) < 0:
        piece, length = _whole_characters(window)
        pieces.append(piece)
        at += length
    pieces.append(orjson.loads(b'"%b"' % window[:length]))
    return "".join(pieces), at + length + 1


def _whole_characters(window: bytes) -> tuple[str, int]:
    for length in range(len(window), max(0, len(window) - _LONGEST_ESCAPE), -1):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(b'"%b"' % window[:length]), length
    raise ValueError("a string is malformed")


def _without_escapes(json: bytes) -> bytes:
    """Blank out escapes, keeping the length, so that each quote left begins or ends a string."""
    return json.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in json else json


def _left_open(json: bytes) -> bytes:
    outside = b"".join(_without_escapes(json).split(b'"')[::2])
    brackets = outside.translate(None, _NOT_BRACKETS)
    while (fewer := brackets.replace(b"[]", b"").replace(b"{}", b"")) != brackets:
        brackets = fewer
    return brackets


def _latest(container: Any) -> Any:
    return -1 if type(container) is list else next(reversed(container))


def _reopening(container: Any) -> bytes:
    return b"[" if type(container) is list else b"{%b:" % orjson.dumps(_latest(container))


def _merge(opened: list[Any], parsed: Any) -> None:
    for container in opened:
        if type(container) is list:
            container.extend(parsed[1:])
            parsed = parsed[0]
        else:
            inner = parsed.pop(_latest(container))
            container.update(parsed)
            parsed = inner
