"""Blobs' bytes as rows of the World's own database."""

import itertools
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from localworld.blobs.shared.database import Database
from localworld.blobs.shared.place import Place
from localworld.blobs.store import CHUNK_BYTES

_CHUNKS_PER_TRANSACTION = 8  # a long one would keep vacuum from the queue's tables
_COPY = "COPY localworld_blob_chunks FROM STDIN (FORMAT BINARY)"
_READ = "SELECT body FROM localworld_blob_chunks WHERE name = %s AND number >= %s AND number < %s "
_READ += "ORDER BY number"


class DatabasePlace(Place):
    def __init__(self, db: Database) -> None:
        self._db = db
        self.shown = db.store.shown

    def write(self, name: str, file: BinaryIO, size: int) -> None:
        numbers = range(-(-size // CHUNK_BYTES))
        for first in numbers[::_CHUNKS_PER_TRANSACTION]:
            with self._db.transaction(writes=True) as raw, raw.cursor().copy(_COPY) as copy:
                copy.set_types(["text", "int4", "bytea"])
                for number in numbers[first : first + _CHUNKS_PER_TRANSACTION]:
                    copy.write_row((name, number, file.read(CHUNK_BYTES)))

    def read(self, name: str) -> Iterator[bytes]:
        for first in itertools.count(0, _CHUNKS_PER_TRANSACTION):
            with self._db.transaction(writes=False) as raw:
                wanted = (name, first, first + _CHUNKS_PER_TRANSACTION)
                rows = raw.execute(_READ, wanted, binary=True).fetchall()
            yield from (body for (body,) in rows)
            if len(rows) < _CHUNKS_PER_TRANSACTION:
                return

    def size(self, name: str) -> int:
        query = "SELECT sum(length(body)) FROM localworld_blob_chunks WHERE name = %(name)s"
        return int(self._db.run(query, writes=False, name=name)[0][0] or 0)

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            self._db.run("DELETE FROM localworld_blob_chunks WHERE name = %(name)s", name=name)

    def create(self) -> None:
        """Its table comes with the schema."""

    def require_present(self) -> None:
        """It is where the catalog is."""
