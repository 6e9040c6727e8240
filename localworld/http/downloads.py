"""Replies that are read on a thread as they are sent, so that their size does not matter."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from localworld.client.file_names import file_name
from localworld.client.values import Values
from localworld.codec.export import export


class _Download(StreamingResponse):
    """It has a thread of its own, so that slow ones cannot use up a pool that others need."""

    def __init__(self, headers: dict[str, str]) -> None:
        super().__init__(self._body(), headers=headers)
        self._thread = ThreadPoolExecutor(1, "localworld-download")
        self._chunks: Iterator[bytes] = iter(())
        self._next: bytes | None = None

    async def begin(self, chunks: Callable[[], Iterator[bytes]]) -> None:
        """Reads the first chunk, so that a missing or damaged blob is an error's reply."""

        def first() -> bytes | None:
            self._chunks = iter(chunks())
            return next(self._chunks, None)

        try:
            self._next = await asyncio.wrap_future(self._thread.submit(first))
        except BaseException:
            self._end()
            raise

    async def _body(self) -> AsyncIterator[bytes]:
        while self._next is not None:
            yield self._next
            self._next = await asyncio.wrap_future(self._thread.submit(self._read))

    def _read(self) -> bytes | None:
        return next(self._chunks, None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._end()

    def _end(self) -> None:
        self._thread.submit(lambda: getattr(self._chunks, "close", bool)())
        self._thread.shutdown(wait=False)


async def streamed(chunks: Callable[[], Iterator[bytes]], headers: dict[str, str]) -> Response:
    response = _Download(headers)
    await response.begin(chunks)
    return response


async def exported(values: Values, payload: bytes, stem: str, headers: dict[str, str]) -> Response:
    """The value as a file in its natural format. `stem` names one that has no name of its own."""
    response = _Download(headers)

    def chunks() -> Iterator[bytes]:
        file = export(payload, values.reading().store)
        response.headers["content-type"] = file.media_type
        response.headers["content-disposition"] = _attachment(file_name(file.name, stem))
        response.headers["content-length"] = str(file.size)
        return file.chunks()

    await response.begin(chunks)
    return response


def _attachment(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    exact = "" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}"
    return f'attachment; filename="{plain}"{exact}'
