"""Blobs on their way from and to a client by URL. They share the RPC's path, and its token.

`POST ?blob=&size=&pin=` pins one and says whether it is there, `PUT` sends it, `GET` fetches it,
and `DELETE ?pin=` releases the pin. An upload is only bytes: no envelope from outside has a pickle.
"""

import asyncio
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from localworld.blobs.envelope import HASH, Blob
from localworld.blobs.store import CHUNK_BYTES, UPLOAD
from localworld.client.values import Values
from localworld.errors import CorruptRecord, InvalidInput
from localworld.http import downloads, exchange

T = TypeVar("T")

_PIN = re.compile(f"{UPLOAD}-[0-9a-f]{{24}}")
_SIZE = re.compile("[0-9]{1,18}")


async def answer(request: Request, values: Values) -> Response:
    if request.method == "GET":
        blob = _blob(request)
        about = {"content-type": "application/octet-stream", "content-length": str(blob.size)}
        headers = exchange.HEADERS | about
        return await downloads.streamed(lambda: values.reading().store.chunks(blob), headers)
    if request.method == "POST":
        blob, pin = _blob(request), _field(request, "pin", _PIN)
        there = await _on_own_thread(lambda: _pin_if_there(values, blob, pin))
        return JSONResponse(there, headers=exchange.HEADERS)
    if request.method == "PUT":
        blob, pin, body = _blob(request), _field(request, "pin", _PIN), _Body(request)
        await _on_own_thread(lambda: _store(values, blob, pin, body))
    elif request.method == "DELETE":
        pin = _field(request, "pin", _PIN)
        await _on_own_thread(lambda: values.reading().store.release(pin))
    else:
        raise exchange.wrong_method("GET, POST, PUT, DELETE")
    return Response(status_code=204, headers=exchange.HEADERS)


def _field(request: Request, name: str, pattern: re.Pattern[str]) -> str:
    if not pattern.fullmatch(given := request.query_params.get(name, "")):
        raise InvalidInput(f"`{name}` must match {pattern.pattern}, and {given[:100]!r} does not")
    return given


def _blob(request: Request) -> Blob:
    return Blob(_field(request, "blob", HASH), int(_field(request, "size", _SIZE)))


def _pin_if_there(values: Values, blob: Blob, pin: str) -> bool:
    store = values.locate().store
    try:
        with store.writer(pin) as writer:
            writer.keep(blob)
        store.path(blob)  # one that is damaged is sent again, and so mended
    except CorruptRecord:
        return False
    return True


def _store(values: Values, blob: Blob, pin: str, body: "_Body") -> None:
    with values.locate().store.writer(pin) as writer:
        if writer.put_stream(body.chunks(blob.size)) != blob:
            raise InvalidInput(f"the upload does not match the hash {blob.hash} and its size")


class _Body:
    """A request's body for another thread. No more is read than that has asked for."""

    def __init__(self, request: Request) -> None:
        self._pieces = request.stream()
        self._loop = asyncio.get_running_loop()

    async def _next(self) -> bytes:
        chunk = bytearray()
        while len(chunk) < CHUNK_BYTES:
            try:
                async with asyncio.timeout(exchange.SILENCE_SECONDS):
                    chunk += await anext(self._pieces)
            except StopAsyncIteration:
                break
            except TimeoutError:
                raise exchange.silent_caller() from None
        return bytes(chunk)

    def chunks(self, most_bytes: int) -> Iterator[bytes]:
        size = 0
        while chunk := asyncio.run_coroutine_threadsafe(self._next(), self._loop).result():
            if (size := size + len(chunk)) > most_bytes:
                raise InvalidInput(f"the upload is longer than its size of {most_bytes:,} bytes")
            yield chunk


async def _on_own_thread(work: Callable[[], T]) -> T:
    """Slow callers must not use up the pool that other requests need."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, name="localworld-upload", daemon=True).start()
    return await asyncio.wrap_future(done)
