"""Opens a World's blobs in any process."""

from functools import lru_cache

import orjson
from blake3 import blake3

from localworld.blobs.local import LocalBlobStore
from localworld.blobs.store import BlobStore, Location
from localworld.errors import UndecodableValue
from localworld.store_url import without_password

_TAG_BYTES = 16


def open_store(location: Location) -> BlobStore:
    """It does no I/O, and imports a database's driver only when a blob is first used."""
    if location["kind"] == "shared":
        from localworld.blobs.shared.store import SharedBlobStore

        return SharedBlobStore(location["url"], location["schema"])
    return LocalBlobStore(location["folder"], location["shown_as"])


def seal(location: Location) -> bytes:
    """A location for a pickle, which a user may also save or return.

    One with a password opens only in processes that share this one's `multiprocessing` key.
    """
    text, url = orjson.dumps(location), location.get("url", "")
    if without_password(url) == url:
        return bytes(_TAG_BYTES) + text
    tag = _keyed(b"tag" + text, _TAG_BYTES)
    return tag + _masked(text, tag)


@lru_cache(maxsize=16)  # or each value would have connections of its own
def open_sealed(sealed: bytes) -> BlobStore:
    tag, text = sealed[:_TAG_BYTES], sealed[_TAG_BYTES:]
    if any(tag) and _keyed(b"tag" + (text := _masked(text, tag)), _TAG_BYTES) != tag:
        raise UndecodableValue(
            "a pickled Ref, File or Folder of a Postgres World opens only in the process that "
            "pickled it, and in its multiprocessing pools. Pass on its value or its path instead"
        )
    return open_store(orjson.loads(text))


def _keyed(data: bytes, length: int) -> bytes:
    from multiprocessing import current_process

    key = blake3(current_process().authkey).digest()
    return blake3(data, key=key).digest(length)


def _masked(text: bytes, tag: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(text, _keyed(b"mask" + tag, len(text)), strict=True))
