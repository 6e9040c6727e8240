"""The RPC endpoint. It knows no operation: each is passed on to the World by name."""

import hashlib
import hmac

from starlette.requests import Request
from starlette.responses import Response

from localworld.client.transports.http import check_token
from localworld.client.transports.interface import PATIENCE_SECONDS, AsyncTransport
from localworld.codec import MAX_BYTES
from localworld.errors import InvalidInput, Unauthorized
from localworld.http import exchange, formats
from localworld.ipc.frames import Message

MAX_BODY_BYTES = MAX_BYTES + (1 << 20)
_LONGEST_POLL_SECONDS = 3600


def _digest(token: str) -> bytes:
    """Digests have one length, so comparing them does not give away the token's."""
    return hashlib.sha256(token.encode()).digest()


class Procedures(exchange.Endpoint):
    def __init__(self, transport: AsyncTransport, token: str) -> None:
        self._transport = transport
        self._token_digest = _digest(check_token(token))

    async def answer(self, request: Request) -> Response:
        self._authorize(request)
        if request.method != "POST":
            raise exchange.wrong_method("POST")
        media_type = _media_type(request)
        read, write = formats.BY_MEDIA_TYPE[media_type]
        body = await exchange.read_body(request, MAX_BODY_BYTES)
        method, input = await exchange.convert(len(body), lambda: read(body))
        call = self._transport.call(method, input, _patience(input))
        output = await exchange.while_connected(request, call)
        reply = await exchange.convert(formats.payload_bytes(output), lambda: write(output))
        return Response(reply, 200, exchange.HEADERS, media_type)

    def _authorize(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            problem = "the request has no `Authorization: Bearer` token"
        elif not hmac.compare_digest(_digest(given.strip()), self._token_digest):
            problem = "the bearer token is wrong"
        else:
            return
        error = Unauthorized(
            f"{problem}; pass the server's --token, or else the content of the file `token` "
            "in its directory"
        )
        raise exchange.Refusal(error, error.status, {"www-authenticate": "Bearer"})


def _media_type(request: Request) -> str:
    """Refuses the types that a page of another origin can send without a CORS preflight."""
    given = ",".join(request.headers.getlist("content-type"))
    media_type = given.partition(";")[0].strip().lower()
    if "," in given or media_type not in formats.BY_MEDIA_TYPE:
        problem = f"the request needs one `Content-Type: application/json`, not {given[:100]!r}"
        raise exchange.Refusal(InvalidInput(problem), 415)
    return media_type


def _patience(input: Message) -> float:
    """An operation that waits says for how long in `timeout`, or else waits up to a minute."""
    wait = input.get("timeout")
    if not (isinstance(wait, int | float) and 0 <= wait <= _LONGEST_POLL_SECONDS):
        wait = 60
    return wait + PATIENCE_SECONDS
