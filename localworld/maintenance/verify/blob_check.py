"""Checks that the blobs of each run's payloads are whole, and on record as used by that run."""

from localworld.backends.raw_store import Address, StorageFault
from localworld.blobs.envelope import Blob, has_envelope
from localworld.blobs.store import BlobStore
from localworld.coordinator.commit.run_transaction import blob_use
from localworld.errors import CorruptRecord, Unavailable, UndecodableValue
from localworld.maintenance.verify.findings import Findings, Stored
from localworld.model.records import BlobUse, Checkpoint


class BlobCheck:
    """Call `note` with each event and record of a run, and then `finish_run`."""

    def __init__(self, findings: Findings, store: BlobStore) -> None:
        self._findings, self._store = findings, store
        self._wanted: dict[Address, BlobUse] = {}
        self._uses: dict[Address, Stored] = {}
        self._read: dict[Blob, StorageFault | None] = {}  # once, however many runs need it

    @property
    def blobs(self) -> int:
        return len(self._read)

    def note_use(self, stored: Stored) -> None:
        self._uses[stored.address] = stored

    def note(self, run_id: str, stored: Stored) -> None:
        if has_envelope(payload := getattr(stored.value, "payload", None)):
            step_id = stored.value.id if isinstance(stored.value, Checkpoint) else None
            try:
                if use := blob_use(run_id, payload, step_id):
                    self._wanted[self._findings.raw_store.address(BlobUse, use.key)] = use
            except UndecodableValue as error:
                self._findings.at(stored.address, f"cannot be used: {error}", run_id)

    def finish_run(self, run_id: str, *, whole: bool) -> None:
        findings, wanted, uses = self._findings, self._wanted, self._uses
        self._wanted, self._uses = {}, {}
        for address, use in wanted.items():
            stored = uses.pop(address, None)
            if stored is None:
                findings.wrong(use, "is missing, so blobs that the run needs could be removed")
            elif stored.value != use:
                findings.wrong(use, stored.problem or "lists other blobs than its payload")
        for stored in uses.values():
            if stored.problem and whole:
                findings.stray(stored, "", run_id)
            elif stored.problem:  # it may be that of a payload which cannot be read
                findings.at(stored.address, stored.problem, run_id)
        needed = {Blob(*each) for use in wanted.values() for each in use.blobs.items()}
        for blob in sorted(needed):
            if blob not in self._read:
                self._read[blob] = self._fault_in(blob)
            if fault := self._read[blob]:
                findings.add(fault, run_id)

    def _fault_in(self, blob: Blob) -> StorageFault | None:
        try:
            self._store.verify(blob)
        except CorruptRecord as damage:
            place, named, problem = str(damage).removeprefix("the blob ").partition(blob.hash)
            return StorageFault(place + named, problem.strip())
        except Unavailable as error:
            return StorageFault(f"the blob {blob.hash}", f"cannot be checked: {error}")
        return None
