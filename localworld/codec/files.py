"""`lw.File` and `lw.Folder`: a snapshot of something on disk, as a value."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from localworld.codec import archives
from localworld.codec.context import Reading, ValueContext
from localworld.codec.handles import Handle, new_copy_folder, refuse_in_workflow
from localworld.codec.tags import TAG, Node, brief, part
from localworld.errors import InvalidInput, UndecodableValue

StrPath = str | os.PathLike[str]


class _Snapshot(Handle):
    _copy: Path | None = None

    def __init__(self, path: StrPath) -> None:
        refuse_in_workflow(f"{type(self).__name__}()")
        source = os.fsdecode(path)
        name = os.path.basename(os.path.abspath(source))
        name = os.fsencode(name).decode(errors="replace")
        if not (source and archives.is_plain_name(name)):
            raise InvalidInput(f"{source!r} names no file or folder")

        def make(context: ValueContext) -> Node:
            about: Node = {}
            chunks, context.pinned = self._read(source, about), True
            with context.store.writer(context.pin) as writer:
                blob = writer.put_stream(chunks)
            return self._new_node(name, blob.hash, blob.size, about["bytes"], about["executable"])

        self._create(make)

    def _read(self, source: str, about: Node) -> Iterable[bytes]:
        raise NotImplementedError

    def save(self, target: StrPath) -> Path:
        raise NotImplementedError

    @classmethod
    def _new_node(
        cls, name: str, hash: str, size: int, content_bytes: int, executable: bool
    ) -> Node:
        kind = "Folder" if issubclass(cls, Folder) else "File"
        node = {TAG: kind.lower(), "type": kind, "name": name, "blob": hash, "size": size}
        node["summary"] = {"name": name, "bytes": content_bytes}
        return node | {"executable": True} if executable else node

    @classmethod
    def _checked(cls, node: Node, reading: Reading) -> Node:
        if not archives.is_plain_name(name := part(node, "name", str)):
            raise UndecodableValue(f"the stored {node[TAG]} has the name {brief(name)}")
        blob = reading.blob(node)
        content_bytes = int(node["summary"]["bytes"]) if cls is Folder else blob.size
        return cls._new_node(name, *blob, content_bytes, "executable" in node)

    @property
    def name(self) -> str:
        return str(self._node["name"])

    @property
    def size(self) -> int:
        """In bytes. For a folder, the sum over its files."""
        return int(self._node["summary"]["bytes"])

    @property
    def path(self) -> Path:
        """A local copy with the same name. It lasts until the step ends, or else the process."""
        refuse_in_workflow(f"{type(self).__name__}.path")
        if self._copy is None or not self._copy.exists():
            self._copy = self.save(Path(new_copy_folder(), self.name))
        return self._copy

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}, {self.size:,} bytes>"


class File(_Snapshot):
    """The content that a file has now. Make one in a step or a client."""

    def _read(self, source: str, about: Node) -> Iterable[bytes]:
        member = archives.file_member(source, "")
        about.update(bytes=member.size, executable=member.executable)
        return member.chunks or ()

    def save(self, target: StrPath) -> Path:
        """Write it to this path, or into this folder, whole or not at all. Gives the file."""
        refuse_in_workflow("File.save()")
        into = os.path.isdir(target) or os.fsdecode(target).endswith("/")
        path = Path(target, self.name) if into else Path(target)
        source = self._context.store.path(self._blob)
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f".localworld-{secrets.token_hex(8)}")
        os.close(archives.create(unfinished, "executable" in self._node))
        try:
            shutil.copyfile(source, unfinished)
            return unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


class Folder(_Snapshot):
    """The files and folders that are in a folder now. Make one in a step or a client."""

    def _read(self, source: str, about: Node) -> Iterator[bytes]:
        # Listed first, since the store may be inside the folder.
        members = list(archives.folder_members(source))
        about.update(bytes=sum(member.size for member in members), executable=False)
        return archives.pack(members)

    def save(self, target: StrPath) -> Path:
        """Write its content into this folder, which is made if need be. Gives that folder."""
        refuse_in_workflow("Folder.save()")
        archives.unpack(self._context.store.path(self._blob), Path(target))
        return Path(target)
