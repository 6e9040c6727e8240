"""What a page is given: the request's query and form, and the way to the World."""

from dataclasses import dataclass
from typing import Any

from localworld.client.transports.interface import PATIENCE_SECONDS, AsyncTransport
from localworld.errors import InvalidInput
from localworld.ipc.frames import Message


@dataclass(frozen=True)
class PageRequest:
    transport: AsyncTransport
    query: dict[str, str]
    form: dict[str, str]
    refresh: bool  # the browser has the page already, and so the values that never change

    async def call(self, method: str, /, **input: Any) -> Message:
        given = {name: value for name, value in input.items() if value is not None}
        output: Message = await self.transport.call(method, given, PATIENCE_SECONDS)
        return output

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
