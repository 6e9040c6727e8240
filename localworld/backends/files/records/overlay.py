"""The directory as readers see it: its files, overlaid by the records not yet written out."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from localworld.backends.files.disk import Disk
from localworld.backends.files.records.layout import FileLocation, Write, path
from localworld.backends.files.records.layout import Layer as Layer

T = TypeVar("T")

_FILES_AHEAD = 128
_MOST_LISTINGS = 16
_LEAST_NAMES_TO_KEEP = 128


def lay(layer: Layer, writes: Iterable[Write]) -> None:
    for folder, name, data in writes:
        try:
            layer[folder][name] = data
        except KeyError:
            layer[folder] = {name: data}


class Overlay:
    def __init__(self, disk: Disk, *, hide_files: bool = False) -> None:
        self.layers: list[Layer] = []  # oldest first
        self.changes = 0  # a counter: while it stands still, earlier reads remain valid
        self._disk = disk
        self._hide_files = hide_files
        # Long listings are kept up to date, so that paging does not list a folder once per page.
        self._listings: dict[str, list[str]] = {}

    def shown(self, folder: str, name: str) -> str:
        return f"{self._disk.shown_as}/{path(folder, name)}"

    def read(self, folder: str, name: str) -> bytes | None:
        for layer in reversed(self.layers):
            entries = layer.get(folder)
            if entries and name in entries:
                return entries[name]
        if self._hide_files:
            return None
        return self._disk.read(path(folder, name))

    def reading_ahead(self, items: list[T], location: Callable[[T], FileLocation]) -> Iterator[T]:
        """Yield the items, and have the kernel prefetch the files that the caller will read."""
        for first in range(0, len(items), _FILES_AHEAD):
            batch = items[first : first + _FILES_AHEAD]
            if len(batch) == _FILES_AHEAD:
                self._disk.read_soon(path(*location(item)) for item in batch)
            yield from batch

    def names(self, folder: str) -> list[str]:
        """Sorted, foreign files included. Do not edit the list, or use it after a write."""
        listing = self._listings.pop(folder, None) or self._list(folder)
        if len(listing) >= _LEAST_NAMES_TO_KEEP:
            self._listings[folder] = listing
            if len(self._listings) > _MOST_LISTINGS:
                del self._listings[next(iter(self._listings))]
        return listing

    def apply(self, writes: list[Write]) -> None:
        """Add the writes to the newest layer, so that reads see them."""
        lay(self.layers[-1], writes)
        self.changed(writes)

    def changed(self, writes: list[Write]) -> None:
        self.changes += 1
        if not self._listings:
            return
        for folder, marked, data in writes:
            if (listing := self._listings.get(folder)) is not None:
                name = marked.removesuffix("/")
                at = bisect_left(listing, name)
                if at < len(listing) and listing[at] == name:
                    if data is None:
                        del listing[at]
                elif data is not None:
                    listing.insert(at, name)

    def forget_listings(self) -> None:
        self.changes += 1
        self._listings.clear()

    def _list(self, folder: str) -> list[str]:
        names = set() if self._hide_files else set(self._disk.names(folder))
        for layer in self.layers:
            for name, data in layer.get(folder, {}).items():
                if data is None:
                    names.discard(name.removesuffix("/"))
                else:
                    names.add(name.removesuffix("/"))
        return sorted(names)
