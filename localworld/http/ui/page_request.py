"""What a page is given: the request's query and form, and the way to the World."""

from dataclasses import dataclass
from typing import Any

from localworld.client.sending import Sending
from localworld.client.transports.interface import PATIENCE_SECONDS, AsyncTransport
from localworld.errors import InvalidInput, Unavailable
from localworld.http.exchange import convert
from localworld.ipc.frames import Message


@dataclass(frozen=True)
class PageRequest:
    transport: AsyncTransport
    query: dict[str, str]
    form: dict[str, str]
    refresh: bool  # the browser has the page already, and so the values that never change
    sending: Sending

    async def call(self, method: str, /, **input: Any) -> Message:
        given = {name: value for name, value in input.items() if value is not None}
        try:
            output: Message = await self.transport.call(method, given, PATIENCE_SECONDS)
        except Unavailable:
            self.sending.in_doubt = True  # a page shows the error, and so ends without one
            raise
        return output

    async def encode(self, value: object, what: str, *, wrapped: bool = False) -> bytes:
        """A value from the form."""
        size = sum(map(len, self.form.values()))
        return await convert(size, lambda: self.sending.encode(value, what, wrapped=wrapped))

    def need(self, name: str) -> str:
        if not self.query.get(name):
            raise InvalidInput(f"this page's address needs `{name}`")
        return self.query[name]

    def option(self, name: str) -> str | None:
        return self.query.get(name) or None

    def number(self, name: str) -> int | None:
        text = self.option(name)
        if text and not (text.isascii() and text.isdigit() and len(text) < 11):
            raise InvalidInput(f"`{name}` must be a number, not {text[:100]!r}")
        return int(text) if text else None
