"""The seam between blobs and the disk, so that tests can fail any call or lose power."""

import fcntl
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from localworld.blobs.envelope import Blob
from localworld.blobs.mapping import map_blob
from localworld.blobs.store import CHUNK_BYTES, BlobStore
from localworld.system import filesystem

_TRUST_SECONDS = 600
_BILLION = 10**9


class BlobDisk:
    """Names are relative to the folder. A name that is gone is no error, except in reading it."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._held: dict[str, int] = {}

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def make_folders(self, *names: str) -> None:
        if None in map(self.size, names):
            self._make_folder("")
            self.sync("..")  # before the names exist, which tell others that this is done
            for name in names:
                self._make_folder(name)

    def _make_folder(self, name: str) -> None:
        with suppress(FileExistsError):
            os.mkdir(self.path(name), 0o700)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.path(folder))
        except FileNotFoundError:
            return []

    def size(self, name: str) -> int | None:
        try:
            return os.stat(self.path(name)).st_size
        except FileNotFoundError:
            return None

    def age_seconds(self, name: str) -> float:
        return time.time() - os.stat(self.path(name)).st_mtime

    def chunks(self, name: str) -> Iterator[bytes]:
        with open(self.path(name), "rb", buffering=0) as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")

    def map(self, name: str, blob: Blob, store: BlobStore) -> memoryview:
        return map_blob(self.path(name), blob, store)

    def write(self, name: str, chunks: Iterable[bytes | memoryview]) -> None:
        """A new file, read-only so that no slip of a user's changes it. It is not synced."""
        with open(
            os.open(self.path(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400), "wb"
        ) as file:
            filesystem.write_steadily(file, chunks)

    def append(self, name: str, data: bytes, *, create: bool = True) -> None:
        flags = os.O_WRONLY | os.O_APPEND | (os.O_CREAT if create else 0)
        try:
            fd = os.open(self.path(name), flags, 0o600)
        except FileNotFoundError:
            if create:
                raise
            return
        with open(fd, "wb") as file:
            file.write(data)

    def link(self, source: str, name: str) -> bool:
        """Whether a file elsewhere could be given this name too."""
        with suppress(OSError):
            os.link(source, self.path(name))
            return True
        return False

    def sync(self, name: str) -> None:
        fd = os.open(self.path(name), os.O_RDONLY)
        try:
            filesystem.sync_file(fd)
        finally:
            os.close(fd)

    def rename(self, name: str, to: str) -> None:
        os.rename(self.path(name), self.path(to))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path(name))

    @contextmanager
    def lock(self, name: str, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
        """Gives whether it got the lock."""
        fd = os.open(self.path(name), os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            if os.geteuid() == 0 and (owner := os.stat(self.folder)).st_uid:  # as in a backup
                os.fchown(fd, owner.st_uid, owner.st_gid)
            try:
                fcntl.flock(
                    fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (not wait) * fcntl.LOCK_NB
                )
            except BlockingIOError:
                yield False
            else:
                yield True
        finally:
            fcntl.flock(fd, fcntl.LOCK_UN)  # a forked child may share the descriptor
            os.close(fd)

    def hold(self, name: str) -> None:
        """Keep a lock on it until `let_go`, or this process's end."""
        if name not in self._held:
            self._held[name] = fd = os.open(self.path(name), os.O_RDONLY | os.O_CREAT, 0o600)
            fcntl.flock(fd, fcntl.LOCK_SH)

    def let_go(self, name: str) -> None:
        if (fd := self._held.pop(name, None)) is not None:
            os.close(fd)

    def trust(self, name: str, blob: Blob) -> None:
        """Note in the file's time that it has just been verified. Any write to it undoes that."""
        stamp = int(time.time()) * _BILLION + _mark(blob)
        with suppress(OSError):
            os.utime(self.path(name), ns=(os.stat(self.path(name)).st_atime_ns, stamp))

    def distrust(self, name: str) -> None:
        with suppress(OSError):
            os.utime(self.path(name), ns=(0, 0))

    def is_trusted(self, name: str, blob: Blob) -> bool:
        """Whether any process has verified it in the last minutes, since the machine started."""
        found = os.stat(self.path(name))
        seconds, mark = divmod(found.st_mtime_ns, _BILLION)
        recent = 0 <= time.time() - seconds < _TRUST_SECONDS
        return recent and (mark, found.st_size) == (_mark(blob), blob.size)


def _mark(blob: Blob) -> int:
    return 1 + zlib.crc32(blob.hash.encode(), _boot()) % (_BILLION - 1)


@cache
def _boot() -> int:
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return zlib.crc32(file.read())
    except OSError:
        import psutil

        return int(psutil.boot_time()) & 0xFFFFFFFF
