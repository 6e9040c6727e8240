import collections
import datetime as dt
from dataclasses import dataclass

import numpy as np
import orjson
import pydantic
import pytest

from localworld.codec import MAX_BYTES, decode, encode, same, to_plain
from localworld.errors import TooLarge, UndecodableValue, UnsupportedValue


@dataclass
class Holder:
    item: object


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Text(str):
    pass


class Seasonal(dt.tzinfo):
    def utcoffset(self, moment):
        return moment and dt.timedelta(hours=1)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (collections.ChainMap(), "collections.ChainMap"),
        (Text("a"), "Text"),
        ({Text("a"): 1}, "Text"),
        (Holder, "type"),
        (np.ma.array([1]), "MaskedArray"),
        (np.zeros(1, dtype=[("a", object)]), "dtype"),
        (dt.datetime(2030, 1, 1, tzinfo=Seasonal()), "Seasonal"),
        (Login(password="x"), "SecretStr"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_unsupported_value_is_named_with_its_path(value, named):
    with pytest.raises(UnsupportedValue, match=rf"^the result, at \['a'\]\[1\]\.item.*{named}"):
        encode({"a": [0, Holder(value)]}, "the result")


def test_a_wrapper_names_the_argument():
    with pytest.raises(UnsupportedValue, match=r"at paths\[0\]:"):
        encode({"paths": [print]}, wrapped=True)
    with pytest.raises(UnsupportedValue, match=r"at args\[1\]:"):
        encode([0, print], wrapped=True)


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {1: v}, Holder])
def test_a_hundred_levels_fit_and_no_more(wrap):
    value = "\ud800"
    for _ in range(100):
        value = wrap(value)
    assert decode(encode(value)) == value
    for wrapper in ([value], {"a": value}, {"*rest": [value]}):
        assert decode(encode(wrapper, wrapped=True)) == wrapper
    with pytest.raises(TooLarge, match="100 levels"):
        encode(wrap(value))


def test_a_cycle():
    value = {}
    value["*a"] = [value, value]
    with pytest.raises(TooLarge, match="contains itself"):
        encode(value, wrapped=True)


def test_shared_parts_are_refused_before_they_are_expanded():
    value = 1
    for _ in range(60):
        value = [value, value]
    text = "x" * 2**20
    for huge in (value, [text] * 10**5, [text, 1] * 10**5, np.broadcast_to(0, (10**6, 10**6))):
        with pytest.raises(TooLarge, match="64 MiB"):
            encode(huge)


def test_the_size_limit_is_exact():
    assert len(encode("x" * (MAX_BYTES - 2))) == MAX_BYTES
    with pytest.raises(TooLarge):
        encode("x" * (MAX_BYTES - 3) + "\n")


@pytest.mark.parametrize(
    "node",
    [
        {"$lw": []},
        {"$lw": "pickle"},
        {"$lw": "tuple", "value": "abc"},
        {"$lw": "bytes", "value": 1},
        {"$lw": "dict", "keys": [1], "values": []},
        {"$lw": "timedelta", "days": 10**12, "seconds": 0, "microseconds": 0},
        {"$lw": "dataclass", "class": "builtins:dict"},
        {"$lw": "ndarray", "shape": [1], "dtype": "|O", "value": "AAAAAAAAAAA="},
        {"$lw": "ndarray", "shape": [10**12], "dtype": "<i8", "value": ""},
    ],
)
def test_a_malformed_tag(node):
    payload = orjson.dumps([node])
    for reader in (decode, to_plain):
        with pytest.raises(UndecodableValue):
            reader(payload)
    assert not same(payload, b"[1]")


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"[" * 1000 + b'"$lw"' + b"]" * 1000,
        b'{"$lw":"set","value":[[]]}',
        b'{"$lw":"datetime","value":"2030-01-01","zone":"../x"}',
        b'{"$lw":"dataclass","class":"fractions:Fraction","fields":{}}',
    ],
    ids=range(5),
)
def test_a_payload_that_cannot_be_rebuilt(payload):
    with pytest.raises(UndecodableValue):
        decode(payload)
