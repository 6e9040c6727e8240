"""What `Ref`, `File` and `Folder` share: each stands for blobs that are read only when asked."""

import os
import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any, Self, TypeVar

from localworld.blobs.envelope import Blob
from localworld.blobs.local import LocalBlobStore
from localworld.blobs.scratch import scratch_folder
from localworld.blobs.store import COORDINATOR, new_pin
from localworld.codec.context import Reading, ValueContext, Writing
from localworld.codec.tags import TAG, Node
from localworld.errors import UsageError

T = TypeVar("T")

# The running attempt's. Elsewhere a new handle's blobs wait in a scratch folder until it is sent.
step_values: ContextVar[ValueContext | None] = ContextVar("step_values", default=None)
in_workflow: ContextVar[bool] = ContextVar("in_workflow", default=False)

_dropped_pins: deque[str] = deque()  # a finalizer must not take the store's locks itself


class Handle:
    _node: Node
    _context: ValueContext
    _copied: LocalBlobStore | None = None

    @classmethod
    def _of(cls, node: Node, context: ValueContext) -> Self:
        handle = cls.__new__(cls)
        handle._node, handle._context = node, context
        return handle

    @classmethod
    def _checked(cls, node: Node, reading: Reading) -> Node:
        """The node with nothing but what it needs, since it may have come from anyone."""
        raise NotImplementedError

    @property
    def _blob(self) -> Blob:
        return Blob(self._node["blob"], self._node["size"])

    def _create(self, make: Callable[[ValueContext], Node]) -> None:
        if (context := step_values.get()) is None:
            context = ValueContext(_waiting_store(), True, new_pin(COORDINATOR))
            while _dropped_pins:
                context.store.release(_dropped_pins.pop())
                with context.store.collection() as collection:
                    if collection and not _dropped_pins:
                        collection.sweep(())
            weakref.finalize(self, _dropped_pins.append, context.pin).atexit = False
        self._context = context
        self._node = make(context)

    def _identity(self) -> tuple[Any, ...]:
        return self._node[TAG], self._node["blob"], self._node.get("name")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """For a step's own subprocesses. In a value that is stored, `pickles` does otherwise."""
        store = self._context.store
        if not isinstance(store, LocalBlobStore):  # its address may hold a password
            store = self._local_copy()
        return _reopened, (type(self), self._node, store.disk.folder, self._context.allow_pickle)

    def _local_copy(self) -> LocalBlobStore:
        if self._copied is None or not os.path.isdir(self._copied.disk.folder):
            store = LocalBlobStore(new_copy_folder())
            with store.writer(new_pin(COORDINATOR)) as writer:
                write(self, Writing(ValueContext(store, False), writer))
            self._copied = store
        return self._copied


def _reopened(cls: type[Handle], node: Node, folder: str, allow_pickle: bool) -> Handle:
    return cls._of(node, ValueContext(LocalBlobStore(folder), allow_pickle))


def new_copy_folder() -> str:
    """It lasts until the step ends, or outside a step the process."""
    folder = tempfile.mkdtemp(prefix="copy-", dir=scratch_folder())
    if context := step_values.get():
        context.copies.append(folder)
    return folder


@cache
def _waiting_store() -> LocalBlobStore:
    return LocalBlobStore(f"{scratch_folder()}/waiting")


def refuse_in_workflow(call: str) -> None:
    if in_workflow.get():
        raise UsageError(f"{call} does not work in a workflow; do that in a step")


def _class_for(tag: str) -> type[Handle]:
    module = import_module("localworld.codec.refs" if tag == "ref" else "localworld.codec.files")
    cls: type[Handle] = getattr(module, tag.title())
    return cls


def node_of(handle: Handle) -> Node:
    return handle._node


def write(handle: Handle, writing: Writing) -> Node:
    node = handle._node
    for blob in (handle._blob, *(Blob(*each) for each in node.get("blobs", {}).items())):
        writing.kept(blob, handle._context.store, referenced=True)
    writing.has_pickle |= node.get("pickle", False)
    return node


def read(node: Node, reading: Reading) -> Handle:
    cls = _class_for(node[TAG])
    checked, store = cls._checked(node, reading), reading.store
    allow_pickle = bool(reading.context and reading.context.allow_pickle)
    return cls._of(checked, ValueContext(store, allow_pickle))


def remove_copies(context: ValueContext) -> None:
    """The folders that `.path` has filled during an attempt."""
    while context.copies:
        with suppress(OSError):
            shutil.rmtree(context.copies.pop())
