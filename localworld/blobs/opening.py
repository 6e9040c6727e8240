"""Opens a World's blobs in any process."""

from localworld.blobs.local import LocalBlobStore
from localworld.blobs.store import BlobStore, Location


def open_store(location: Location) -> BlobStore:
    """It does no I/O, and imports a database's driver only when a blob is first used."""
    if location["kind"] == "shared":
        from localworld.blobs.shared.store import SharedBlobStore

        return SharedBlobStore(location["url"], location["schema"])
    return LocalBlobStore(location["folder"], location["shown_as"])
