"""Performs operations on an event loop."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, TypeVar

from localworld.client.effects import Compute, Encode, Item, Locate, Operation, Request
from localworld.client.sending import Sending
from localworld.client.transports.interface import AsyncTransport
from localworld.errors import LocalWorldError

T = TypeVar("T")


async def _advance(
    transport: AsyncTransport, operation: Operation[T], sending: Sending
) -> tuple[bool, Any]:
    """Whether the operation has ended, and its result or else its next item."""
    try:
        effect = next(operation)
        while not isinstance(effect, Item):
            output = None
            if isinstance(effect, (Request, Locate)):
                try:
                    if isinstance(effect, Request):
                        output = await transport.call(*effect)
                    else:
                        output = await asyncio.to_thread(transport.values.reading)
                except LocalWorldError as error:
                    effect = operation.throw(error)
                    continue
            elif isinstance(effect, Encode):
                value, what, wrapped = effect
                output = await asyncio.to_thread(sending.encode, value, what, wrapped=wrapped)
            elif isinstance(effect, Compute):
                output = await asyncio.to_thread(effect.work)
            else:
                await asyncio.sleep(effect.seconds)
            effect = operation.send(output)
    except StopIteration as end:
        return True, end.value
    return False, effect.value


async def iterate(transport: AsyncTransport, operation: Operation[None]) -> AsyncIterator[Any]:
    """The operation's items. It makes no request before the item that needs it is asked for."""
    async with Sending(transport.values) as sending:
        while True:
            ended, item = await _advance(transport, operation, sending)
            if ended:
                return
            yield item


async def perform(transport: AsyncTransport, operation: Operation[T]) -> T:
    """The result of an operation that has no items."""
    result: T
    async with Sending(transport.values) as sending:
        ended, result = await _advance(transport, operation, sending)
    assert ended, "the operation has items: iterate over it"
    return result
