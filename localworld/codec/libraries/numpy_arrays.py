"""NumPy arrays and scalars. NumPy is imported only to read one."""

import math
import sys
from collections.abc import Callable
from typing import Any

from localworld.codec.scalars import read_base64, write_base64
from localworld.codec.tags import TAG, Node, ValueFault, part


def is_numpy(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy is None:
        return False
    if isinstance(value, numpy.generic):
        return type(value).__module__ == "numpy"
    return type(value) is numpy.ndarray


def write(value: Any, walk: Callable[[Any], Any], spend: Callable[[int], None]) -> Node:
    import numpy

    array = numpy.asarray(value)
    dtype = array.dtype
    node: Node = {TAG: "ndarray" if array is value else "numpy_scalar", "shape": [*array.shape]}
    if dtype.kind == "O":
        spend(array.size)
        return node | {"dtype": "object", "value": walk(array.ravel().tolist())}
    if dtype.hasobject or dtype.isbuiltin == 2:  # its bytes are pointers, or mean nothing to NumPy
        raise ValueFault(f"an array of dtype {dtype} cannot be stored")
    spend(array.nbytes * 4 // 3)
    # `long long` has the description of `long`, but another scalar type.
    described = dtype.char if dtype.char in "qQ" and dtype.isnative else dtype.str
    if dtype.names is not None:
        described = walk(dtype.descr)
        array, source = numpy.zeros(array.shape, dtype), array
        for name in dtype.names:  # leaves the padding zero, so that equal arrays are stored alike
            array[name] = source[name]
    return node | {"dtype": described, "value": write_base64(array.tobytes())}


def read(node: Node, walk: Callable[[Any], Any]) -> Any:
    import numpy
    from numpy.lib.format import descr_to_dtype

    shape = part(node, "shape", list)
    if not all(type(length) is int and length >= 0 for length in shape) or len(shape) > 64:
        raise ValueError("an array's shape must be a list of lengths")
    if node["dtype"] == "object":
        items = walk(part(node, "value", list))
        return numpy.fromiter(items, object, len(items)).reshape(shape)
    dtype = descr_to_dtype(walk(node["dtype"]))
    data = bytearray(read_base64(node))  # so that the array is writable
    if dtype.hasobject or len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError("an array's data does not fit its dtype and shape")
    array = numpy.ndarray(shape, dtype, data)
    return array if node[TAG] == "ndarray" else array[()]
