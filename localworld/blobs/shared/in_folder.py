"""Blobs' bytes in a folder that every host has mounted. It needs no locks and no renames."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import BinaryIO

from localworld.blobs.disk import BlobDisk
from localworld.blobs.shared.place import MARKER, Place
from localworld.blobs.store import CHUNK_BYTES
from localworld.errors import Unavailable


class FolderPlace(Place):
    """Its files get their modes from the umask, since hosts may be different users."""

    def __init__(self, folder: str) -> None:
        self._disk = BlobDisk(folder)
        self.shown = folder

    @contextmanager
    def _failing(self, doing: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"cannot {doing} {self.shown}: {error.strerror or error}") from error

    def write(self, name: str, file: BinaryIO, size: int) -> None:
        with self._failing(f"write a blob of {size:,} bytes in"):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(self._disk.path(name), flags, 0o440), "wb") as target:
                shutil.copyfileobj(file, target, CHUNK_BYTES)
            self._disk.sync(name)
            self._disk.sync("")

    def read(self, name: str) -> Iterator[bytes]:
        with self._failing("read a blob in"), suppress(FileNotFoundError):
            yield from self._disk.chunks(name)

    def size(self, name: str) -> int | None:
        with self._failing("read"):
            return self._disk.size(name)

    def remove(self, names: Sequence[str]) -> None:
        with self._failing("remove a blob in"):
            for name in names:
                self._disk.remove(name)

    def create(self) -> None:
        with self._failing("create"):
            os.makedirs(self._disk.folder, 0o770)
            self._disk.sync("..")
            self._disk.sync("../..")
        self.write(MARKER, BytesIO(), 0)
