"""`lw.put` and `lw.Ref`: a stored value that is passed around without being loaded."""

from typing import Any, Generic, TypeVar

from localworld.blobs.envelope import envelope_of
from localworld.codec import summaries
from localworld.codec.context import Reading, ValueContext
from localworld.codec.handles import Handle, refuse_in_workflow
from localworld.codec.tags import TAG, Node, part, type_name
from localworld.errors import UndecodableValue, UsageError
from localworld.text import printable

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")


class Ref(Handle, Generic[T_co]):
    """What `put` gives. A workflow passes it on; a step or a client calls `get`."""

    def __init__(self, *_: object) -> None:
        raise UsageError("a Ref comes from lw.put(value)")

    def get(self) -> T_co:
        """A fresh copy of the value."""
        from localworld.codec.decoding import decode

        refuse_in_workflow("Ref.get()")
        value: T_co = decode(payload_of(self), self._context)
        return value

    def __repr__(self) -> str:
        return f"<Ref to a {printable(self._node['type'])}, {self._node['blob'][:12]}>"

    @classmethod
    def _checked(cls, node: Node, reading: Reading) -> Node:
        blobs = part(node, "blobs", dict)
        for hash, size in ((node["blob"], node["size"]), *blobs.items()):
            reading.blob({TAG: "ref", "blob": hash, "size": size})
        if part(node, "pickle", bool) and not reading.envelope.has_pickle:
            raise UndecodableValue("the Ref is to a pickle from a source that may not send one")
        kept = {name: node[name] for name in (TAG, "blob", "size", "blobs", "pickle")}
        summary = summaries.checked(part(node, "summary", dict))
        return kept | {"type": part(node, "type", str), "summary": summary}


def payload_of(ref: Ref[Any]) -> bytes:
    """It gets no right that the value which held the Ref lacked."""
    payload = b"".join(ref._context.store.chunks(ref._blob))
    envelope = envelope_of(payload)
    if envelope.has_pickle and not ref._node["pickle"]:
        raise UndecodableValue("the Ref is to a pickle from a source that may not send one")
    if not dict(envelope.blobs).items() <= ref._node["blobs"].items():
        raise UndecodableValue("the Ref's value names a blob that is not in its list")
    return payload


def put(value: T) -> Ref[T]:
    """Store a value, in a step or a client, and give a reference to it."""
    from localworld.codec.encoding import encode

    def make(context: ValueContext) -> Node:
        payload = encode(value, "the value of put()", context)
        context.pinned = True
        with context.store.writer(context.pin) as writer:
            blob = writer.put(memoryview(payload))
        envelope = envelope_of(payload)
        blobs = dict(sorted(envelope.blobs))
        node = {TAG: "ref", "blob": blob.hash, "size": blob.size, "blobs": blobs}
        summary = summaries.of(value, blob.size + sum(blobs.values()))
        kind = type_name(type(value))
        return node | {"pickle": envelope.has_pickle, "type": kind, "summary": summary}

    refuse_in_workflow("put()")
    ref: Ref[T] = Ref.__new__(Ref)
    ref._create(make)
    return ref
