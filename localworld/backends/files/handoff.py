"""hook-handoff.json: a change that has no single commit point, written whole before its parts."""

import orjson

from localworld.backends import checksums
from localworld.backends.files.records.layout import HANDOFF, ROOT, Write, is_ours
from localworld.backends.files.records.overlay import Overlay
from localworld.errors import CorruptRecord

DONE: Write = (ROOT, HANDOFF, None)


def decision(writes: list[Write]) -> Write:
    rows = [
        (folder, name, None if data is None else data.decode()) for folder, name, data in writes
    ]
    return ROOT, HANDOFF, checksums.sealed(orjson.dumps({"writes": rows}))


def unfinished(overlay: Overlay) -> list[Write]:
    """The writes that finish the change in hook-handoff.json, if a crash left that file behind."""
    data = overlay.read(ROOT, HANDOFF)
    if data is None:
        return []
    try:
        return [*_parse(data), DONE]
    except ValueError as error:
        raise CorruptRecord(f"{overlay.shown(ROOT, HANDOFF)} is malformed: {error}") from None


def _parse(data: bytes) -> list[Write]:
    match orjson.loads(data):
        case {"writes": list(rows), **others}:
            if unknown := others.keys() - {checksums.FIELD}:
                raise ValueError(f"unknown field {unknown.pop()!r}")
            if others and not checksums.is_untouched(data):
                raise ValueError(f"it {checksums.MISMATCH}")
            return [_write(row) for row in rows]
    raise ValueError("missing field 'writes'")


def _write(row: object) -> Write:
    match row:
        case [str(folder), str(name), str() | None as text] if is_ours(folder, name):
            return folder, name, None if text is None else text.encode()
    raise ValueError("one of its writes is not of a record")
