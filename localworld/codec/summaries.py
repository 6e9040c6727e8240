"""What is stored about an object for those who never load it: its size, shape, columns and look."""

from contextlib import suppress
from typing import Any

from localworld.codec.tags import Node

_PREVIEW_CHARACTERS = 500
_MOST_COLUMNS = 50
_LARGEST_SHOWN_BYTES = 1 << 16  # but for these packages, whose `repr` is short at any size:
_BRIEF_PACKAGES = ("numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn")


def of(value: Any, size_bytes: int) -> Node:
    summary: Node = {"bytes": size_bytes}
    is_brief = type(value).__module__.partition(".")[0] in _BRIEF_PACKAGES
    with suppress(Exception):
        if is_brief and hasattr(value, "shape"):
            summary["shape"] = [int(length) for length in value.shape]
        if "shape" in summary and hasattr(value, "columns"):
            names = getattr(value, "column_names", None) or value.columns
            summary["columns"] = [_text(str(name), 100) for name in names[:_MOST_COLUMNS]]
    with suppress(Exception):
        # The default `repr` holds an address, and would make equal objects differ.
        has_repr = any("__repr__" in vars(kind) for kind in type(value).__mro__[:-1])
        if has_repr and (is_brief or size_bytes < _LARGEST_SHOWN_BYTES):
            summary["preview"] = _text(repr(value), _PREVIEW_CHARACTERS)
    return summary


def _text(text: str, most: int) -> str:
    return (text if len(text) <= most else f"{text[:most]}…").encode(errors="replace").decode()


def checked(summary: Node) -> Node:
    """To be stored again. What came from outside must not be taken for a tagged value then."""
    kept: Node = {"bytes": int(summary["bytes"])}
    for name, kind in (("shape", int), ("columns", str)):
        if name in summary:
            kept[name] = [kind(each) for each in summary[name]]
    return kept | {"preview": str(summary["preview"])} if "preview" in summary else kept
