"""Coroutines on the coordinator's loop.

They run only between the loop's waits, in the order in which they became ready, so each sees the
others' changes whole. asyncio would do, but its loop cannot be turned by hand under a fake clock.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Coroutine, Generator
from typing import Any, Generic, TypeVar

from localworld.ipc.reactor import Reactor

T = TypeVar("T")


class Promise(Generic[T]):
    """A result to come. Only the first `resolve` or `reject` counts."""

    __slots__ = ("_error", "_value", "done", "waiting")
    _value: T

    def __init__(self) -> None:
        self.done = False
        self.waiting: list[Task] = []
        self._error: Exception | None = None

    def resolve(self, value: T) -> None:
        if not self.done:
            self._value = value
            self._wake()

    def reject(self, error: Exception) -> None:
        if not self.done:
            self._error = error
            self._wake()

    def _wake(self) -> None:
        self.done = True
        for task in self.waiting:
            task.ready.append(task)
        self.waiting.clear()

    def __await__(self) -> Generator[Promise[T], None, T]:
        if not self.done:
            yield self
        if self._error is not None:
            raise self._error
        return self._value


class Task:
    __slots__ = ("_coroutine", "ready")

    def __init__(self, coroutine: Coroutine[Any, Any, None], ready: deque[Task]) -> None:
        self._coroutine: Coroutine[Any, Any, None] | None = coroutine
        self.ready = ready

    def step(self) -> None:
        if self._coroutine is not None:
            try:
                self._coroutine.send(None).waiting.append(self)
            except StopIteration:
                self._coroutine = None

    def cancel(self) -> None:
        """End it where it waits. Its `finally` blocks run, and cannot await."""
        coroutine, self._coroutine = self._coroutine, None
        if coroutine is not None:
            coroutine.close()


class Tasks:
    """An exception that leaves a task leaves `run`, and stops the coordinator."""

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self.ready: deque[Task] = deque()

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> Task:
        task = Task(coroutine, self.ready)
        self.ready.append(task)
        return task

    def run(self) -> None:
        while self.ready:
            self.ready.popleft().step()

    def drop_ready(self) -> None:
        """At the end. Python warns of a coroutine that is collected before it has begun."""
        while self.ready:
            self.ready.popleft().cancel()

    def sleep(self, seconds: float) -> Promise[None]:
        promise: Promise[None] = Promise()
        self._reactor.later(seconds, lambda: promise.resolve(None))
        return promise
