"""What a check has found, and the strict read that finds most of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from localworld.backends import serialization
from localworld.backends.raw_store import Address, RawEntry, RawStore, StorageFault
from localworld.errors import CorruptRecord, LocalWorldError
from localworld.model.records import Record, Run


@dataclass(frozen=True)
class Damage:
    where: str  # a file or a row
    problem: str
    run_id: str | None
    repairable: bool
    repaired: bool = False


@dataclass(frozen=True)
class Stored:
    address: Address
    value: Any  # None if it cannot be read
    problem: str | None


class Findings:
    """Repairs wait until all is read, since a later finding can rule them out."""

    def __init__(self, raw_store: RawStore) -> None:
        self.raw_store = raw_store
        self.events = self.records = 0
        self._faults: list[tuple[StorageFault, str | None]] = []

    def read(self, entry: RawEntry) -> Stored:
        if isinstance(entry.data, OSError):
            return Stored(entry.address, None, f"cannot be read: {entry.data.strerror}")
        try:
            value = serialization.load(entry.kind, entry.data, "")
        except CorruptRecord as damage:
            return Stored(entry.address, None, str(damage).strip())
        if hasattr(value, "key"):
            self.records += 1
            if self.raw_store.address(entry.kind, value.key) != entry.address:
                return Stored(entry.address, None, "holds a record of another name")
            if self.raw_store.columns(value) != entry.columns:
                self.wrong(value, "has columns that differ from its body")
        return Stored(entry.address, value, None)

    def add(self, fault: StorageFault, run_id: str | None = None) -> None:
        self._faults.append((fault, run_id))

    def at(
        self,
        address: Address,
        problem: str | None,
        run_id: str | None = None,
        mend: Callable[[], object] | None = None,
    ) -> None:
        self.add(StorageFault(self.raw_store.shown(address), str(problem), mend), run_id)

    def wrong(self, wanted: Run | Record, problem: str) -> None:
        key = (wanted.id,) if isinstance(wanted, Run) else wanted.key
        run_id = wanted.id if isinstance(wanted, Run) else getattr(wanted, "run_id", None)
        mend = partial(self.raw_store.put, wanted)
        self.at(self.raw_store.address(type(wanted), key), problem, run_id, mend)

    def stray(self, stored: Stored, problem: str, run_id: str | None = None) -> None:
        mend = partial(self.raw_store.drop, stored.address)
        self.at(stored.address, stored.problem or problem, run_id, mend)

    def compare(self, stored: Stored | None, wanted: Run | Record) -> None:
        if stored is None or stored.problem:
            self.wrong(wanted, (stored and stored.problem) or "is missing")
        elif stored.value != wanted:
            fields = [name for name, own in vars(wanted).items() if vars(stored.value)[name] != own]
            self.wrong(wanted, f"differs from the events in {', '.join(fields)}")

    def settle(self, *, repair: bool) -> list[Damage]:
        found = []
        for fault, run_id in self._faults:
            mend, problem = fault.mend if self.raw_store.mendable else None, fault.problem
            if repair and mend:
                try:
                    mend()
                except (OSError, LocalWorldError) as error:
                    mend, problem = None, f"{problem}; repairing it failed: {error}"
            found.append(Damage(fault.where, problem, run_id, bool(mend), repair and bool(mend)))
        return found
