"""What a place for blobs must do.

A blob means nothing until a commit names it. Between its writing and that commit, a *pin* keeps the
collector from it: every write happens under a pin, whose owner releases it after the commit.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from blake3 import blake3

from localworld.blobs.envelope import Blob

LEAST_BYTES = 64 << 10  # a smaller part of a value stays in its payload
CHUNK_BYTES = 1 << 20
PATH_SECONDS = 30.0  # for so long at least, the file that `BlobStore.path` gave stays

# A pin's name begins with its kind, which says when it lapses if nobody releases it.
COORDINATOR = "coordinator"  # when its coordinator, and so every worker that used it, is gone
PROCESS = "process"  # with the process that wrote under it
UPLOAD = "upload"  # this long after its last use:
UPLOAD_SECONDS = 3600.0

# JSON, from which `opening.open_store` opens a store in any process. It may hold a password.
Location = dict[str, Any]


def new_pin(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(12)}"


def hashed(chunks: Iterable[bytes | memoryview]) -> Blob:
    hasher, size = blake3(), 0
    for chunk in chunks:
        hasher.update(chunk)
        size += len(chunk)
    return Blob(hasher.hexdigest(), size)


class Usage(NamedTuple):
    blobs: int
    bytes: int


class BlobWriter(ABC):
    """A full or failing store raises `Unavailable`."""

    @abstractmethod
    def put(self, data: memoryview) -> Blob:
        """Nothing is written if the store has these bytes already."""

    @abstractmethod
    def put_stream(self, chunks: Iterable[bytes | memoryview]) -> Blob: ...

    @abstractmethod
    def keep(self, blob: Blob, source: "BlobStore | None" = None) -> None:
        """Pin a blob without reading it. A missing one is copied from `source`, or raises."""


class Collection(ABC):
    """Begin it first, and then find out which blobs are in use."""

    @abstractmethod
    def sweep(self, used: Container[str], *, dry_run: bool = False) -> Usage:
        """Remove the blobs that are neither `used` nor have been pinned since before it began.

        It blocks, and looks at `used` just before each removal, so a caller may go on adding to it.
        """


class BlobStore(ABC):
    """Any thread may use it. A blob that is missing or damaged raises `CorruptRecord`."""

    location: Location

    @abstractmethod
    def writer(self, pin: str) -> AbstractContextManager[BlobWriter]:
        """What it has put or kept is durable once the block has ended without an error."""

    @abstractmethod
    def release(self, pin: str) -> None:
        """It never raises: a pin that stays only lapses later."""

    @abstractmethod
    def path(self, blob: Blob) -> str:
        """A verified file on this machine, which the caller must not change. Open it soon."""

    @abstractmethod
    def load(self, blob: Blob) -> memoryview:
        """The verified bytes, aligned and writable. What the caller writes there is its own."""

    def chunks(self, blob: Blob) -> Iterator[bytes]:
        with open(self.path(blob), "rb") as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")

    @abstractmethod
    def verify(self, blob: Blob) -> None:
        """Read it where it is kept, trusting no copy and no earlier check."""

    @abstractmethod
    def usage(self) -> Usage: ...

    @abstractmethod
    def recover(self) -> bool:
        """A coordinator starts: drop its predecessor's pins. Whether a collection is called for."""

    @abstractmethod
    def collection(self) -> AbstractContextManager[Collection | None]:
        """None while another is under way, or a `without_collection`."""

    @abstractmethod
    def without_collection(self) -> AbstractContextManager[object]:
        """No blob is removed meanwhile, as a backup needs."""

    @abstractmethod
    def clear(self) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Let go of its connections, if it has any."""
