"""What every endpoint does with a caller: read its body, notice that it has gone, refuse it."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from localworld.errors import Busy, InvalidInput, LocalWorldError, TooLarge, describe
from localworld.ipc import descriptors

T = TypeVar("T")

HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
BUSY_HEADERS = {"retry-after": "5", "connection": "close"}
SILENCE_SECONDS = 30.0
_INLINE_BYTES = 1 << 14  # too little to become a blob


class Refusal(Exception):
    """An error that needs a status or headers of HTTP's own."""

    def __init__(
        self, error: LocalWorldError, status: int, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(error)
        self.response = refusal(error, status, headers)


def refusal(
    error: LocalWorldError, status: int | None = None, headers: dict[str, str] | None = None
) -> Response:
    body = orjson.dumps({"error": describe(error)}, option=orjson.OPT_APPEND_NEWLINE)
    return Response(body, status or error.status, HEADERS | (headers or {}), "application/json")


def wrong_method(allowed: str) -> Refusal:
    return Refusal(InvalidInput(f"the HTTP method must be {allowed}"), 405, {"allow": allowed})


def silent_caller() -> Refusal:
    error = InvalidInput(f"no more of the request's body came for {SILENCE_SECONDS:g} s")
    return Refusal(error, 408, {"connection": "close"})


class Endpoint:
    """An ASGI app whose errors become replies."""

    async def answer(self, request: Request) -> Response:
        raise NotImplementedError

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        before = descriptors.for_connection.set(True)
        try:
            response = await self.answer(Request(scope, receive))
        except ClientDisconnect:
            response = Response(status_code=499)  # for middleware, which expects a reply
        except Refusal as refused:
            response = refused.response
        except LocalWorldError as error:
            response = refusal(error, headers=BUSY_HEADERS if isinstance(error, Busy) else None)
        finally:
            descriptors.for_connection.reset(before)
        await response(scope, receive, send)


async def read_body(request: Request, limit_bytes: int) -> bytes:
    """A body that is declared too large is refused before any of it is read."""
    too_large = TooLarge(f"the request's body is over the limit of {limit_bytes >> 20} MiB")
    declared = 0
    with suppress(ValueError):
        declared = int(request.headers.get("content-length", ""))
    if declared > limit_bytes:
        raise too_large
    body, loop = bytearray(), asyncio.get_running_loop()
    try:
        async with asyncio.timeout(SILENCE_SECONDS) as silence:
            async for piece in request.stream():
                body += piece
                if len(body) > limit_bytes:
                    raise too_large
                silence.reschedule(loop.time() + SILENCE_SECONDS)
    except TimeoutError:
        raise silent_caller() from None
    return bytes(body)


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Give the work up if the caller goes away. The body must have been read."""

    async def departure() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.create_task(work), asyncio.create_task(departure())
    try:
        await asyncio.wait((working, watching), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        watching.cancel()


async def convert(size_bytes: int, conversion: Callable[[], T], *, has_blobs: bool = False) -> T:
    """Large data is converted on a thread, so that other callers are served meanwhile."""
    if size_bytes < _INLINE_BYTES and not has_blobs:
        return conversion()
    return await asyncio.to_thread(conversion)
