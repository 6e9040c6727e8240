"""Syncs every file system that a step may have written to. It blocks, so it runs on a thread."""

import errno
import functools
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from localworld.system import filesystem

# They keep data on a disk, though the kernel lists them as having no device.
_STACKED = {"overlay", "zfs", "virtiofs", "ubifs", "ecryptfs"}
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EROFS)


def sync(held: dict[str, int], paths: Collection[str]) -> None:
    """`held` has open folders. Any of `paths` that is on no local disk is synced on its own.

    Native code and subprocesses do not say where they write, so every local disk is synced.
    """
    synced: dict[int, bool] = {}  # by device

    def sync_disk(name: str, fd: int) -> None:
        if (device := os.fstat(fd).st_dev) not in synced:
            with _blaming(name):
                synced[device] = filesystem.sync_filesystem(fd)

    for name, fd in held.items():
        sync_disk(name, fd)
    for mount in _local_mounts():
        with _opened(mount) as opened:
            if opened is not None:
                sync_disk(mount, opened)
    if not (synced and all(synced.values())):
        os.sync()  # it reports no errors, which the syncs below do
    folders = {folder for folder in map(os.path.dirname, paths) if not synced.get(_device(folder))}
    for path in [*(path for path in paths if os.path.dirname(path) in folders), *folders]:
        with _opened(path) as opened, _blaming(path):
            if opened is not None:
                filesystem.sync_file(opened)


def _device(path: str) -> int:
    try:
        return os.stat(path).st_dev
    except (OSError, ValueError):
        return -1


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise OSError(error.errno, error.strerror, path) from None


@contextmanager
def _opened(path: str) -> Iterator[int | None]:
    """None if it is gone, is closed to us, or is neither a file nor a folder."""
    fd = None
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError, ValueError):
        if stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
            fd = os.open(path, os.O_RDONLY)
    try:
        yield fd
    finally:
        if fd is not None:
            os.close(fd)


def _local_mounts() -> list[str]:
    """Not those of a network: a server that hangs must not hold up steps that never used it."""
    try:
        with open("/proc/self/mountinfo", "rb", buffering=0) as file:
            return _writable_disks(file.readall())
    except FileNotFoundError:
        return []


@functools.lru_cache(1)
def _writable_disks(mountinfo: bytes) -> list[str]:
    with open("/proc/filesystems") as file:
        kinds = _STACKED | {line.strip() for line in file if not line.startswith("nodev")}
    found = []
    for line in mountinfo.splitlines():
        mount, _, source = (part.split() for part in line.partition(b" - "))
        if source and source[0].decode() in kinds and mount[5].startswith(b"rw"):
            path = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), mount[4])
            found.append(os.fsdecode(path))
    return found
