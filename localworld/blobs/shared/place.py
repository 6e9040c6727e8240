"""What a place for the bytes of shared blobs must do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from localworld.errors import Unavailable

MARKER = "localworld"  # an empty file, by which a host knows that it sees the right place


class Place(ABC):
    """A name is written only once. A failure is `Unavailable`."""

    shown: str

    @abstractmethod
    def write(self, name: str, file: BinaryIO, size: int) -> None:
        """Durably."""

    @abstractmethod
    def read(self, name: str) -> Iterator[bytes | memoryview]:
        """Whatever is there, which may be nothing."""

    @abstractmethod
    def size(self, name: str) -> int | None: ...

    @abstractmethod
    def remove(self, names: Sequence[str]) -> None: ...

    @abstractmethod
    def create(self) -> None: ...

    def require_present(self) -> None:
        if self.size(MARKER) is None:
            raise Unavailable(
                f"this host does not see the World's blobs in {self.shown}, where the file "
                f"{MARKER!r} is missing. Check the mount, or the AWS_* variables"
            )
