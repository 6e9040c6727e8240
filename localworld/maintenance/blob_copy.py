"""Copies the blobs that a backup or a migration needs, once its records have been copied."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice

from localworld.backends import serialization
from localworld.backends.raw_store import RawEntry, RawStore
from localworld.blobs.envelope import Blob, envelope_of
from localworld.blobs.store import PROCESS, BlobStore, new_pin
from localworld.errors import CorruptRecord, UndecodableValue
from localworld.model.records import BlobUse

_BLOBS_PER_SYNC = 100


@dataclass
class CopiedBlobs:
    blobs: int = 0
    bytes: int = 0
    left_out: list[str] = field(default_factory=list)  # what is wrong with each


def copy_blobs(blobs: Iterable[Blob], source: BlobStore, target: BlobStore) -> CopiedBlobs:
    """It goes on past damage. It makes no hard link, with which one fault would ruin both."""
    done, left, pin = CopiedBlobs(), iter(blobs), new_pin(PROCESS)
    try:
        while batch := list(islice(left, _BLOBS_PER_SYNC)):
            with target.writer(pin) as writer:
                for blob in batch:
                    try:
                        if writer.put_stream(source.chunks(blob)) != blob:
                            source.verify(blob)  # which says where it is
                            raise CorruptRecord(f"the blob {blob.hash} does not match its hash")
                    except CorruptRecord as damage:
                        done.left_out.append(str(damage))
                    else:
                        done.blobs += 1
                        done.bytes += blob.size
    finally:
        target.release(pin)
    return done


def copy_needed_blobs(records: RawStore, source: BlobStore, target: BlobStore) -> CopiedBlobs:
    problems: list[str] = []
    done = copy_blobs(_needed(records, problems), source, target)
    done.left_out += problems
    return done


def named_by(stored: object) -> list[Blob]:
    """A payload counts as well as its `BlobUse`, since either may be lost."""
    if isinstance(stored, BlobUse):
        return [Blob(*each) for each in stored.blobs.items()]
    return envelope_of(getattr(stored, "payload", None)).blobs


def _needed(records: RawStore, problems: list[str]) -> Iterator[Blob]:
    seen: set[str] = set()
    try:
        for run_id in records.run_ids():
            events = (entry for _, entry in records.events(run_id))
            for entry in chain(events, records.records(run_id)):
                for blob in _named_in(entry):
                    if blob.hash not in seen:
                        seen.add(blob.hash)
                        yield blob
    except CorruptRecord as damage:  # of a database's own pages
        problems.append(f"any blobs of the runs that cannot be read: {damage}")


def _named_in(entry: RawEntry) -> list[Blob]:
    if isinstance(entry.data, bytes) and b'"blobs"' in entry.data:
        with suppress(CorruptRecord, UndecodableValue):
            return named_by(serialization.load(entry.kind, entry.data, ""))
    return []
