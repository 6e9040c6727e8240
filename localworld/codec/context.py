"""Where the large parts of a value go and come from, and whether pickles are allowed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from localworld.blobs import mapping
from localworld.blobs.envelope import Blob, Envelope
from localworld.blobs.store import PROCESS, BlobStore, BlobWriter, new_pin
from localworld.codec.scalars import read_base64, write_base64
from localworld.codec.tags import LEAST_BINARY_BYTES, Node, part
from localworld.errors import CorruptRecord, Unavailable, UndecodableValue


@dataclass(eq=False)
class ValueContext:
    store: BlobStore
    allow_pickle: bool
    pin: str = ""  # under which blobs are written; a context that only reads has none
    pinned: bool = False  # the pin has been used, and so has to be released
    # In a workflow: note the objects that are read, to know one that is passed on unchanged.
    tracks_objects: bool = False
    find_class: Callable[[str, str], Any] | None = None  # for pickles, in place of any import
    copies: list[str] = field(default_factory=list)  # local folders, to go when its attempt ends

    def under(self, pin: str, *, tracks_objects: bool = False) -> "ValueContext":
        return ValueContext(self.store, self.allow_pickle, pin, False, tracks_objects)

    @contextmanager
    def briefly(self) -> Iterator["ValueContext"]:
        """Under a new pin, which lasts to the end of the block, or of this process."""
        context = self.under(new_pin(PROCESS))
        try:
            yield context
        finally:
            if context.pinned:
                self.store.release(context.pin)


@dataclass
class Writing:
    """The blobs of one value that is being encoded."""

    context: ValueContext
    writer: BlobWriter
    loaded: dict[str, int] = field(default_factory=dict)
    referenced: dict[str, int] = field(default_factory=dict)
    has_pickle: bool = False

    def data(self, data: Any) -> Node:
        """The part of a node that holds these bytes: in base64, or else as a blob."""
        view = memoryview(data).cast("B") if len(data) else memoryview(b"")
        return {"value": write_base64(view)} if len(view) < LEAST_BINARY_BYTES else self.blob(view)

    def blob(self, data: memoryview) -> Node:
        self.context.pinned = True
        if found := mapping.unchanged_blob(data):
            with suppress(CorruptRecord, Unavailable):  # its run or its World may be gone
                return self.kept(*found)
        return self._note(self.writer.put(data), self.loaded)

    def stream(self, chunks: Any, *, referenced: bool = False) -> Node:
        self.context.pinned = True
        return self._note(
            self.writer.put_stream(chunks), self.referenced if referenced else self.loaded
        )

    def kept(self, blob: Blob, source: BlobStore, *, referenced: bool = False) -> Node:
        """A blob that exists already, in this store or another."""
        self.context.pinned = True
        self.writer.keep(blob, source)
        return self._note(blob, self.referenced if referenced else self.loaded)

    def _note(self, blob: Blob, listed: dict[str, int]) -> Node:
        listed[blob.hash] = blob.size
        return {"blob": blob.hash, "size": blob.size}


@dataclass
class Reading:
    """The blobs of one payload that is being decoded. It can reach no others."""

    context: ValueContext | None
    envelope: Envelope

    def blob(self, node: Node) -> Blob:
        hash, listed = part(node, "blob", str), self.envelope
        size = listed.loaded.get(hash, listed.referenced.get(hash))
        if size is None or size != node["size"]:
            raise UndecodableValue("the stored value names a blob that is not in its list")
        return Blob(hash, size)

    @property
    def store(self) -> BlobStore:
        if self.context is None:
            raise UndecodableValue("the stored value has blobs, which cannot be reached from here")
        return self.context.store

    def data(self, node: Node) -> memoryview:
        """The inverse of `Writing.data`. The bytes are writable, and the caller's own."""
        if "blob" in node:
            return self.store.load(self.blob(node))
        return memoryview(bytearray(read_base64(node)))
