"""Runs callers' requests on the loop, from this process and from the directory's socket."""

import inspect
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from localworld.coordinator.commit.waiters import News
from localworld.coordinator.log import logger
from localworld.coordinator.tasks import Task, Tasks
from localworld.errors import Busy, LocalWorldError
from localworld.ipc import descriptors
from localworld.queries.router import Router

Reply = Callable[[Any, LocalWorldError | None], object]


@dataclass(eq=False)
class Requests:
    _router: Router
    _tasks: Tasks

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
            output = self._router.call(method, input)
            if inspect.iscoroutine(output):
                output = await (self._rationed(method, output) if connected else output)
        except LocalWorldError as error:
            failure = error
        except Exception as error:
            logger.exception("%s failed", ascii(method))
            failure = LocalWorldError(f"{method} failed with {error!r}; see the coordinator's log")
        del self._open[reply]
        reply(output, failure)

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
