"""Encodes a request's values, and pins their blobs. A value that has none costs no I/O."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Self, cast

from localworld.blobs.envelope import Blob, envelope_of
from localworld.blobs.store import PROCESS, BlobStore, BlobWriter, new_pin
from localworld.client.values import Values
from localworld.codec import ValueContext, encode
from localworld.errors import LocalWorldError, Unavailable

_IN_DOUBT_SECONDS = 600.0  # after which a request that got no answer is no longer going to commit


class Sending:
    """Encodes the values of one request, and keeps their blobs pinned until it is answered."""

    def __init__(self, values: Values, *, allow_pickle: bool = True) -> None:
        self._values = values
        self._allow_pickle = allow_pickle and values.allow_pickle and values.sends_pickles
        self._ended = self._unsent = False
        self.in_doubt = False  # the request got no answer, and may yet be committed
        self.pin: str | None = None  # once there is a blob

    @cached_property
    def context(self) -> ValueContext:
        return self._values.locate()

    def encode(self, value: object, what: str = "the value", *, wrapped: bool = False) -> bytes:
        store = cast(BlobStore, _StoreOnDemand(self))
        try:
            payload = encode(value, what, ValueContext(store, self._allow_pickle), wrapped=wrapped)
            if envelope_of(payload).has_pickle and not self.context.allow_pickle:
                return encode(value, what, ValueContext(store, False), wrapped=wrapped)
            return payload
        except BaseException:
            self._unsent = True
            raise
        finally:
            if self._ended:  # the caller was cancelled, and left this thread behind
                self.release()

    def keep(self, blobs: list[Blob]) -> None:
        """Pin blobs that are in the store already. A missing one raises `CorruptRecord`."""
        with _WriterOnDemand(self) as writer:
            for blob in blobs:
                writer.keep(blob)

    def open_writer(self, stack: ExitStack) -> BlobWriter:
        store = self.context.store
        self.pin = self.pin or new_pin(PROCESS)
        return stack.enter_context(store.writer(self.pin))

    def release(self) -> None:
        if self.pin:
            self.context.store.release(self.pin)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        self._ended = True
        refused = isinstance(error, LocalWorldError) and not isinstance(error, Unavailable)
        if self._unsent or ((error is None or refused) and not self.in_doubt):
            self.release()
        elif self.pin:
            timer = threading.Timer(_IN_DOUBT_SECONDS, self.release)
            timer.daemon = True
            timer.start()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        import asyncio

        self._ended = True
        if self.pin:
            await asyncio.shield(asyncio.to_thread(self.__exit__, kind, error))


class _StoreOnDemand:
    """Stands in for the store, which is not looked for until the encoder has a blob."""

    def __init__(self, sending: Sending) -> None:
        self._sending = sending

    def writer(self, _: str) -> _WriterOnDemand:
        return _WriterOnDemand(self._sending)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sending.context.store, name)


class _WriterOnDemand(ExitStack):
    def __init__(self, sending: Sending) -> None:
        super().__init__()
        self._sending = sending
        self._writer: BlobWriter | None = None

    def __getattr__(self, name: str) -> Any:
        self._writer = self._writer or self._sending.open_writer(self)
        return getattr(self._writer, name)
