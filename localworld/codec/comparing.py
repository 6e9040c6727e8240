"""Whether two payloads hold the same input."""

import hashlib
from contextlib import suppress
from typing import Any

import orjson

from localworld.codec.classes import find_class, short_name
from localworld.codec.encoding import encode, sort_key
from localworld.codec.instances import defaults_of, stored_attributes
from localworld.codec.tags import TAG, Node, part, read
from localworld.errors import UndecodableValue


def same(a: bytes, b: bytes) -> bool:
    """Equal and of the same types, whatever the modules, the order of keys or fields added since.

    An instance's attributes beside its fields count too, and which of a model's fields were set.
    They do not if either side has no "vars": version 0.1.0 stored that one, and ignored them, so
    its live runs may differ in them. A payload that cannot be read is the same only as itself.
    """
    if a == b:
        return True
    # Classes are looked up last, since one side may name a class that cannot be found.
    for form in (_Form, _FormWithoutDefaults):
        with suppress(UndecodableValue, orjson.JSONEncodeError):
            first, second = form(whole=True), form(whole=True)
            if first.of(a) == second.of(b):
                return True
            lenient = None if first.saw_vars and second.saw_vars else form(whole=False)
            if lenient and first.saw_instance and lenient.of(a) == lenient.of(b):
                return True
    return False


def fingerprint(payload: bytes) -> bytes:
    """Equal for inputs that are the `same`, but for fields added since: it looks up no class."""
    with suppress(UndecodableValue, orjson.JSONEncodeError):
        payload = _Form(whole=True).of(payload)
    return hashlib.blake2b(payload, digest_size=20).digest()


class _Form:
    """Rewrites a tree so that what does not matter is gone or in a fixed order."""

    def __init__(self, *, whole: bool) -> None:
        self._whole = whole
        self.saw_instance = self.saw_vars = False

    def of(self, payload: bytes) -> bytes:
        return sort_key(read(payload, self.walk))

    def walk(self, node: Any) -> Any:
        if type(node) is list:
            return [self.walk(item) for item in node]
        if type(node) is not dict:
            return node
        tag = node.get(TAG)
        if tag in ("dataclass", "namedtuple", "model"):
            return self._instance(node)
        if tag == "enum":
            member = node["name"] if "name" in node else node["value"]
            return {TAG: tag, "class": short_name(part(node, "class", str)), "member": member}
        if tag in ("set", "frozenset"):
            return {TAG: tag, "value": sorted(self.walk(part(node, "value", list)), key=sort_key)}
        if tag == "dict":
            pairs = sorted(
                zip(self.walk(node["keys"]), self.walk(node["values"]), strict=True), key=sort_key
            )
            return {TAG: tag, "keys": [p[0] for p in pairs], "values": [p[1] for p in pairs]}
        return {key: self.walk(item) for key, item in node.items()}

    def _instance(self, node: Node) -> Node:
        self.saw_instance, self.saw_vars = True, self.saw_vars or "vars" in node
        form = {TAG: node[TAG], "class": short_name(part(node, "class", str))}
        form |= {"fields": self.fields(node), "extra": self.walk(node.get("extra"))}
        if self._whole and node[TAG] == "model":
            given = node["fields"].keys() - node.get("defaulted", ())
            form["given"] = sorted(name for name in given if name[:1] != "_")
        elif self._whole:
            form["vars"] = self.walk(stored_attributes(node))
        return form

    def fields(self, node: Node) -> Node:
        return {name: self.walk(item) for name, item in part(node, "fields", dict).items()}


class _FormWithoutDefaults(_Form):
    """Also drops fields that hold their default, which is what a missing field would get."""

    def __init__(self, *, whole: bool) -> None:
        super().__init__(whole=whole)
        self._defaults: dict[str, dict[str, bytes]] = {}

    def fields(self, node: Node) -> Node:
        if node["class"] not in self._defaults:
            self._learn(node[TAG], node["class"])
        defaults = self._defaults[node["class"]]
        return {
            name: item
            for name, item in super().fields(node).items()
            if name not in defaults or sort_key(item) != defaults[name]
        }

    def _learn(self, kind: str, name: str) -> None:
        known = self._defaults[name] = {}
        saw_vars = self.saw_vars
        with suppress(UndecodableValue):
            for field, default in defaults_of(kind, find_class(kind, name)).items():
                if default is not None:
                    with suppress(Exception):  # a default that cannot be made matches nothing
                        known[field] = self.of(encode(default({})))
        self.saw_vars = saw_vars  # that is about the payload, and not about a default
