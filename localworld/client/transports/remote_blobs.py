"""The blobs of a World that is reached by its URL. The other end is http/blob_transfers.py."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, Protocol

from blake3 import blake3

from localworld.blobs.envelope import Blob
from localworld.blobs.mapping import map_blob
from localworld.blobs.scratch import scratch_folder
from localworld.blobs.store import CHUNK_BYTES, UPLOAD, BlobStore, BlobWriter
from localworld.client.transports.interface import PATIENCE_SECONDS
from localworld.client.values import Values
from localworld.codec import ValueContext
from localworld.errors import CorruptRecord, LocalWorldError, Refused, Unavailable
from localworld.ipc.frames import Message

if TYPE_CHECKING:
    import httpx

MOST_COPIED_BYTES = 256 << 20  # of the downloads that are kept, apart from recent ones
RECENT_SECONDS = 10.0  # in which the caller of `path` opens one
_SLOWEST_BYTES_PER_SECOND = 5 << 20  # at which the server verifies or syncs before it answers

_copies: dict[str, tuple[int, float]] = {}  # by path: the size and the last use, oldest first
os.register_at_fork(after_in_child=_copies.clear)


class Link(Protocol):
    def transfer(
        self, method: str, query: Message, patience: float, body: Iterable[bytes] | None = None
    ) -> AbstractContextManager[httpx.Response]: ...

    def close(self) -> None: ...


class RemoteValues(Values):
    allow_pickle = False
    sends_pickles = False

    def __init__(self, link: Link) -> None:
        self.store = RemoteBlobStore(link)

    def locate(self) -> ValueContext:
        return ValueContext(self.store, self.allow_pickle)

    def close(self) -> None:
        self.store.close()


class RemoteBlobStore(BlobStore):
    def __init__(self, link: Link) -> None:
        self.link = link
        self.location = {"kind": "url", "id": os.urandom(8).hex()}  # no other process can open it

    def ask(
        self, method: str, blob: Blob, pin: str | None = None, body: Iterable[bytes] | None = None
    ) -> AbstractContextManager[httpx.Response]:
        query = {"blob": blob.hash, "size": blob.size} | ({"pin": _uploading(pin)} if pin else {})
        patience = PATIENCE_SECONDS + blob.size / _SLOWEST_BYTES_PER_SECOND
        return self.link.transfer(method, query, patience, body)

    def writer(self, pin: str) -> AbstractContextManager[BlobWriter]:
        return nullcontext(_Uploader(self, pin))

    def release(self, pin: str) -> None:
        query = {"pin": _uploading(pin)}
        with suppress(LocalWorldError), self.link.transfer("DELETE", query, 5.0) as answer:
            answer.read()

    def chunks(self, blob: Blob) -> Iterator[bytes]:
        """The last one is held back until the whole has been verified."""
        hasher, size, held = blake3(), 0, b""
        with self.ask("GET", blob) as answer:
            for chunk in answer.iter_bytes(CHUNK_BYTES):
                hasher.update(chunk)
                if (size := size + len(chunk)) > blob.size:
                    break
                if held:
                    yield held
                held = chunk
        if Blob(hasher.hexdigest(), size) != blob:
            raise CorruptRecord(f"the blob {blob.hash}, as downloaded, does not match its hash")
        yield held

    def verify(self, blob: Blob) -> None:
        for _ in self.chunks(blob):
            pass

    def load(self, blob: Blob) -> memoryview:
        if blob.size <= MOST_COPIED_BYTES:
            return map_blob(self.path(blob), blob, self)
        with _spooled(self.chunks(blob)) as path:  # its room is free again once the value is gone
            return map_blob(path, blob, self)

    def path(self, blob: Blob) -> str:
        path = f"{scratch_folder()}/download-{os.getpid()}-{blob.hash}"
        if _copies.pop(path, None) is None:
            _remove_old_copies(blob.size)
            with _spooled(self.chunks(blob)) as new:
                os.chmod(new, 0o400)
                os.rename(new, path)
        _copies[path] = (blob.size, time.monotonic())
        return path

    def close(self) -> None:
        self.link.close()

    def _not_by_url(self) -> NoReturn:
        raise Refused("the blobs cannot be maintained through a URL")

    usage = recover = collection = without_collection = clear = _not_by_url


def _uploading(pin: str) -> str:
    return f"{UPLOAD}-{blake3(pin.encode()).hexdigest(12)}"


def _remove_old_copies(needed_bytes: int) -> None:
    copies = _copies.copy()
    excess = needed_bytes + sum(size for size, _ in copies.values()) - MOST_COPIED_BYTES
    for path, (size, used_at) in copies.items():
        if excess <= 0 or time.monotonic() - used_at < RECENT_SECONDS:
            break
        excess -= size
        if _copies.pop(path, None):
            with suppress(OSError):
                os.unlink(path)


@contextmanager
def _spooled(chunks: Iterable[bytes | memoryview]) -> Iterator[str]:
    """The path of a file that holds them until the block ends."""
    path = ""
    try:
        fd, path = tempfile.mkstemp(dir=scratch_folder())
        with open(fd, "wb") as file:
            file.writelines(chunks)
        yield path
    except OSError as error:
        raise Unavailable(
            f"cannot keep a copy of a blob in {os.path.dirname(path) or 'the cache'}: "
            f"{error.strerror or error}; LOCALWORLD_CACHE can name another folder"
        ) from error
    finally:
        with suppress(OSError):
            os.unlink(path)


@dataclass
class _Body:
    """It can be read again, as after a redirect."""

    _chunks: Callable[[], Iterator[bytes]]

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks()


@dataclass
class _Uploader(BlobWriter):
    _store: RemoteBlobStore
    _pin: str

    def put(self, data: memoryview) -> Blob:
        def chunks() -> Iterator[bytes]:
            for at in range(0, len(data), CHUNK_BYTES):
                yield bytes(data[at : at + CHUNK_BYTES])

        return self._send(Blob(blake3(data).hexdigest(), len(data)), chunks)

    def put_stream(self, chunks: Iterable[bytes | memoryview]) -> Blob:
        """By way of a file, since only the hash tells whether it needs sending."""

        def read() -> Iterator[bytes]:
            with open(path, "rb") as file:
                yield from iter(lambda: file.read(CHUNK_BYTES), b"")

        hasher = blake3()
        with _spooled(chunks) as path:
            for chunk in read():
                hasher.update(chunk)
            return self._send(Blob(hasher.hexdigest(), os.path.getsize(path)), read)

    def keep(self, blob: Blob, source: BlobStore | None = None) -> None:
        if source is not None and source is not self._store:
            self._send(blob, lambda: source.chunks(blob))
        elif not self._is_there(blob):
            raise CorruptRecord(f"the blob {blob.hash} is missing")

    def _is_there(self, blob: Blob) -> bool:
        """If so, it is now pinned."""
        with self._store.ask("POST", blob, self._pin) as answer:
            return answer.read() == b"true"

    def _send(self, blob: Blob, chunks: Callable[[], Iterator[bytes]]) -> Blob:
        if not self._is_there(blob):
            with self._store.ask("PUT", blob, self._pin, _Body(chunks)) as answer:
                answer.read()
        return blob
