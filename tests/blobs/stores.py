"""What the tests do to any store."""

import io
import os

from localworld.blobs.local import LocalBlobStore
from localworld.blobs.store import COORDINATOR, new_pin


def put(store, data, pin=None):
    """Without `pin`, nothing keeps it."""
    name = pin or new_pin(COORDINATOR)
    with store.writer(name) as writer:
        blob = writer.put(memoryview(data))
    if pin is None:
        store.release(name)
    return blob


def collect(store, used=()):
    with store.collection() as collection:
        return collection.sweep(used)


def replace(store, blob, data):
    """Behind the store's back. None only removes it."""
    if isinstance(store, LocalBlobStore):
        os.unlink(store.disk.path(blob.hash))
        if data:
            store.disk.write(blob.hash, [data])
        return
    entry = store.catalog.find(blob.hash)
    store.place(entry.place).remove([entry.name])
    if data:
        store.place(entry.place).write(entry.name, io.BytesIO(data), len(data))
