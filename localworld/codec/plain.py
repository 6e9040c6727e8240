"""A payload as plain JSON data, for people and for programs without the user's classes."""

import json
import math
from datetime import date, timedelta
from typing import Any

from localworld.codec.decoding import decode_tree
from localworld.codec.libraries import numpy_arrays
from localworld.codec.scalars import DECIMAL_BITS, READERS, read_text, write_base64
from localworld.codec.tags import TAG, Node, brief, part, read


def to_plain(payload: bytes) -> Any:
    """Data that `json.dumps` turns into strict JSON. Types are lost."""
    return read(payload, _walk)


def _walk(node: Any) -> Any:
    if type(node) is list:
        return [_walk(item) for item in node]
    if type(node) is not dict:
        return node
    return _tagged(part(node, TAG, str), node) if TAG in node else _members(node)


def _members(node: Node) -> Node:
    return {key: _walk(item) for key, item in node.items()}


def _tagged(tag: str, node: Node) -> Any:
    if tag == "int":
        number = READERS[tag](node)
        return number if number.bit_length() <= DECIMAL_BITS else hex(number)
    if tag == "timedelta":
        return READERS[tag](node).total_seconds()
    if tag in READERS:
        return read_text(node)
    if tag in ("tuple", "set", "frozenset"):
        return _walk(part(node, "value", list))
    if tag == "dict":
        return _object(_walk(part(node, "keys", list)), _walk(part(node, "values", list)))
    if tag == "enum":
        return _walk(node["value"]) if "value" in node else part(node, "name", str)
    if tag in ("dataclass", "namedtuple"):
        return _members(part(node, "fields", dict))
    if tag == "model":
        fields = _members(part(node, "fields", dict))
        public = {name: item for name, item in fields.items() if not name.startswith("_")}
        return fields["root"] if node.get("root") else public | _walk(node.get("extra", {}))
    if tag in ("ndarray", "numpy_scalar"):
        return _array(node)
    raise ValueError(f"the tag {brief(tag)} is unknown")


def _object(keys: list[Any], values: list[Any]) -> Any:
    names = [key if type(key) is str else json.dumps(key) for key in keys]
    if len(set(names)) < len(names):  # such as 1 and "1": pairs lose neither
        return [list(pair) for pair in zip(keys, values, strict=True)]
    return dict(zip(names, values, strict=True))


def _array(node: Node) -> Any:
    if node["dtype"] == "object":
        array = numpy_arrays.read(node, _walk)
        return array.tolist() if array.size else []
    array = numpy_arrays.read(node, decode_tree)
    if node[TAG] == "ndarray" and not array.nbytes:
        return []
    if array.dtype.kind == "M":
        array = array.astype(str)
    return array.tolist() if array.dtype.kind in "biuU" else _element(array.tolist())


def _element(item: Any) -> Any:
    if getattr(item, "ndim", 0):  # a field's subarray
        item = item.tolist()
    if isinstance(item, list | tuple):
        return [_element(inner) for inner in item]
    if isinstance(item, float):
        return item if math.isfinite(item) else json.dumps(item)
    if isinstance(item, bytes):
        return write_base64(item)
    if isinstance(item, timedelta):
        return item.total_seconds()
    if isinstance(item, date):
        return item.isoformat()
    return item if item is None or isinstance(item, int) else str(item)
