"""NumPy arrays and scalars. NumPy is imported only to read one."""

import copyreg
import ctypes
import math
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from localworld.blobs.store import CHUNK_BYTES
from localworld.codec.context import Reading, Writing
from localworld.codec.scalars import write_base64
from localworld.codec.tags import LEAST_BINARY_BYTES, TAG, Node, ValueFault, part

# The dtypes of a `long double`, where that fills 10 of its 16 bytes and leaves the rest to chance.
PADDED_FLOATS = ("<f16", "<c32") if os.uname().machine in ("x86_64", "amd64") else ()


def is_numpy(value: object) -> bool:
    """Whether it is a plain array or scalar. A subclass is pickled, with the help of `reduce`."""
    numpy = sys.modules.get("numpy")
    if numpy is None:
        return False
    if isinstance(value, numpy.generic):
        return type(value).__module__ == "numpy"
    return type(value) is numpy.ndarray


def is_record(value: Any) -> bool:
    """A record array's row, whose fields are attributes. Only a pickle keeps that."""
    return value.dtype.type is sys.modules["numpy"].record


def _has_plain_bytes(dtype: Any) -> bool:
    """Otherwise they are pointers, or mean nothing to NumPy."""
    return not (dtype.hasobject or dtype.isbuiltin == 2)


def write(
    value: Any, walk: Callable[[Any], Any], spend: Callable[[int], None], writing: Writing | None
) -> Node:
    import numpy

    array = numpy.asarray(value)
    dtype = array.dtype
    node: Node = {TAG: "ndarray" if array is value else "numpy_scalar", "shape": [*array.shape]}
    if dtype.kind == "O":
        spend(array.size)
        return node | {"dtype": "object", "value": walk(array.ravel().tolist())}
    if not _has_plain_bytes(dtype):
        raise ValueFault(f"an array of dtype {dtype} cannot be stored")
    # `long long` has the description of `long`, but another scalar type.
    node["dtype"] = dtype.char if dtype.char in "qQ" and dtype.isnative else dtype.str
    if dtype.names is not None:
        try:
            node["dtype"] = walk(dtype.descr)
        except ValueError as error:  # its fields overlap, or are out of order
            raise ValueFault(f"an array of dtype {dtype} cannot be stored: {error}") from None
    if dtype.metadata:
        node["metadata"] = walk(dict(dtype.metadata))
    if writing is None or array.nbytes < LEAST_BINARY_BYTES:
        spend(array.nbytes * 4 // 3)
        return node | {"value": write_base64(_without_padding(array).tobytes())}
    if array.flags.c_contiguous and not _has_padding(dtype):
        return node | writing.blob(_bytes_of(array))
    return node | writing.stream(_in_c_order(array))


def unpadded_floats(data: bytes) -> bytes:
    clean = bytearray(data)
    for unused in range(10, 16):
        clean[unused::16] = bytes(len(clean[unused::16]))
    return bytes(clean)


def _has_padding(dtype: Any) -> bool:
    if dtype.str in PADDED_FLOATS:
        return True
    fields = [dtype[name] for name in dtype.names or ()]
    has_gaps = bool(fields) and dtype.itemsize != sum(field.itemsize for field in fields)
    return has_gaps or any(field.base.names and _has_padding(field.base) for field in fields)


def _without_padding(array: Any) -> Any:
    """With zeros between its fields, so that equal arrays are stored alike."""
    if not _has_padding(array.dtype):
        return array
    numpy = sys.modules["numpy"]
    if array.dtype.names is None:
        return numpy.ndarray(array.shape, array.dtype, unpadded_floats(array.tobytes()))
    clean = numpy.zeros(array.shape, array.dtype)
    _copy_fields(array, clean)
    return clean


def _copy_fields(source: Any, target: Any) -> None:
    for name in source.dtype.names:
        if source[name].dtype.names:
            _copy_fields(source[name], target[name])
        else:
            target[name] = source[name]


def _bytes_of(array: Any) -> memoryview:
    """Of a contiguous array. Flagged as writable, or a pickle of it would load as read-only."""
    memory = (ctypes.c_char * array.nbytes).from_address(array.ctypes.data)
    memory.array = array  # keeps the bytes alive
    return memoryview(memory).cast("B") if array.nbytes else memoryview(bytearray())


def _in_c_order(array: Any) -> Iterator[memoryview]:
    """A piece at a time, since the array may be a view of a file that is larger than memory."""
    row_bytes = array.nbytes // len(array) if array.ndim else 0
    if row_bytes > 16 * CHUNK_BYTES and array.ndim > 1:
        for row in array:
            yield from _in_c_order(row)
        return
    array = array.reshape(1) if not array.ndim else array
    rows = max(1, 4 * CHUNK_BYTES // (row_bytes or 1))
    for first in range(0, len(array), rows):
        piece = _without_padding(array[first : first + rows])
        yield _bytes_of(sys.modules["numpy"].ascontiguousarray(piece))


def read(node: Node, walk: Callable[[Any], Any], reading: Reading) -> Any:
    import numpy
    from numpy.lib.format import descr_to_dtype

    shape = part(node, "shape", list)
    if not all(type(length) is int and length >= 0 for length in shape) or len(shape) > 64:
        raise ValueError("an array's shape must be a list of lengths")
    if node["dtype"] == "object":
        items = walk(part(node, "value", list))
        return numpy.fromiter(items, object, len(items)).reshape(shape)
    dtype, data = descr_to_dtype(walk(node["dtype"])), reading.data(node)
    if dtype.hasobject or len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError("an array's data does not fit its dtype and shape")
    if "metadata" in node:
        dtype = numpy.dtype(dtype, metadata=walk(node["metadata"]))
    array = numpy.ndarray(shape, dtype, data)
    return array if node[TAG] == "ndarray" else array[()]


def reduce(value: Any) -> Any:
    """How to pickle an array so that its bytes go out of band and it loads writable; or None.

    NumPy itself puts subclasses, strided arrays and dates in band, and keeps the read-only flag.
    """
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, numpy.ndarray) or not _has_plain_bytes(value.dtype):
        return None
    kind = type(value)
    if kind is numpy.ndarray:
        order = "F" if value.flags.f_contiguous and not value.flags.c_contiguous else "C"
        data = pickle.PickleBuffer(_bytes_of(numpy.asarray(value, order=order)))
        return numpy.ndarray, (value.shape, value.dtype, data, 0, None, order)
    if (masked := sys.modules.get("numpy.ma")) and kind is masked.MaskedArray:
        make = partial(kind, fill_value=value._fill_value, hard_mask=value.hardmask)
        return make, (value.data,) if value.mask is masked.nomask else (value.data, value.mask)
    reducers = ("__reduce_ex__", "__reduce__", "__setstate__")
    if any(getattr(kind, name) is not getattr(numpy.ndarray, name) for name in reducers):
        return None
    state: Any = None if isinstance(value, numpy.memmap) else _state_of(value)
    arguments = (value.view(numpy.ndarray), kind)
    return numpy.ndarray.view, arguments, state, None, None, _update


def _state_of(array: Any) -> dict[str, Any] | None:
    slots = [name for name in copyreg._slotnames(type(array)) if hasattr(array, name)]  # type: ignore[attr-defined]
    return getattr(array, "__dict__", {}) | {name: getattr(array, name) for name in slots} or None


def _update(array: Any, attributes: dict[str, Any]) -> None:
    """Stored pickles name this function."""
    for name, value in attributes.items():
        object.__setattr__(array, name, value)
