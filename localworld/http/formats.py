"""Calls and outputs as bytes: plain JSON for any program, and frames for the Python client.

Inside the World a payload is `bytes` of the codec's JSON. A frame carries those as they are. In
plain JSON a payload is written in place, and is known by its field's name, which means the same in
every operation.
"""

import json
from collections.abc import Callable
from typing import Any, NoReturn

import orjson

from localworld.blobs.store import BlobStore
from localworld.client.sending import Sending
from localworld.client.transports.http import FRAME_TYPE
from localworld.client.values import Values
from localworld.codec import MAX_DEPTH, to_plain
from localworld.codec.tags import MARKER
from localworld.errors import InvalidInput, TooLarge, UndecodableValue
from localworld.http.outside_values import admit
from localworld.ipc import frames
from localworld.ipc.frames import Message

Call = tuple[str, Message]

PAYLOAD_FIELDS = frozenset({"args", "kwargs", "payload", "request", "value"})
PAYLOAD_LIST_FIELDS = frozenset({"values"})
_MAX_LIST_ITEMS = 100_000


def _too_deep() -> TooLarge:
    return TooLarge(f"the request is nested more than {MAX_DEPTH} levels deep")


def _call(message: Any) -> Call:
    if type(message) is not dict or type(message.get("method")) is not str:
        raise InvalidInput('the request must look like {"method": "runs.get", "input": {...}}')
    if unknown := message.keys() - {"method", "input", "id"}:  # an `id` is ignored
        raise InvalidInput(f"the request has the unknown field {min(unknown)[:100]!r}")
    input = message.get("input")
    if input is not None and type(input) is not dict:
        raise InvalidInput("the request's input must be an object")
    return message["method"], input or {}


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _read_json(body: bytes, sending: Sending) -> Call:
    try:
        # Unlike orjson, json keeps integers of any size.
        message = json.loads(body.decode(), parse_constant=_refuse_constant)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise InvalidInput(f"the request is not valid JSON: {error}") from None
    method, input = _call(message)
    _encode_payloads(input, sending)
    for name, items in input.items():
        if type(items) is list:
            if len(items) > _MAX_LIST_ITEMS:
                raise TooLarge(f"{name[:100]} has more than {_MAX_LIST_ITEMS:,} items")
            if name in PAYLOAD_LIST_FIELDS:
                items[:] = [sending.encode(item, f"{name}[{n}]") for n, item in enumerate(items)]
            for item in items:
                if type(item) is dict:  # one of a batch
                    _encode_payloads(item, sending)
    try:
        orjson.dumps([method, input], default=len)  # what the socket and storage can carry
    except TypeError as error:
        raise InvalidInput(f"the request does not fit, outside its values: {error}") from None
    return method, input


def _encode_payloads(fields: Message, sending: Sending) -> None:
    for name in fields.keys() & PAYLOAD_FIELDS:
        value = _webhook_request(fields[name]) if name == "request" else fields[name]
        fields[name] = sending.encode(value, name, wrapped=name in ("args", "kwargs"))


def _webhook_request(given: Any) -> Message:
    """Any other shape would fail the workflow that receives it. JSON has no bytes for the body."""
    match given:
        case {"method": str(), "url": str(), "headers": list(headers), "body": str(body)} if all(
            type(pair) is list and list(map(type, pair)) == [str, str] for pair in headers
        ):
            return {**given, "body": body.encode(errors="replace")}
    raise InvalidInput("request needs the strings method, url and body, and pairs as headers")


def _plain_json(payload: bytes, store: BlobStore | None, on_summary: Callable[[], object]) -> bytes:
    if MARKER not in payload:
        return payload
    try:
        return json.dumps(to_plain(payload, store, on_summary)).encode()
    except UndecodableValue:  # such as an array, where NumPy is not installed
        on_summary()
        return payload


def _write_json(output: Any, values: Values) -> bytes:
    payloads = payloads_in(output)
    store, beside = values.store_for(*payloads), dict[str, bool]()
    # Made first, since orjson would hide the error of a blob that is damaged.
    plain = {p: _plain_json(p, store, lambda: beside.update(summarized=True)) for p in payloads}
    return orjson.dumps(
        {"output": output, **beside},
        default=lambda payload: orjson.Fragment(plain[payload]),
        option=orjson.OPT_APPEND_NEWLINE,
    )


def _read_frame(body: bytes, sending: Sending) -> Call:
    parser = frames.Parser(frames.REQUEST)
    payloads: list[bytes] = []
    try:
        messages = parser.feed(body)
        if len(messages) != 1 or parser.midway:
            raise ValueError("its sizes do not add up")
        orjson.dumps(messages, default=payloads.append)
        for payload in payloads:
            admit(payload, sending)
    except InvalidInput:
        raise
    except frames.BadFrame as error:
        raise InvalidInput(str(error)) from None
    except orjson.JSONEncodeError:
        raise _too_deep() from None
    except ValueError as error:
        raise InvalidInput(f"the request is not a valid frame: {error}") from None
    return _call(messages[0])


def _write_frame(output: Any, _: Values) -> bytes:
    return b"".join(frames.pack({"output": output}))


def payloads_in(output: Any) -> list[bytes]:
    payloads: list[bytes] = []
    orjson.dumps(output, default=payloads.append)
    return payloads


BY_MEDIA_TYPE: dict[
    str, tuple[Callable[[bytes, Sending], Call], Callable[[Any, Values], bytes]]
] = {
    "application/json": (_read_json, _write_json),
    FRAME_TYPE: (_read_frame, _write_frame),
}
