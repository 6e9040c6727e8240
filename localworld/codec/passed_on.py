"""Knows an object that a workflow was given, when it passes that object on unchanged.

Written again it might give other bytes, which would be stored again and compare unequal.
"""

import weakref
from collections.abc import Callable
from contextlib import suppress

from localworld.blobs.envelope import Blob
from localworld.blobs.store import BlobStore
from localworld.codec.context import Reading, Writing
from localworld.codec.tags import Node

Fingerprint = Callable[[], bytes]

_given: dict[int, tuple[Node, BlobStore, Fingerprint]] = {}  # by ID


def track(value: object, node: Node, reading: Reading, take: Callable[[], Fingerprint]) -> None:
    """`take` gives what tells the value's fingerprint as of now. That must not keep the value."""
    if reading.context and reading.context.tracks_objects:
        with suppress(Exception):  # it takes no weak reference, or does not pickle a second time
            weakref.finalize(value, _given.pop, id(value), None).atexit = False
            stored = {name: each for name, each in node.items() if name != "passed_on"}
            _given[id(value)] = (stored, reading.store, take())


def write(value: object, writing: Writing, fingerprint: Fingerprint) -> Node | None:
    if not (given := _given.get(id(value))) or given[2]() != fingerprint():
        return None
    node, source, _ = given
    for stored in (node, *node.get("buffers", ())):
        if "blob" in stored:
            writing.kept(Blob(stored["blob"], stored["size"]), source)
    return node | {"passed_on": True}
