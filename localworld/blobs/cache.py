"""Verified copies of blobs that are kept elsewhere, shared by the processes of one host."""

import fcntl
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeVar

from localworld.blobs.disk import BlobDisk
from localworld.blobs.envelope import HASH, Blob
from localworld.blobs.scratch import cache_folder, scratch_folder
from localworld.blobs.store import hashed
from localworld.errors import Unavailable
from localworld.units import size_in_bytes

T = TypeVar("T")
Fill = Callable[[BinaryIO], object]  # writes a blob's bytes, or raises

SIZE_VARIABLE, _DEFAULT_SIZE = "LOCALWORLD_CACHE_SIZE", "10GB"
_EVICT_DOWN_TO = 0.9  # of the bound, so that the folder is seldom listed
_UNFINISHED = "tmp"  # a file's writer holds a lock on it
_LOCK = "lock"  # shared to use a copy, exclusive to evict
_TOTAL = "total"  # the bytes of all copies, or more


def host_cache() -> "BlobCache":
    bound = size_in_bytes(SIZE_VARIABLE, os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE)
    folder = f"{cache_folder()}/localworld-blobs-{os.geteuid()}"
    with suppress(OSError):
        os.mkdir(folder, 0o700)
    with suppress(OSError):
        found = os.lstat(folder)
        # It may be in /tmp, and whoever can write a copy can have a pickle loaded.
        if (
            stat.S_ISDIR(found.st_mode)
            and found.st_uid == os.geteuid()
            and not found.st_mode & 0o22
        ):
            return BlobCache(folder, bound)
    return BlobCache(f"{scratch_folder()}/cache", bound)


class BlobCache:
    """Nothing is synced: `BlobDisk.is_trusted` has a copy verified anew after a restart.

    A copy's access time is its last use, or a later time until which it may not be evicted.
    """

    def __init__(self, folder: str, bound_bytes: int) -> None:
        self.disk = BlobDisk(folder)
        self._bound_bytes = bound_bytes

    def use(
        self, blob: Blob, fill: Fill, opening: Callable[[str], T], keep_seconds: float = 0
    ) -> T:
        """Give `opening` the path of a good copy, which it cannot lose meanwhile."""
        with self._failing():
            with suppress(FileNotFoundError):
                if self._is_good(blob):
                    return self._opened(blob, opening, keep_seconds)
            with self._unfinished(blob.hash) as file:  # which waits for whoever is filling it
                with suppress(FileNotFoundError):
                    if self._is_good(blob):
                        return self._opened(blob, opening, keep_seconds)
                self._make_room(blob.size)
                fill(file)
                return self._adopt(file, blob, opening, keep_seconds)

    def add_stream(self, chunks: Iterable[bytes | memoryview]) -> tuple[Blob, BinaryIO]:
        """Also gives the copy, open for reading."""
        with self._failing(), self._unfinished(secrets.token_hex(16)) as file:
            blob = hashed(written(chunks, file))
            self._make_room(blob.size)
            return blob, self._adopt(file, blob, open_to_read, 0)

    def discard(self, hashes: Iterable[str]) -> None:
        with suppress(OSError), self.disk.lock(_LOCK):
            for hash in hashes:
                with suppress(FileNotFoundError):
                    if os.stat(self.disk.path(hash)).st_atime <= time.time():
                        self.disk.remove(hash)

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"cannot keep a blob in the cache {self.disk.folder}: {error.strerror or error}. "
                "LOCALWORLD_CACHE names another folder for it"
            ) from error

    def _is_good(self, blob: Blob) -> bool:
        if not self.disk.is_trusted(blob.hash, blob):
            if hashed(self.disk.chunks(blob.hash)) != blob:
                return False
            self.disk.trust(blob.hash, blob)
        return True

    def _opened(self, blob: Blob, opening: Callable[[str], T], keep_seconds: float) -> T:
        with self.disk.lock(_LOCK, shared=True):
            found = os.stat(path := self.disk.path(blob.hash))
            until = max(found.st_atime_ns, time.time_ns() + int(keep_seconds * 1e9))
            os.utime(path, ns=(until, found.st_mtime_ns))
            return opening(path)

    def _adopt(
        self, file: BinaryIO, blob: Blob, opening: Callable[[str], T], keep_seconds: float
    ) -> T:
        file.flush()
        name = os.path.relpath(file.name, self.disk.folder)
        self.disk.trust(name, blob)
        with self.disk.lock(_LOCK, shared=True):
            with suppress(FileNotFoundError):  # the copy that it replaces may have been promised
                until = os.stat(self.disk.path(blob.hash)).st_atime_ns
                os.utime(file.name, ns=(until, os.stat(file.name).st_mtime_ns))
            self.disk.rename(name, blob.hash)
            os.fchmod(file.fileno(), 0o400)
            return self._opened(blob, opening, keep_seconds)

    @contextmanager
    def _unfinished(self, name: str) -> Iterator[BinaryIO]:
        """An empty file under this name, which nobody else is writing."""
        os.makedirs(self.disk.folder, 0o700, exist_ok=True)
        os.makedirs(self.disk.path(_UNFINISHED), 0o700, exist_ok=True)
        path = self.disk.path(f"{_UNFINISHED}/{name}")
        while True:
            with open(path, "ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    if _is_at(path, file):  # or else its last holder has renamed or removed it
                        file.truncate(0)
                        yield file
                        return
                finally:
                    if _is_at(path, file):
                        os.unlink(path)
                    fcntl.flock(file, fcntl.LOCK_UN)  # a forked child may share the descriptor

    def _make_room(self, size: int) -> None:
        with self.disk.lock(_LOCK):
            fd = os.open(self.disk.path(_TOTAL), os.O_RDWR | os.O_CREAT, 0o600)
            try:
                total = int.from_bytes(os.pread(fd, 8, 0))
                free = shutil.disk_usage(self.disk.folder).free
                bound = min(self._bound_bytes, (total + free) // 2)
                if not total or total + size > bound:
                    total = self._evict(int(bound * _EVICT_DOWN_TO) - size)
                os.pwrite(fd, (total + size).to_bytes(8), 0)
            finally:
                os.close(fd)
            self._remove_abandoned()

    def _evict(self, down_to: int) -> int:
        """The least recently used go first. Gives the bytes that are left."""
        copies = []
        for name in filter(HASH.fullmatch, self.disk.names("")):
            with suppress(FileNotFoundError):
                found = os.stat(self.disk.path(name))
                copies.append((found.st_atime, found.st_size, name))
        total, now = sum(size for _, size, _ in copies), time.time()
        for used_at, size, name in sorted(copies):
            if total <= down_to or used_at > now:
                break
            self.disk.remove(name)
            total -= size
        return total

    def _remove_abandoned(self) -> None:
        for name in self.disk.names(_UNFINISHED):
            path = self.disk.path(f"{_UNFINISHED}/{name}")
            with suppress(FileNotFoundError, BlockingIOError), open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_at(path, file):
                    os.unlink(path)


def _is_at(path: str, file: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def open_to_read(path: str) -> BinaryIO:
    """The kernel would otherwise put its own, coarser time in place of the last use."""
    return open(os.open(path, os.O_RDONLY | getattr(os, "O_NOATIME", 0)), "rb")


def written(chunks: Iterable[bytes | memoryview], file: BinaryIO) -> Iterator[bytes | memoryview]:
    for chunk in chunks:
        file.write(chunk)
        yield chunk
