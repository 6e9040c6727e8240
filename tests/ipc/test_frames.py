import random
import socket
import struct

import pytest

from localworld.ipc import frames
from localworld.ipc.channel import Channel
from localworld.ipc.reactor import Reactor
from localworld.model.events import Event
from localworld.system.clock import Clock

LEAVES = [None, True, 0, -1.5, "", "\0", "\x001]", b"", b"\0", b"{}", b"x" * 70_000, [0, 1], [], {}]


def value(chance, depth):
    kind = chance.randrange(3) if depth else 0
    if kind == 0:
        return chance.choice(LEAVES)
    items = [value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return items if kind == 1 else dict(zip(["$at", "\0", "k"], items, strict=False))


def packed(message):
    return b"".join(frames.pack(message))


def test_any_message_comes_back_however_the_stream_is_cut():
    chance = random.Random(1)
    for _ in range(300):
        messages = [{"$at": value(chance, 4), "b": value(chance, 2)} for _ in range(3)]
        stream, parser, parsed = b"".join(map(packed, messages)), frames.Parser(), []
        while stream:
            size = chance.choice([1, 5, 13, 100_000]) if len(stream) < 500 else 30_001
            parsed += parser.feed(stream[:size])
            stream = stream[size:]
        assert parsed == messages
        assert not parser.midway


def test_a_dataclass_travels_as_an_object():
    (parsed,) = frames.Parser().feed(packed({"events": [Event("a", payload=b"1")]}))
    assert parsed["events"][0]["payload"] == b"1"


def test_damage_gives_objects_or_one_kind_of_error():
    chance = random.Random(2)
    for _ in range(5000):
        frame = bytearray(packed({"a": [b"12", {"b": b""}], "c": "d", "e": b"345"}))
        for _ in range(chance.randrange(1, 4)):
            frame[chance.randrange(len(frame))] = chance.choice(b'\0\1\xff[]{}",:-.19e\\')
        try:
            assert all(type(message) is dict for message in frames.Parser().feed(frame))
        except frames.BadFrame:
            continue


@pytest.mark.parametrize(
    "start", [struct.pack("<IQ", 2**32 - 1, 0) + b"{", struct.pack("<IQ", 2, 2**63) + b"{"]
)
def test_a_huge_size_is_refused_before_the_rest_comes(start):
    with pytest.raises(frames.BadFrame, match="too large"):
        frames.Parser().feed(start)


def test_a_message_that_cannot_be_packed_drops_its_connection_later():
    reactor, closed = Reactor(Clock()), []
    ours, theirs = socket.socketpair()
    with theirs:
        channel = Channel(reactor, ours, print, lambda: closed.append(True))
        channel.send({"text": "\ud800"})
        channel.send({"after": "a gap"})
        assert not closed
        reactor.turn(0)
        assert (closed, theirs.recv(1)) == ([True], b"")
    reactor.close()
