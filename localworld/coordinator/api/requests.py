"""Runs callers' requests on the loop, from this process and from the directory's socket."""

import inspect
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from localworld.blobs.envelope import has_envelope
from localworld.coordinator.commit import BlobPins
from localworld.coordinator.commit.waiters import News
from localworld.coordinator.log import logger
from localworld.coordinator.tasks import Task, Tasks
from localworld.errors import Busy, LocalWorldError
from localworld.ipc import descriptors
from localworld.queries.router import Router

Reply = Callable[[Any, LocalWorldError | None], object]

_PAYLOAD_DEPTH = 3  # a field of an item of a list that is a field of the input


def _with_blobs(input: object, depth: int = _PAYLOAD_DEPTH) -> list[bytes]:
    if isinstance(input, bytes):
        return [input] if has_envelope(input) else []
    if not (depth and isinstance(input, dict | list)):
        return []
    parts = input.values() if isinstance(input, dict) else input
    return [payload for part in parts for payload in _with_blobs(part, depth - 1)]


@dataclass(eq=False)
class Requests:
    _router: Router
    _tasks: Tasks
    _pins: BlobPins

    def __post_init__(self) -> None:
        self._open: dict[Reply, Task] = {}
        self._waiting = 0  # of those that are `connected`

    def start(self, method: str, input: object, reply: Reply, *, connected: bool = False) -> None:
        """A `connected` caller holds a descriptor, so only so many of them may wait for news."""
        self._open[reply] = self._tasks.spawn(self._serve(method, input, reply, connected))

    def abandon(self, reply: Reply) -> None:
        """The caller has gone. A change that is staged already is still committed."""
        if task := self._open.pop(reply, None):
            task.cancel()

    def refuse_all(self, error: LocalWorldError) -> None:
        for reply in list(self._open):
            self.abandon(reply)
            reply(None, error)

    async def _serve(self, method: str, input: object, reply: Reply, connected: bool) -> None:
        output, failure = None, None
        try:
            if payloads := _with_blobs(input):
                with self._pins.adopting(payloads) as pinned:
                    await pinned
                    output = await self._call(method, input, connected)
            else:
                output = await self._call(method, input, connected)
        except LocalWorldError as error:
            failure = error
        except Exception as error:
            logger.exception("%s failed", ascii(method))
            failure = LocalWorldError(f"{method} failed with {error!r}; see the coordinator's log")
        del self._open[reply]
        reply(output, failure)

    async def _call(self, method: str, input: object, connected: bool) -> Any:
        output = self._router.call(method, input)
        if inspect.iscoroutine(output):
            output = await (self._rationed(method, output) if connected else output)
        return output

    @types.coroutine
    def _rationed(self, method: str, work: Coroutine[Any, Any, Any]) -> Generator[Any, None, Any]:
        """As `await work`, but raises `Busy` where it would wait for news and there is no room."""
        admitted = False
        try:
            with closing(work):
                while True:
                    awaited = work.send(None)
                    if type(awaited) is News and not admitted:
                        most = descriptors.most_waiting(for_webhook=method == "webhooks.response")
                        if self._waiting >= most:
                            raise Busy(
                                f"{self._waiting:,} callers are waiting, which is all that the "
                                "coordinator has room for; ask again later"
                            )
                        self._waiting += 1
                        admitted = True
                    yield awaited
        except StopIteration as end:
            return end.value
        finally:
            self._waiting -= admitted
