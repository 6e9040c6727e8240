"""The coordinator's part in a backup. The copying is the caller's, so no path is ever given."""

from localworld.backends.files.backend import FilesBackend
from localworld.backends.interface import Backend
from localworld.errors import Refused
from localworld.ipc.frames import Message
from localworld.queries.router import operation


class SnapshotOperations:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @operation("world.snapshot")
    def snapshot(self, name: str, end: bool = False) -> Message:
        if not isinstance(self._backend, FilesBackend):
            raise Refused("only a directory has snapshots")
        (self._backend.end_snapshot if end else self._backend.begin_snapshot)(name)
        return {}
