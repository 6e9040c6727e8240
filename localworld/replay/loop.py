"""An event loop with no clock and no I/O, on which stock asyncio code is deterministic."""

import asyncio
import itertools
import logging
import sys
import traceback
import warnings
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextvars import Context, copy_context
from typing import Any, NoReturn

from localworld.errors import UsageError
from localworld.replay.stalls import Stall
from localworld.sdk.context import Engine

MAX_ROUNDS = 1_000_000  # after one event; a workflow that needs more is polling
_MAX_THROWS = 100

# Coroutines that catch everything and carry on. Freeing one would run it again.
_undying: list[object] = []
_warn_unawaited = vars(warnings)["_warn_unawaited_coroutine"]

# From Python 3.14 the current task is kept per thread, so an outer loop's must be swapped out.
_swap_task_of_thread: Callable[[Any, Any], Any] = (
    vars(asyncio.tasks)["_swap_current_task"] if sys.version_info >= (3, 14) else lambda *_: None
)


class _Dropped(BaseException):
    """Unwinds the code of a run that leaves memory. Nothing that it asks for is done."""


def hash_by_number(future: Any) -> int:
    """Sets of tasks and futures would otherwise iterate in the order of their addresses."""
    number: int | None = getattr(future, "_number", None)
    if number is None:
        number = future._number = next(future.get_loop().numbers)
    return number


class _Future(asyncio.Future[Any]):
    __hash__ = hash_by_number


class _Task(asyncio.Task[Any]):
    __hash__ = hash_by_number

    def __init__(self, coro: Any, **options: Any) -> None:
        # asyncio's global weak set keeps the hash that it sees here. Numbers repeat in every run,
        # and would make that set quadratic.
        self._number: int | None = id(self) >> 4
        super().__init__(coro, **options)
        self._number = None


def refusal(what: str) -> UsageError:
    return UsageError(f"a workflow is replayed, so it cannot {what}; do this in a step")


def _refuse(what: str) -> Any:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise refusal(what)

    return refuse


class WorkflowLoop(asyncio.AbstractEventLoop):
    """Runs only inside `with`, which makes it the thread's running loop. Subclasses add timers."""

    def __init__(self, engine: Engine) -> None:
        self.workflow_engine = engine
        self.now = 0.0  # the time and the slot of the event that woke the code
        self.slot = 0
        self.numbers = itertools.count(1)
        self.ready: deque[asyncio.Handle] = deque()
        self.halted = False
        self._closed = False
        self._task_names = itertools.count(1)
        # Held strongly: the garbage collector must not decide when a waiting task ends.
        self._tasks: dict[int, tuple[_Task, Context]] = {}
        self._outer: list[tuple[Any, Any, Any]] = []

    def __enter__(self) -> None:
        loop, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        asyncio._set_running_loop(self)
        self._outer.append((loop, hooks, _swap_task_of_thread(self, None)))
        sys.set_asyncgen_hooks(None, self._finalize_generator)

    def __exit__(self, *exception: object) -> None:
        loop, hooks, task = self._outer.pop()
        _swap_task_of_thread(self, task)
        asyncio._set_running_loop(loop)
        sys.set_asyncgen_hooks(*hooks)

    def run_until_idle(self) -> None:
        """As in asyncio, `SystemExit` and `KeyboardInterrupt` from any task come out of this."""
        ready = self.ready
        for _ in range(MAX_ROUNDS):
            if not ready:
                return
            for _ in range(len(ready)):
                if self.halted:
                    return
                handle = ready.popleft()
                if not handle._cancelled:
                    handle._run()
        raise Stall(
            f"the workflow yielded {MAX_ROUNDS:,} times without waiting for anything; "
            "await a step, a task or a sleep longer than 0 instead of polling"
        )

    def drop(self) -> None:
        """Unwind every task here and now, so that no `finally` is left for the collector to run."""
        self.halted = self._closed = True
        # Unlike `catch_warnings`, this leaves the warnings of other threads alone.
        vars(warnings)["_warn_unawaited_coroutine"] = self._warn_unless_ours
        try:
            with self:
                while self._tasks:
                    self._unwind(*self._tasks.popitem()[1])
                self.ready.clear()
        finally:
            vars(warnings)["_warn_unawaited_coroutine"] = _warn_unawaited

    def _warn_unless_ours(self, coroutine: object) -> None:
        if asyncio._get_running_loop() is not self:
            _warn_unawaited(coroutine)

    def _unwind(self, task: _Task, context: Context) -> None:
        coroutine: Any = task.get_coro()
        if task.done():
            return
        asyncio._enter_task(self, task)
        try:
            for _ in range(_MAX_THROWS):
                context.run(coroutine.throw, _Dropped())
            _undying.append(coroutine)
        except BaseException as error:
            # Frees the task's unawaited coroutines now, while their warnings are suppressed.
            traceback.clear_frames(error.__traceback__)
        finally:
            asyncio._leave_task(self, task)

    def _finalize_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        # The loop is hidden during a garbage collection, whose timing no replay could repeat.
        if asyncio._get_running_loop() is self and not self._closed:
            self.create_task(generator.aclose())

    def time(self) -> float:
        return self.now

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self.ready.append(handle)
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return _Future(loop=self)

    def create_task(
        self,
        coro: Any,  # typeshed says something else for each Python
        *,
        name: str | None = None,
        context: Context | None = None,
        **options: Any,
    ) -> asyncio.Task[Any]:
        context = copy_context() if context is None else context
        name = name or f"Task-{next(self._task_names)}"  # asyncio would count across runs
        task = _Task(coro, loop=self, name=name, context=context, **options)
        self._tasks[id(task)] = task, context
        task.add_done_callback(self._forget, context=context)
        return task

    def tasks(self) -> list[asyncio.Task[Any]]:
        """The unfinished tasks, oldest first."""
        return [task for task, _ in self._tasks.values() if not task.done()]

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[id(task)]

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not self._closed:
            logging.getLogger("asyncio").error(
                "%s", context["message"], exc_info=context.get("exception")
            )

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return not self._closed

    def is_closed(self) -> bool:
        return self._closed

    run_in_executor = call_soon_threadsafe = _refuse("use threads")
    subprocess_exec = subprocess_shell = _refuse("start a process")
    add_signal_handler = _refuse("handle signals")
    run_forever = run_until_complete = stop = close = _refuse("run or stop an event loop")
    add_reader = add_writer = connect_read_pipe = connect_write_pipe = _refuse("wait for I/O")
    getaddrinfo = getnameinfo = create_datagram_endpoint = _refuse("use the network")
    create_connection = create_unix_connection = sock_connect = _refuse("use the network")
    create_server = create_unix_server = sock_accept = _refuse("use the network")
    sock_recv = sock_recv_into = sock_sendall = _refuse("use the network")
