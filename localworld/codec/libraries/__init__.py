"""One file for each outside library. None is imported before one of its values is met."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from localworld.codec.context import Reading, Writing
from localworld.codec.tags import Node

# A module has `write(value, writing)`, which gives None for a value to be pickled, and `read`.
_BY_PACKAGE: dict[str, str] = {}
_BY_TAG: dict[str, str] = {}


def write(value: object, writing: Writing) -> Node | None:
    module = _BY_PACKAGE.get(type(value).__module__.partition(".")[0])
    return import_module(module).write(value, writing) if module else None


def reader_for(tag: str) -> Callable[[Node, Reading], Any] | None:
    return import_module(_BY_TAG[tag]).read if tag in _BY_TAG else None
