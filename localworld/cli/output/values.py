"""Stored values as plain JSON. A note tells whenever a summary stands for one."""

import shlex
from functools import cache
from typing import Any

from localworld.blobs.store import BlobStore
from localworld.cli.output.terminal import note, print_json
from localworld.codec import to_plain
from localworld.errors import CorruptRecord

_SUMMARY = "A summary stands for what is too large or is not JSON."
_note_once = cache(note)


def print_result(payload: bytes, store: BlobStore | None, run_id: str) -> None:
    summaries: list[None] = []
    print_json(to_plain(payload, store, lambda: summaries.append(None)))
    if summaries:
        command = f"localworld result {shlex.quote(run_id)} --output PATH"
        note(f"{_SUMMARY} To save the result itself: {command}")


def plain(payload: bytes | None, store: BlobStore | None) -> Any:
    advice = "`localworld result --output` saves a result, and the UI downloads any value."
    if payload is None:
        return None
    return to_plain(payload, store, lambda: _note_once(f"{_SUMMARY} {advice}"))


def plain_or_summary(payload: bytes | None, store: BlobStore | None) -> Any:
    """A run whose blob is damaged can still be looked at."""
    try:
        return plain(payload, store)
    except CorruptRecord as error:
        _note_once(f"A summary stands for a value, since {error}.")
        return None if payload is None else to_plain(payload)
