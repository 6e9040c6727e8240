"""The webhook endpoint. Its callers are strangers, whose only credential is the URL."""

import logging
import re
from functools import partial
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from localworld import errors
from localworld.blobs.envelope import has_envelope
from localworld.client.sending import Sending
from localworld.client.transports.interface import PATIENCE_SECONDS, AsyncTransport
from localworld.codec import ValueContext, decode
from localworld.http import exchange
from localworld.http.ui.access import without_sessions
from localworld.ipc.frames import Message
from localworld.model.names import check_name, new_id
from localworld.text import printable
from localworld.units import Duration, seconds

MAX_BODY_BYTES = 32 << 20
REPLY_SECONDS = 60.0
_LONGEST_POLL_SECONDS = 3600.0

# Link checkers and browsers send these unasked, so only a webhook that names one receives it.
_PROBES = ("HEAD", "OPTIONS")
_ALL_METHODS = "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"
# A reply may echo a stranger's text, on an origin that serves other pages too.
_REPLY_HEADERS = exchange.HEADERS | {
    "content-security-policy": "sandbox allow-forms",
    "referrer-policy": "no-referrer",
}
_SERVERS_OWN = {
    *("connection", "content-length", "date", "keep-alive", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
}
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+")
_NOT_IN_HEADER = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")

log = logging.getLogger("localworld")


class Webhooks(exchange.Endpoint):
    def __init__(self, transport: AsyncTransport, reply_timeout: Duration) -> None:
        self._transport = transport
        self._reply_seconds = seconds("reply_timeout", reply_timeout)
        if self._reply_seconds > _LONGEST_POLL_SECONDS:
            raise errors.InvalidInput("reply_timeout must be at most an hour")

    async def answer(self, request: Request) -> Response:
        try:
            return await self._answer(request)
        except (
            errors.HookNotFound
        ):  # one message, so that a plain hook's token cannot be told from none
            raise errors.HookNotFound("there is no webhook at this URL") from None
        except (errors.InvalidInput, errors.Refused):
            raise
        except errors.LocalWorldError as error:  # its message may name paths and hosts
            log.warning("a webhook request failed: %s", printable(str(error)))
            later = errors.Unavailable("the request cannot be handled now; try again later")
            raise exchange.Refusal(later, later.status, {"retry-after": "5"}) from None

    async def _answer(self, request: Request) -> Response:
        method, token = request.method, _token(request)
        # No webhook names "*", so asking for that tells which method it does name, if any.
        asked = {"token": token, "method": "*" if method in _PROBES else method}
        allowed = (await self._transport.call("webhooks.check", asked))["allow"]
        if allowed not in (None, method):
            raise exchange.wrong_method(allowed)
        if allowed is None and method in _PROBES:
            return Response(headers=_REPLY_HEADERS | {"allow": _ALL_METHODS})
        # With a key, the transport may send the request again after a reconnect.
        key = check_name("Idempotency-Key", request.headers.get("idempotency-key") or new_id("key"))
        delivery = {"token": token, "method": method, "key": key}
        async with Sending(self._transport.values, allow_pickle=False) as sending:
            accepted = await self._transport.call(
                "webhooks.deliver", delivery | {"request": await _payload(request, sending)}
            )
        if accepted.get("allow"):
            raise exchange.wrong_method(accepted["allow"])
        reply = accepted["response"]
        if reply is None and accepted["manual"]:
            reply = await exchange.while_connected(request, self._manual_reply(accepted))
        if reply is None:
            return Response(status_code=202, headers=_REPLY_HEADERS)
        decoding = partial(self._decode, reply)
        return _response(
            await exchange.convert(len(reply), decoding, has_blobs=has_envelope(reply))
        )

    def _decode(self, reply: bytes) -> Any:
        store = self._transport.values.store_for(reply)
        return decode(reply, ValueContext(store, allow_pickle=False) if store else None)

    async def _manual_reply(self, accepted: Message) -> bytes:
        wait = self._reply_seconds
        asked = {"run_id": accepted["run_id"], "slot": accepted["slot"], "timeout": wait}
        try:
            waited = await self._transport.call("webhooks.response", asked, wait + PATIENCE_SECONDS)
        except errors.Busy:  # a 503 would have the sender deliver it again
            crowded = errors.Unavailable(
                "the request was accepted, but there is no room to await a reply"
            )
            raise exchange.Refusal(crowded, 504, {"connection": "close"}) from None
        reply: bytes | None = waited["response"]
        if reply is not None:
            return reply
        if waited["ended"]:
            ended = errors.Refused("the request was accepted, but the run ended with no reply")
            raise exchange.Refusal(ended, 410)
        late = errors.Unavailable(f"the request was accepted, but got no reply in {wait:g} s")
        raise exchange.Refusal(late, 504)


def _token(request: Request) -> str:
    try:
        return check_name("a token", request.scope["path"].rpartition("/")[2])
    except errors.InvalidInput:
        raise errors.HookNotFound from None


async def _payload(request: Request, sending: Sending) -> bytes:
    body, scope = await exchange.read_body(request, MAX_BODY_BYTES), request.scope
    url = f"{scope['scheme']}://{request.headers.get('host', '')}{quote(scope['path'])}"
    if query := scope["query_string"].decode("latin-1"):
        url += f"?{query}"
    headers = without_sessions(request.headers.items())
    fields = {"method": request.method, "url": url, "headers": headers, "body": body}
    return await exchange.convert(len(body), lambda: sending.encode(fields, "the request"))


def _response(reply: Any) -> Response:
    status = reply["status"]
    if not 200 <= status <= 599:
        raise errors.UndecodableValue(f"the workflow's reply has the status {status}")
    response = Response(b"" if status in (204, 205, 304) else reply["body"], status)
    headers = [(name.lower(), value.strip(" \t")) for name, value in reply["headers"]]
    named = {name for name, _ in headers}
    headers += [header for header in _REPLY_HEADERS.items() if header[0] not in named]
    for name, value in headers:
        if not _HEADER_NAME.fullmatch(name) or _NOT_IN_HEADER.search(value):
            log.warning("a webhook's reply goes without its malformed header %a", name[:100])
        elif name not in _SERVERS_OWN:
            response.raw_headers.append((name.encode(), value.encode()))
    return response
