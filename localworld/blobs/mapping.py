"""Maps a blob's file copy-on-write, and later tells whether the mapping has been written to.

It calls `mmap` itself, since before Python 3.13 each `mmap.mmap` holds a file descriptor.
"""

import ctypes
import mmap
import os
import weakref
from contextlib import suppress
from functools import cache

from localworld.blobs.envelope import Blob
from localworld.blobs.store import BlobStore

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_NORESERVE = 0x4000 if os.uname().sysname == "Linux" else 0  # or a blob must fit in memory
_PAGES_PER_READ = 1 << 16
# The top byte of a page's entry in pagemap: 0x80 present, 0x40 swapped out, 0x20 the file's own.
_UNWRITTEN = bytes(top for top in range(256) if not top & 0x40 and top & 0xA0 != 0x80)

_mapped: dict[int, tuple[Blob, BlobStore]] = {}  # by address
_mapped_bytes = 0  # at the last `reset_mapped_bytes`, and all that was mapped since


def map_blob(path: str, blob: Blob, store: BlobStore) -> memoryview:
    with open(path, "rb", buffering=0) as file:
        flags, rights = mmap.MAP_PRIVATE | _NORESERVE, mmap.PROT_READ | mmap.PROT_WRITE
        address = _libc.mmap(None, blob.size, rights, flags, file.fileno(), 0)
        if address == -1:  # it is empty, or the process has all the mappings that it may
            return memoryview(bytearray(file.readall()))
    memory = (ctypes.c_char * blob.size).from_address(address)
    global _mapped_bytes
    _mapped[address] = (blob, store)
    _mapped_bytes += blob.size
    weakref.finalize(memory, _unmap, address, blob.size).atexit = False
    return memoryview(memory).cast("B")


def _unmap(address: int, size: int) -> None:
    del _mapped[address]
    _libc.munmap(address, size)


def reset_mapped_bytes() -> None:
    global _mapped_bytes
    _mapped_bytes = sum(blob.size for blob, _ in list(_mapped.values()))


def mapped_bytes() -> int:
    """The most that blobs can have added to the resident size since the reset."""
    return _mapped_bytes


def unchanged_blob(data: memoryview) -> tuple[Blob, BlobStore] | None:
    """The blob that these bytes are a whole, unwritten mapping of, if that is known."""
    found = _mapped.get(address := _address_of(data)) if _mapped else None
    if found and found[0].size == data.nbytes and _can_see_writes():
        with suppress(OSError):
            return None if _is_written(address, data.nbytes) else found
    return None


def _address_of(data: memoryview) -> int:
    """`from_buffer` would refuse a read-only view. The address is a `Py_buffer`'s first field."""
    view = (ctypes.c_void_p * 16)()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(data), view, 0)
    address = view[0]
    ctypes.pythonapi.PyBuffer_Release(view)
    return int(address or 0)


def _is_written(address: int, size: int) -> bool:
    first, end = address // mmap.PAGESIZE, -(-(address + size) // mmap.PAGESIZE)
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        for page in range(first, end, _PAGES_PER_READ):
            wanted = 8 * min(_PAGES_PER_READ, end - page)
            entries = os.pread(pagemap.fileno(), wanted, 8 * page)
            if len(entries) < wanted or entries[7::8].translate(None, _UNWRITTEN):
                return True
    return False


@cache
def _can_see_writes() -> bool:
    """Only Linux has pagemap, and some sandboxes fill it with zeros."""
    with suppress(OSError), mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        page[0] = 1
        with memoryview(page) as view:
            return _is_written(_address_of(view), 1)
    return False
