"""A World's stored bytes, file by file or row by row, so that `verify` can read on past damage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from localworld.model.records import Hook, Key, Record, Run

Address = tuple[Any, ...]  # of a file or a row


@dataclass(frozen=True)
class RawEntry:
    kind: Any
    address: Address
    data: bytes | OSError
    columns: tuple[object, ...] = ()  # those that a row is searched by


@dataclass(frozen=True)
class StorageFault:
    where: str
    problem: str
    mend: Callable[[], object] | None = None


class RawStore(ABC):
    crashed = False  # so writes that never reached their commit point may lie about
    mendable = True

    @abstractmethod
    def run_ids(self) -> Iterator[str]:
        """The ID of every run that has a view or an event."""

    @abstractmethod
    def view(self, run_id: str) -> RawEntry | None: ...

    @abstractmethod
    def events(self, run_id: str) -> Iterator[tuple[int, RawEntry]]:
        """The run's events, each with its slot, in order of slot."""

    @abstractmethod
    def records(self, run_id: str) -> Iterator[RawEntry]:
        """The records whose key starts with the run's ID."""

    @abstractmethod
    def shared(self) -> Iterator[RawEntry]:
        """All other records."""

    @abstractmethod
    def large_payload(self, run_id: str, name: str) -> RawEntry | None:
        """`CorruptRecord` if it fails a checksum."""

    @abstractmethod
    def address(self, kind: Any, key: Key) -> Address:
        """A run's key is its ID. An event's adds its slot, and a blob's (`bytes`) its name."""

    @abstractmethod
    def shown(self, address: Address) -> str: ...

    def columns(self, record: Record) -> tuple[object, ...]:
        return ()

    @abstractmethod
    def index_faults(self, run: Run, hooks: list[Hook]) -> Iterator[StorageFault]: ...

    @abstractmethod
    def own_faults(self) -> Iterator[StorageFault]:
        """Faults that only this backend can have. Call it after `index_faults` of every run."""

    @abstractmethod
    def put(self, stored: Run | Record) -> None: ...

    @abstractmethod
    def drop(self, address: Address) -> None: ...
