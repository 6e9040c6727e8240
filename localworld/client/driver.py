"""Performs operations on the calling thread."""

import time
from collections.abc import Generator
from typing import Any, TypeVar

from localworld.client.effects import Compute, Encode, Locate, Operation, Pause, Request
from localworld.client.sending import Sending
from localworld.client.transports.interface import Transport
from localworld.errors import LocalWorldError

T = TypeVar("T")


def iterate(transport: Transport, operation: Operation[T]) -> Generator[Any, None, T]:
    """The operation's items. It makes no request before the item that needs it is asked for."""
    with Sending(transport.values) as sending:
        return (yield from _items(transport, operation, sending))


def _items(
    transport: Transport, operation: Operation[T], sending: Sending
) -> Generator[Any, None, T]:
    try:
        effect = next(operation)
        while True:
            output = None
            if isinstance(effect, (Request, Locate)):
                try:
                    if isinstance(effect, Request):
                        output = transport.call(*effect)
                    else:
                        output = transport.values.reading()
                except LocalWorldError as error:
                    effect = operation.throw(error)
                    continue
            elif isinstance(effect, Encode):
                output = sending.encode(effect.value, effect.what, wrapped=effect.wrapped)
            elif isinstance(effect, Compute):
                output = effect.work()
            elif isinstance(effect, Pause):
                time.sleep(effect.seconds)
            else:
                yield effect.value
            effect = operation.send(output)
    except StopIteration as end:
        result: T = end.value
        return result


def perform(transport: Transport, operation: Operation[T]) -> T:
    """The result of an operation that has no items."""
    try:
        next(iterate(transport, operation))
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("the operation has items: iterate over it")
