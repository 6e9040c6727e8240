"""A directory as it is at one moment: under its lock, or through a snapshot if it is served."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from localworld.backends.files import snapshot, version
from localworld.backends.files.disk import Disk
from localworld.client.transports.blocking import DirectorySocket
from localworld.errors import InUse, LocalWorldError, Unavailable
from localworld.model.names import new_id

_HANDOVER_SECONDS = 10.0  # a holder of the lock that has no socket is starting or closing
_ANSWER_SECONDS = 60.0


@contextmanager
def held_still(disk: Disk) -> Iterator[str | None]:
    """Gives the snapshot's folder, or None if the lock keeps every writer out.

    What was read counts only if leaving raises nothing.
    """
    deadline = time.monotonic() + _HANDOVER_SECONDS
    with closing(DirectorySocket(disk.shown_as)) as socket:
        while not socket.listening():
            try:
                disk.lock(read_only=False)  # with a pid file, so that others learn who has it
            except InUse:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
                continue
            try:
                yield None
            finally:
                disk.unlock()
            return
        with _snapshot(disk.shown_as, socket) as folder:
            yield folder


@contextmanager
def _snapshot(root: str, socket: DirectorySocket) -> Iterator[str]:
    for left in filter(snapshot.NAME.fullmatch, os.listdir(f"{root}/locks")):
        if not snapshot.has_reader(f"{root}/locks/{left}"):
            shutil.rmtree(f"{root}/locks/{left}", ignore_errors=True)
    name = new_id("backup")
    folder = f"{root}/locks/{name}"
    with ExitStack() as stack:
        os.mkdir(folder, 0o700)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.callback(os.close, fd := os.open(folder, os.O_RDONLY))
        if os.geteuid() == 0:  # the coordinator must be able to write in it
            owner = os.stat(f"{root}/locks")
            os.fchown(fd, owner.st_uid, owner.st_gid)
        fcntl.flock(fd, fcntl.LOCK_EX)
        socket.call("world.snapshot", {"name": name}, _ANSWER_SECONDS)
        yield folder
        try:
            socket.call("world.snapshot", {"name": name, "end": True}, _ANSWER_SECONDS)
        except LocalWorldError as error:
            raise Unavailable(f"{root} was not read to its end, so run it again: {error}") from None


class SnapshotDisk(Disk):
    """Reads a served directory as it was when its snapshot began, without copying it.

    The directory is always asked first: what has not been marked by then is of that moment.
    """

    def __init__(self, dir_fd: int, shown_as: str, folder: str) -> None:
        super().__init__(dir_fd, shown_as)
        inside = f"locks/{os.path.basename(folder)}"
        self._kept, self._new = f"{inside}/{snapshot.KEPT}", f"{inside}/{snapshot.NEW}"

    def read(self, path: str) -> bytes | None:
        data, kept = super().read(path), super().read(f"{self._kept}/{path}")
        if kept is not None:
            return kept
        return None if super().exists(f"{self._new}/{path}") else data

    def exists(self, path: str) -> bool:
        """Works for files only."""
        if path == version.UNCLOSED:  # the moment is between two commits, so none is half done
            return False
        found = super().exists(path) or super().exists(f"{self._kept}/{path}")
        return found and not super().exists(f"{self._new}/{path}")

    def names(self, folder: str) -> list[str]:
        """A folder that was made since is listed, and is empty."""
        names = {*super().names(folder), *super().names(f"{self._kept}/{folder}")}
        new = f"{self._new}/{folder}"
        made = (
            name for name in super().names(new) if os.path.isfile(f"{self.shown_as}/{new}/{name}")
        )
        return list(names.difference(made))
