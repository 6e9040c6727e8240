"""Blobs that a catalog in Postgres lists, a place holds, and each host's cache has copies of."""

import itertools
import os
import secrets
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import BinaryIO, TypeVar

from localworld.blobs import store
from localworld.blobs.cache import BlobCache, host_cache, open_to_read, written
from localworld.blobs.envelope import Blob
from localworld.blobs.mapping import map_blob
from localworld.blobs.shared.catalog import Catalog, Entry
from localworld.blobs.shared.database import Database
from localworld.blobs.shared.in_database import DatabasePlace
from localworld.blobs.shared.in_folder import FolderPlace
from localworld.blobs.shared.in_s3 import S3Place
from localworld.blobs.shared.in_s3_after_fork import ForkedS3Place
from localworld.blobs.shared.place import Place
from localworld.blobs.shared.renewal import PinRenewal
from localworld.blobs.store import BlobStore, BlobWriter, Collection, Usage, hashed
from localworld.errors import CorruptRecord, LocalWorldError, Unavailable
from localworld.store_url import parse_store

T = TypeVar("T")

_REMEMBERED_PINS = 256


class SharedBlobStore(BlobStore):
    def __init__(self, url: str, schema: str | None = None) -> None:
        self.db = Database(parse_store(url), schema)
        self.location = {"kind": "shared", "url": url, "schema": schema}
        self.catalog = Catalog(self.db)
        self.renewal = PinRenewal(self.catalog)
        # A workflow passes one blob to many steps. A coordinator uses no pin after its release.
        self.kept: deque[tuple[str, Blob]] = deque(maxlen=_REMEMBERED_PINS)
        self._places: dict[tuple[int, str], Place] = {}  # by process and address

    def use_schema(self, schema: str | None) -> None:
        self.db.schema = self.location["schema"] = schema

    @cached_property
    def cache(self) -> BlobCache:
        return host_cache()

    def place(self, address: str) -> Place:
        if (key := (os.getpid(), address)) not in self._places:
            place = self._place_at(address)
            place.require_present()
            self._places[key] = place
        return self._places[key]

    def _place_at(self, address: str) -> Place:
        if not address:
            return DatabasePlace(self.db)
        if not address.startswith("s3://"):
            return FolderPlace(address)
        return S3Place(address) if S3Place.works_here() else ForkedS3Place(address)

    def create_place(self, url: str) -> str:
        """The address of a new part of a bucket or folder, for this World alone."""
        address = f"{url}/world-{secrets.token_hex(8)}"
        self._place_at(address).create()
        return address

    @contextmanager
    def writer(self, pin: str) -> Iterator[BlobWriter]:
        writer = _Writer(self, pin)
        try:
            yield writer
        finally:
            if writer.has_pinned and pin.startswith(store.UPLOAD):
                self.renewal.discard(pin)
                with suppress(Unavailable):
                    self.catalog.renew(pin)

    def release(self, pin: str) -> None:
        self.renewal.discard(pin)
        if any(pin == kept for kept, _ in self.kept.copy()):
            self.kept.clear()
        try:
            self.catalog.release(pin)
        except Unavailable:
            if pin.startswith(store.COORDINATOR):
                self.renewal.release_later(pin)

    def path(self, blob: Blob) -> str:
        return self._use(blob, str, store.PATH_SECONDS)

    def load(self, blob: Blob) -> memoryview:
        return self._use(blob, lambda path: map_blob(path, blob, self))

    def chunks(self, blob: Blob) -> Iterator[bytes]:
        """HTTP serves these to whoever names a hash, and the cache holds other Worlds' too."""
        if self.catalog.find(blob.hash) is None:
            raise CorruptRecord(f"the blob {blob.hash} in {self.db.store.shown} is missing")
        with self._use(blob, open_to_read) as file:
            yield from iter(lambda: file.read(store.CHUNK_BYTES), b"")

    def _use(self, blob: Blob, opening: Callable[[str], T], keep_seconds: float = 0) -> T:
        return self.cache.use(blob, partial(self._read, blob), opening, keep_seconds)

    def verify(self, blob: Blob) -> None:
        self._read(blob, None)

    def _read(self, blob: Blob, file: BinaryIO | None) -> None:
        entry, problem, shown = self.catalog.find(blob.hash), "is missing", self.db.store.shown
        while entry:
            place = self.place(entry.place)
            chunks, shown = place.read(entry.name), place.shown
            if (found := hashed(written(chunks, file) if file else chunks)) == blob:
                return
            place.require_present()
            problem = "does not match its hash" if found.size else "is missing"
            tried, entry = entry, self.catalog.find(blob.hash)
            if entry and entry.name == tried.name:  # or else a writer has just replaced it
                if file and found != (entry.hash, entry.size):
                    with suppress(Unavailable):
                        self.catalog.note_damaged(entry)
                break
            if file:
                file.truncate(0)
        raise CorruptRecord(f"the blob {blob.hash} in {shown} {problem}")

    def stored(self) -> Iterator[Blob]:
        return itertools.chain.from_iterable(self.catalog.pages())

    def usage(self) -> Usage:
        return self.catalog.usage()

    def recover(self) -> bool:
        """It drops no pin, as other hosts may serve. A host that could use no blob fails here."""
        self.cache  # noqa: B018
        self.place(self.catalog.place())
        return self.catalog.has_leftovers()

    @contextmanager
    def collection(self) -> Iterator[Collection | None]:
        with self.catalog.collection() as token:
            yield _Collection(self, token) if token else None

    def without_collection(self) -> AbstractContextManager[object]:
        return self.catalog.without_collection()

    def erase(self, entries: list[Entry]) -> None:
        for address in {entry.place for entry in entries}:
            place = self.place(address)
            place.require_present()  # or all would seem to be gone already
            place.remove([entry.name for entry in entries if entry.place == address])
        self.catalog.forget(entries)

    def erase_removed(self) -> None:
        while entries := self.catalog.some_removed():
            self.erase(entries)

    def clear(self) -> None:
        self.cache.discard([blob.hash for blob in self.stored()])
        self.catalog.mark_all_removed()
        self.kept.clear()
        self.erase_removed()

    def close(self) -> None:
        self.renewal.stop()
        self.db.close()


@dataclass
class _Writer(BlobWriter):
    """A blob goes into the host's cache, and from there to its place."""

    _store: SharedBlobStore
    _pin: str
    has_pinned: bool = False

    def put(self, data: memoryview) -> Blob:
        blob = hashed([data])

        def fill(file: BinaryIO) -> None:
            file.write(data)

        with self._store.cache.use(blob, fill, open_to_read) as file:
            self._upload_if_needed(blob, file)
        return blob

    def put_stream(self, chunks: Iterable[bytes | memoryview]) -> Blob:
        blob, file = self._store.cache.add_stream(chunks)
        with file:
            self._upload_if_needed(blob, file)
        return blob

    def keep(self, blob: Blob, source: BlobStore | None = None) -> None:
        ours = self._store
        if (self._pin, blob) in ours.kept.copy():
            return
        entry = self._add_pin(blob)
        other = source if source and source.location != ours.location else None
        if entry is None or entry.size != blob.size or (entry.damaged and other):
            if other is None:
                raise CorruptRecord(f"the blob {blob.hash} in {ours.db.store.shown} is missing")
            if self.put_stream(other.chunks(blob)) != blob:
                raise CorruptRecord(f"the blob {blob.hash} does not match its hash")
        if self._pin.startswith(store.COORDINATOR):
            ours.kept.append((self._pin, blob))

    def _add_pin(self, blob: Blob) -> Entry | None:
        self.has_pinned = True
        if not self._pin.startswith(store.COORDINATOR):  # a host renews its own
            self._store.renewal.add(self._pin)
        return self._store.catalog.pin(self._pin, blob.hash)

    def _upload_if_needed(self, blob: Blob, file: BinaryIO) -> None:
        ours, old = self._store, self._add_pin(blob)
        if old and not old.damaged and ours.place(old.place).size(old.name) == blob.size:
            return
        entry = ours.catalog.begin_upload(blob)
        try:
            ours.place(entry.place).write(entry.name, file, blob.size)
        except Unavailable:
            self._give_up(entry)  # it may have filled the disk
            raise
        state = ours.catalog.finish_upload(entry, old)
        if state != "stored":
            self._give_up(entry)
        if state is None:
            raise Unavailable(f"the blob {blob.hash} lost its pin while it was being written")

    def _give_up(self, entry: Entry) -> None:
        with suppress(LocalWorldError):  # the collector will
            self._store.erase([entry])


@dataclass
class _Collection(Collection):
    _store: SharedBlobStore
    _token: str

    def sweep(self, used: Container[str], *, dry_run: bool = False) -> Usage:
        catalog, count, size = self._store.catalog, 0, 0
        for page in catalog.pages():
            if unused := [blob.hash for blob in page if blob.hash not in used]:
                removed = catalog.mark_removed(unused, self._token, dry_run=dry_run)
                count, size = count + len(removed), size + sum(blob.size for blob in removed)
                if not dry_run:
                    self._store.cache.discard(blob.hash for blob in removed)
        if not dry_run:
            self._store.erase_removed()
        return Usage(count, size)
