"""A stored value as a file in its natural format. No pickle is loaded in this process."""

import io
import json
import mimetypes
import os
import pickletools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import orjson

from localworld.blobs.envelope import unwrap
from localworld.blobs.scratch import scratch_folder
from localworld.blobs.store import CHUNK_BYTES, BlobStore
from localworld.codec import archives, handles, refs
from localworld.codec.context import Reading, ValueContext
from localworld.codec.decoding import Decoder, json_blob
from localworld.codec.plain import Plain
from localworld.codec.scalars import read_base64
from localworld.codec.tags import MARKER, TAG, Node, part, read
from localworld.errors import UndecodableValue

_TABLES = ("DataFrame", "Series")
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


class Export(NamedTuple):
    name: str  # of a File or Folder, or else only a suffix
    size: int
    chunks: Callable[[], Iterator[bytes]]
    named: bool = False  # the name is the user's own, even if it begins with a dot

    @property
    def media_type(self) -> str:
        kind, encoding = mimetypes.guess_type(f"value{self.name}")
        return kind if kind and not encoding else "application/octet-stream"


def export(payload: bytes, store: BlobStore) -> Export:
    """It blocks, and so does reading the chunks. A blob that is damaged raises here already.

    A value that has parts which JSON cannot hold becomes a tar archive: value.json, and one file
    for each part.
    """
    envelope, text = unwrap(payload)
    exporter = _Exporter(Reading(ValueContext(store, allow_pickle=False), envelope))
    tree = read(text, lambda tree: tree)
    if type(tree) is str:
        return _of_bytes(".txt", tree.encode())
    whole: Export | None = (
        read(text, exporter.whole) if type(tree) is dict and TAG in tree else None
    )
    if whole:
        return whole
    plain = _of_bytes(".json", json.dumps(read(text, exporter.walk)).encode() + b"\n")
    if not exporter.parts:
        return plain
    files = {"value.json": plain, **exporter.parts}

    def chunks(content: bool = True) -> Iterator[bytes]:
        return archives.pack(
            archives.Member(name, file.size, file.chunks() if content else ())
            for name, file in files.items()
        )

    return Export(
        ".tar", sum(map(len, chunks(False))) + sum(f.size for f in files.values()), chunks
    )


def _of_bytes(name: str, data: bytes) -> Export:
    return Export(name, len(data), lambda: iter([data]))


def _joined(name: str, pieces: list[Export]) -> Export:
    size = sum(piece.size for piece in pieces)
    return Export(name, size, lambda: (chunk for piece in pieces for chunk in piece.chunks()))


@dataclass
class _Exporter(Plain):
    parts: dict[str, Export] = field(default_factory=dict)

    def _tagged(self, tag: str, node: Node) -> Any:
        is_part = "summary" in node or ("blob" in node and tag in ("ndarray", "bytes"))
        if not (is_part and (file := self.whole(node))):
            return super()._tagged(tag, node)
        name = f"{len(self.parts) + 1}{'-' * file.named}{file.name}"
        self.parts[name] = file
        return {"file": name}

    def whole(self, node: Node) -> Export | None:
        """The file for a value that is one thing, and no collection of others."""
        tag, reading = node[TAG], self._reading
        if tag == "ref":
            ref = handles.read(node, reading)
            assert isinstance(ref, refs.Ref)
            return export(refs.payload_of(ref), reading.store)
        if tag in ("file", "folder"):
            name = handles.node_of(handles.read(node, reading))["name"] + ".tar" * (tag == "folder")
            return self._data(name, node)._replace(named=True)
        if tag == "bytes" or (tag == "str" and "blob" in node):
            return self._data(".bin" if tag == "bytes" else ".txt", node)
        if tag == "json" and not _contains((file := self._data(".json", node)).chunks(), MARKER):
            return file
        if tag == "json":  # a single value's base64 may have made its JSON large
            tree = json_blob(node, reading)[0]
            return self.whole(tree) if type(tree) is dict and TAG in tree else None
        if tag == "ndarray" and node["dtype"] != "object":
            return _joined(".npy", [self._npy_header(node), self._data("", node)])
        if tag not in ("arrow", "pickle"):
            return None
        for stored in (node, *node.get("buffers", ())):
            if "blob" in stored:
                reading.store.path(reading.blob(stored))
        package, *_, name = ("." * ("." not in node["type"]) + node["type"]).split(".")
        if tag == "arrow" or (package == "pandas" and name in _TABLES):
            try:
                return self._parquet(node)
            except UndecodableValue:
                if tag == "arrow":
                    raise
        return self._pickle(node)

    def _data(self, name: str, node: Node) -> Export:
        if "blob" not in node:
            return _of_bytes(name, read_base64(node))
        store, blob = self._reading.store, self._reading.blob(node)
        store.path(blob)
        return Export(name, blob.size, partial(store.chunks, blob))

    def _npy_header(self, node: Node) -> Export:
        description = Decoder(Reading(None, self._reading.envelope)).walk(node["dtype"])
        about = {"descr": description, "fortran_order": False, "shape": tuple(node["shape"])}
        text = repr(about).encode()
        version, width = (1, 2) if text.isascii() and len(text) < 65000 else (3, 4)
        text += b" " * (-(9 + width + len(text)) % 64) + b"\n"
        size = len(text).to_bytes(width, "little")
        return _of_bytes("", b"\x93NUMPY" + bytes([version, 0]) + size + text)

    def _pickle(self, node: Node) -> Export:
        """With its buffers put in band, so that `pickle.load` reads it."""
        if not self._reading.envelope.has_pickle:
            raise UndecodableValue("the value is a pickle from a source that may not send one")
        if "buffers" not in node:
            return self._data(".pickle", node)
        data, buffers = self._reading.data(node), iter(part(node, "buffers", list))
        pieces, start = [], 0
        for opcode, _, at in pickletools.genops(io.BytesIO(data)):
            if at is not None and opcode.name in ("FRAME", "NEXT_BUFFER"):
                pieces.append(Export("", at - start, partial(_chunked, data[start:at])))
                start = at + (9 if opcode.name == "FRAME" else 1)  # frames are optional
                if opcode.name == "NEXT_BUFFER":
                    buffer = self._data("", next(buffers))
                    pieces += [_of_bytes("", b"\x96" + buffer.size.to_bytes(8, "little")), buffer]
        pieces.append(Export("", len(data) - start, partial(_chunked, data[start:])))
        return _joined(".pickle", pieces)

    def _parquet(self, node: Node) -> Export:
        file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115 (its `Export` keeps it)
        location = orjson.dumps(self._reading.store.location)
        done = subprocess.run(
            [sys.executable, "-P", "-c", _CONVERT, _PACKAGE_PARENT],
            input=location + b"\n" + self._reading.envelope.around(orjson.dumps(node)),
            stdout=file,
            stderr=subprocess.PIPE,
        )
        if done.returncode:
            file.close()
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise UndecodableValue(f"the table cannot be written as Parquet: {cause}")
        owner, size = _Closing(file), os.fstat(file.fileno()).st_size
        starts = range(0, size, CHUNK_BYTES)
        return Export(
            ".parquet",
            size,
            lambda: (os.pread(owner.file.fileno(), CHUNK_BYTES, at) for at in starts),
        )


_CONVERT = (
    "import sys; sys.path += sys.argv[1:]; import localworld.codec.libraries.parquet as p; p.main()"
)


@dataclass
class _Closing:
    file: Any

    def __del__(self) -> None:
        self.file.close()


def _chunked(data: memoryview) -> Iterator[bytes]:
    return (bytes(data[at : at + CHUNK_BYTES]) for at in range(0, len(data), CHUNK_BYTES))


def _contains(chunks: Iterable[bytes], text: bytes) -> bool:
    before = b""
    for chunk in chunks:
        if text in before + chunk:
            return True
        before = chunk[-len(text) :]
    return False
