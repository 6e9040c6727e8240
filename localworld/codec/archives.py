"""Tar archives as streams. Their bytes depend on names, content and the right to execute alone."""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from localworld.blobs.store import CHUNK_BYTES
from localworld.errors import InvalidInput, UndecodableValue
from localworld.text import printable


class Member(NamedTuple):
    name: str
    size: int = 0
    chunks: Iterable[bytes] | None = None  # None for a folder
    executable: bool = False


def pack(members: Iterable[Member]) -> Iterator[bytes]:
    for member in members:
        info = tarfile.TarInfo(member.name)
        info.size, info.mode = member.size, 0o755 if member.executable else 0o644
        if member.chunks is None:
            info.type, info.mode = tarfile.DIRTYPE, 0o755
        yield info.tobuf(tarfile.PAX_FORMAT, "utf-8")
        yield from member.chunks or ()
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def file_member(path: str, name: str) -> Member:
    found = _stat(path)
    if not stat.S_ISREG(found.st_mode):
        advice = "; use lw.Folder" if stat.S_ISDIR(found.st_mode) else ""
        raise InvalidInput(f"{printable(path)} is not a regular file{advice}")
    return Member(name, found.st_size, _content(path, found), bool(found.st_mode & stat.S_IXUSR))


def folder_members(path: str, prefix: str = "", above: tuple[object, ...] = ()) -> Iterator[Member]:
    """Links are followed, since what they point to may not be where the folder is read."""
    found = _stat(path)
    if (identity := (found.st_dev, found.st_ino)) in above:
        raise InvalidInput(f"{printable(path)} is a link to a folder that contains it")
    try:
        names = sorted(os.listdir(path), key=os.fsencode)
    except OSError as error:
        raise _unreadable(path, error) from None
    for name in names:
        if os.path.isdir(inner := os.path.join(path, name)):
            yield Member(prefix + name)
            yield from folder_members(inner, f"{prefix}{name}/", (*above, identity))
        else:
            yield file_member(inner, prefix + name)


def _stat(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: str, error: OSError) -> InvalidInput:
    return InvalidInput(f"cannot read {printable(path)}: {error.strerror}")


def _content(path: str, before: os.stat_result) -> Iterator[bytes]:
    try:
        with open(path, "rb", buffering=0) as file:
            left = before.st_size
            while left and (chunk := file.read(min(left, CHUNK_BYTES))):
                left -= len(chunk)
                yield chunk
            changed = (
                left or file.read(1) or os.fstat(file.fileno()).st_mtime_ns != before.st_mtime_ns
            )
    except OSError as error:
        raise _unreadable(path, error) from None
    if changed:
        raise InvalidInput(f"{printable(path)} changed while it was being read")


def is_plain_name(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name


def unpack(archive: str, folder: Path) -> None:
    """Only files and folders, and only below `folder`: the archive may have come from anyone."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tarfile.open(archive, "r:", encoding="utf-8") as tar:
            for info in tar:
                is_file = info.type == tarfile.REGTYPE and not info.issparse()
                if not (
                    (is_file or info.isdir()) and all(map(is_plain_name, info.name.split("/")))
                ):
                    raise tarfile.TarError(f"it has the entry {info.name!r:.200}")
                if content := tar.extractfile(info):
                    (folder / info.name).unlink(missing_ok=True)  # it may be a link
                    with open(create(folder / info.name, bool(info.mode & 0o100)), "wb") as file:
                        shutil.copyfileobj(content, file, CHUNK_BYTES)
                else:
                    (folder / info.name).mkdir(exist_ok=True)
    except tarfile.TarError as error:
        raise UndecodableValue(f"the stored folder cannot be unpacked: {error}") from None


def create(path: Path, executable: bool) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666)
