"""From a payload to the value."""

from enum import Flag
from typing import Any

from localworld.codec import instances, slices
from localworld.codec.classes import find_class
from localworld.codec.libraries import numpy_arrays
from localworld.codec.scalars import READERS
from localworld.codec.tags import TAG, Node, brief, part, read, type_name
from localworld.errors import UndecodableValue

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def decode(payload: bytes) -> Any:
    """A fresh copy of the stored value. Whatever is wrong with it raises `UndecodableValue`."""
    return read(payload, decode_tree)


def decode_in_slices(payload: bytes) -> Any:
    """Slower than `decode`, but other threads get their turns meanwhile."""
    return read(payload, decode_tree, slices.parse)


def decode_tree(node: Any) -> Any:
    """Resolve the tags in parsed JSON, in place."""
    if type(node) is list:
        places: Any = enumerate(node)
    elif type(node) is not dict:
        return node
    elif TAG in node:
        return _tagged(part(node, TAG, str), node)
    else:
        places = node.items()
    for place, item in places:
        if type(item) is dict or type(item) is list:
            node[place] = decode_tree(item)
    return node


def _tagged(tag: str, node: Node) -> Any:
    if tag in READERS:
        return READERS[tag](node)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](decode_tree(part(node, "value", list)))
    if tag == "dict":
        keys, values = (decode_tree(part(node, name, list)) for name in ("keys", "values"))
        return dict(zip(keys, values, strict=True))
    if tag in ("dataclass", "namedtuple", "model"):
        return instances.rebuild(tag, find_class(tag, part(node, "class", str)), node, decode_tree)
    if tag == "enum":
        return _member(find_class(tag, part(node, "class", str)), node)
    if tag in ("ndarray", "numpy_scalar"):
        return numpy_arrays.read(node, decode_tree)
    raise UndecodableValue(f"the stored value has the unknown tag {brief(tag)}")


def _member(cls: Any, node: Node) -> Any:
    if issubclass(cls, Flag):
        return cls(decode_tree(node["value"]))
    # By name, since `auto()` renumbers the members when one is added.
    name = part(node, "name", str)
    if name not in cls.__members__:
        raise UndecodableValue(f"the enum {type_name(cls)} has no member {brief(name)}")
    return cls[name]
