"""The directory as it was at one moment, while its coordinator goes on writing.

Before a file is first replaced or removed it is hard-linked under `kept/`, and before it is first
created it is noted under `new/`. Records are never changed in place, so with these a reader in
another process can copy what a kill at that moment would have left. None of it is held in memory.
"""

import fcntl
import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from localworld.backends.files.records.layout import TEMP
from localworld.errors import Refused

NAME = re.compile(r"backup_[0-9A-Z]{26}")
KEPT, NEW = "kept", "new"
_CHANGES_PER_LOOK = 64


def files_under(root: str, folder: str) -> Iterator[str]:
    """Paths from `root`. What is removed meanwhile may be left out."""
    with suppress(FileNotFoundError), os.scandir(f"{root}/{folder}") as entries:
        for entry in entries:
            if entry.is_dir():
                yield from files_under(root, f"{folder}/{entry.name}")
            elif entry.is_file():
                yield f"{folder}/{entry.name}"


def has_reader(folder: str) -> bool:
    """A backup holds a flock on its folder for as long as it lives."""
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False


class DirectorySnapshot:
    def __init__(self, root: str, name: str, earlier: "DirectorySnapshot | None") -> None:
        self.name = name
        self.problem: str | None = None  # once it is set, nothing more is kept
        self._root, self._folder = root, f"{root}/locks/{name}"
        self._turn = threading.Lock()
        self._changes = 0
        # Only someone who can write to the directory can have made the folder.
        if not (NAME.fullmatch(name) and has_reader(self._folder)):
            raise Refused(
                "only `localworld backup` and `verify`, on the World's machine, can ask for this"
            )
        if earlier and not earlier.problem and has_reader(earlier._folder):
            raise Refused("another backup or check of this World is under way; try again after it")

    def keep(self, path: str) -> None:
        """Call from any thread before a path changes. An error fails the backup, not the write."""
        if self.problem or path.endswith(TEMP):
            return
        with self._turn:
            if self.problem:
                return
            try:
                self._changes += 1
                if not self._changes % _CHANGES_PER_LOOK and not has_reader(self._folder):
                    self.problem = "its reader has gone"
                    remove = partial(shutil.rmtree, self._folder, ignore_errors=True)
                    threading.Thread(target=remove, daemon=True).start()
                elif os.path.isdir(f"{self._root}/{path}"):
                    for file in files_under(self._root, path):
                        self._keep(file)
                else:
                    self._keep(path)
            except OSError as error:
                self.problem = f"{path} could not be kept: {error.strerror}"

    def end(self) -> None:
        """Stop keeping files. Raises `Refused` if the snapshot is incomplete."""
        with self._turn:
            problem, self.problem = self.problem, "it has ended"
        if problem:
            raise Refused(problem)

    def _keep(self, path: str) -> None:
        kept, new = f"{self._folder}/{KEPT}/{path}", f"{self._folder}/{NEW}/{path}"
        if os.path.lexists(kept) or os.path.lexists(new):
            return
        existed = os.path.exists(source := f"{self._root}/{path}")
        make_parents(self._folder, f"{KEPT if existed else NEW}/{path}")
        if existed:
            os.link(source, kept)
        else:
            os.close(os.open(new, os.O_CREAT | os.O_WRONLY, 0o600))


def make_parents(root: str, path: str) -> None:
    """Create the path's folders, readable only by us. `root` itself is never created."""
    folder = os.path.dirname(path)
    if folder and not os.path.isdir(f"{root}/{folder}"):
        make_parents(root, folder)
        os.mkdir(f"{root}/{folder}", 0o700)
