"""Any object that has no form of its own, as a pickle whose large buffers are blobs."""

import io
import pickle
import sys
import weakref
from contextlib import suppress
from functools import cache
from typing import Any

from blake3 import blake3

from localworld.blobs import mapping
from localworld.blobs.envelope import Blob
from localworld.blobs.store import LEAST_BYTES, BlobStore
from localworld.codec import summaries
from localworld.codec.context import Reading, Writing
from localworld.codec.libraries import numpy_arrays
from localworld.codec.tags import TAG, Node, ValueFault, part, type_name
from localworld.errors import LocalWorldError, UndecodableValue
from localworld.text import printable

# By ID, the objects that a workflow was given: the node, its store, and how each pickled then.
_given: dict[int, tuple[Node, BlobStore, bytes]] = {}


class _Reducing:
    """What both picklers add."""

    modules: set[str]

    def reducer_override(self, value: Any) -> Any:
        owner = value if isinstance(value, type) or callable(value) else type(value)
        self.modules.add(str(getattr(owner, "__module__", "")).partition(".")[0])
        if (reduced := numpy_arrays.reduce(value)) is not None:
            return reduced
        inherited = getattr(super(), "reducer_override", None)
        return inherited(value) if inherited else NotImplemented


class _Pickler(_Reducing, pickle.Pickler):
    pass


@cache
def _by_value_pickler() -> type:
    import cloudpickle  # type: ignore[import-untyped]

    return type("_ByValuePickler", (_Reducing, cloudpickle.Pickler), {})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A worker imports the user's script under the name that `multiprocessing` gives it.
        if module == "__mp_main__" and module not in sys.modules:
            module = "__main__"
        return super().find_class(module, name)


def _dump(value: object) -> tuple[memoryview, list[memoryview], set[str]]:
    """The pickle, its large buffers, and the packages that it refers to."""

    def dump_with(kind: type) -> tuple[memoryview, list[memoryview], set[str]]:
        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= LEAST_BYTES:
                buffers.append(raw)
            return raw.nbytes < LEAST_BYTES

        buffers: list[memoryview] = []
        pickler = kind(file := io.BytesIO(), 5, buffer_callback=in_band)
        pickler.modules = set()
        pickler.dump(value)
        return file.getbuffer(), buffers, pickler.modules

    try:
        return dump_with(_Pickler)
    except (pickle.PicklingError, AttributeError):  # such as a lambda, or a local class
        return dump_with(_by_value_pickler())


def _fingerprint(data: memoryview, buffers: list[memoryview]) -> bytes:
    hasher = blake3(data)
    for buffer in buffers:
        found = mapping.unchanged_blob(buffer)
        hasher.update(bytes.fromhex(found[0].hash) if found else blake3(buffer).digest())
    return hasher.digest()


def write(value: object, writing: Writing) -> Node:
    try:
        data, buffers, modules = _dump(value)
    except LocalWorldError:
        raise
    except Exception as error:  # each `__reduce__` raises its own
        kind = type_name(type(value))
        raise ValueFault(f"a value of type {kind} cannot be pickled: {error}"[:300]) from error
    writing.has_pickle = True
    if (given := _given.get(id(value))) and given[2] == _fingerprint(data, buffers):
        # Pickled again it might give other bytes, which would be stored again and compare unequal.
        node, source, _ = given
        for stored in (node, *node.get("buffers", ())):
            if "blob" in stored:
                writing.kept(Blob(stored["blob"], stored["size"]), source)
        return node | {"passed_on": True}
    node = {TAG: "pickle", "type": type_name(type(value)), **writing.data(data)}
    if buffers:
        node["buffers"] = [writing.blob(buffer) for buffer in buffers]
    node["summary"] = summaries.of(value, len(data) + sum(map(len, buffers)))
    if versions := {name: version for name in sorted(modules) if (version := _version(name))}:
        node["libraries"] = versions
    return node


def _version(package: str) -> str | None:
    version = vars(sys.modules[package]).get("__version__") if package in sys.modules else None
    return version if type(version) is str and package not in sys.stdlib_module_names else None


def read(node: Node, reading: Reading) -> Any:
    kind, context = printable(part(node, "type", str)[:200]), reading.context
    if not reading.envelope.has_pickle:
        raise UndecodableValue(f"the {kind} is a pickle from a source that may not send one")
    if not (context and context.allow_pickle):
        raise UndecodableValue(
            f"the {kind} is stored as a pickle, and loading one runs code; "
            "that needs allow_pickle=True"
        )
    data, buffers = reading.data(node), [reading.data(each) for each in node.get("buffers", ())]
    try:
        value = _Unpickler(io.BytesIO(data), buffers=buffers).load()
    except Exception as error:
        cause = printable(f"{type(error).__name__}: {error}"[:300])
        raise UndecodableValue(
            f"the {kind} cannot be unpickled: {cause}{_versions(node)}"
        ) from error
    if context.tracks_objects:
        with suppress(Exception):  # it takes no weak reference, or does not pickle a second time
            _track(value, node, context.store)
    return value


def _track(value: object, node: Node, store: BlobStore) -> None:
    weakref.finalize(value, _given.pop, id(value), None).atexit = False
    stored = {name: each for name, each in node.items() if name != "passed_on"}
    _given[id(value)] = (stored, store, _fingerprint(*_dump(value)[:2]))


def _versions(node: Node) -> str:
    needed = [
        f"{name} {version} (here {_version(name) or 'missing'})"
        for name, version in node.get("libraries", {}).items()
    ]
    return printable(f". It was stored with {', '.join(needed)}") if needed else ""
