"""Arrow's and polars' tables and columns, in Arrow's IPC format."""

import io
import sys
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from blake3 import blake3

from localworld.codec import passed_on, summaries
from localworld.codec.context import Reading, Writing
from localworld.codec.tags import TAG, Node, part

_PIECE_BYTES = 256 << 20  # each is held in memory while it is written
_CLASSES = {
    "pyarrow": ("Table", "RecordBatch", "ChunkedArray", "Array"),
    "polars": ("DataFrame", "Series"),
}


def write(value: Any, writing: Writing) -> Node | None:
    """None for a value that needs a pickle."""
    package = type(value).__module__.partition(".")[0]
    if package not in _CLASSES or (kind := _kind(value, package)) is None:
        return None
    if node := passed_on.write(value, writing, partial(_fingerprint, value, kind)):
        return node
    buffers, size_bytes = [], 0
    for piece in _pieces(value, kind):
        buffers.append(writing.data(piece))
        size_bytes += len(piece)
    summary = summaries.of(value, size_bytes)
    return {TAG: "arrow", "type": kind, "buffers": buffers, "summary": summary}


def _kind(value: Any, package: str) -> str | None:
    library = sys.modules[package]
    name = next((n for n in _CLASSES[package] if isinstance(value, getattr(library, n))), None)
    if name is None:
        return None
    if package == "polars":
        types = value.dtypes if name == "DataFrame" else [value.dtype]
        fits = types and not any(word in repr(types) for word in ("Object", "Extension"))
    else:
        schema = value.schema if name in ("Table", "RecordBatch") else value.type
        fits = "extension<" not in str(schema)  # the reader may not have registered its class
    return f"{package}.{name}" if fits else None


def _pieces(value: Any, kind: str) -> Iterator[memoryview]:
    if kind.startswith("polars."):
        frame = value.to_frame() if kind == "polars.Series" else value
        for piece in _slices(frame, frame.estimated_size()):
            piece.write_ipc(file := io.BytesIO())
            yield file.getbuffer()
        return
    import pyarrow

    table = pyarrow.table({"values": value}) if kind.endswith("Array") else value
    is_whole = kind in ("pyarrow.Array", "pyarrow.RecordBatch")
    for piece in _slices(table, 0 if is_whole else table.get_total_buffer_size()):
        with pyarrow.ipc.new_stream(sink := pyarrow.BufferOutputStream(), table.schema) as stream:
            stream.write(piece)
        yield memoryview(sink.getvalue()).cast("B")


def _slices(table: Any, size_bytes: int) -> list[Any]:
    if size_bytes <= _PIECE_BYTES or len(table) < 2:
        return [table]
    rows = max(1, len(table) * _PIECE_BYTES // size_bytes)
    return [table.slice(first, rows) for first in range(0, len(table), rows)]


def _fingerprint(value: Any, kind: str) -> bytes:
    hasher = blake3()
    if kind.startswith("polars."):  # Arrow's own values cannot change
        for piece in _pieces(value, kind):
            hasher.update(piece)
    return hasher.digest()


def read(node: Node, reading: Reading) -> Any:
    kind, pieces = part(node, "type", str), part(node, "buffers", list)
    package, _, name = kind.partition(".")
    if name not in _CLASSES[package]:
        raise ValueError(f"{kind!r:.100} is no type of table")
    value = (_read_polars if package == "polars" else _read_arrow)(name, pieces, reading)

    def take() -> passed_on.Fingerprint:
        return cache(partial(_fingerprint, value.clone() if package == "polars" else None, kind))

    # Without what else the node may hold, since it may have come from anyone.
    buffers = [{k: each[k] for k in ("value", "blob", "size") if k in each} for each in pieces]
    summary = summaries.checked(part(node, "summary", dict))
    passed_on.track(
        value, {TAG: "arrow", "type": kind, "buffers": buffers, "summary": summary}, reading, take
    )
    return value


def _read_polars(name: str, pieces: list[Node], reading: Reading) -> Any:
    import polars

    frames = []
    for piece in pieces:
        data = reading.data(piece)  # which also counts it as mapped
        if "blob" not in piece:
            frames.append(polars.read_ipc(bytes(data)))
            continue
        # Opened here, since polars takes a path for a pattern.
        with open(reading.store.path(reading.blob(piece)), "rb") as file:
            frames.append(polars.read_ipc(file))
    frame = polars.concat(frames, rechunk=False)
    return frame.to_series() if name == "Series" else frame


def _read_arrow(name: str, pieces: list[Node], reading: Reading) -> Any:
    import pyarrow

    streams = [pyarrow.ipc.open_stream(pyarrow.py_buffer(reading.data(each))) for each in pieces]
    schema, batches = streams[0].schema, [batch for stream in streams for batch in stream]
    table = pyarrow.Table.from_batches(batches, schema)
    table.validate()
    if name == "Table":
        return table
    if name == "ChunkedArray":
        return table.column(0)
    batch = batches[0] if batches else pyarrow.RecordBatch.from_pylist([], schema)
    return batch if name == "RecordBatch" else batch.column(0)
