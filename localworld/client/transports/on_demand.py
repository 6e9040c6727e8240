"""A World that a client opens for itself, since a shared database has no socket to call."""

import os
import threading
import weakref
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import Any

from localworld.client.transports.interface import Opener
from localworld.errors import LocalWorldError, Unavailable
from localworld.ipc.frames import Message

_CLOSE_SECONDS = 5.0  # past this a silent server is left to the session's own thread


_Job = tuple[str, Message, Future[Any]]


class _WorldThread:
    """Opens and closes the World on a thread, so that no caller or event loop blocks on it."""

    def __init__(self, open_world: Opener) -> None:
        self._open_world = open_world
        self._inbox: SimpleQueue[_Job | None] = SimpleQueue()  # its `put` is safe in a finalizer
        self._opened = ExitStack()
        self.pending: set[Future[Any]] = set()
        self.thread = threading.Thread(target=self._live, name="localworld-client", daemon=True)
        self.thread.start()

    def request(self, method: str, input: Message) -> Future[Any]:
        future: Future[Any] = Future()
        self.pending.add(future)
        future.add_done_callback(self.pending.discard)
        self._inbox.put((method, input, future))
        return future

    def end(self) -> None:
        """Close the World once the requests already made are answered."""
        self._inbox.put(None)

    def _live(self) -> None:
        world = None
        asked: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        with self._opened as opened:
            while job := self._inbox.get():
                method, input, future = job
                if future.done():
                    continue
                try:
                    if world is None or world.stopped.done():
                        world = None
                        opened.close()
                        world = opened.enter_context(self._open_world())
                    asked.add(_relay(world.request(method, input), future))
                except Exception as error:
                    # Those who waited for this attempt do not each sit through another.
                    for waiting in [future] if world else self.pending.copy():
                        _fail(waiting, error)
            while not all(one.done() for one in asked):  # `wait` overlooks a cancelled future
                wait(asked, 0.05)


def _relay(source: Future[Any], target: Future[Any]) -> Future[Any]:
    def pass_on(_: object) -> None:
        if source.cancelled():
            return
        if error := source.exception():
            _fail(target, error)
        else:
            with suppress(InvalidStateError):
                target.set_result(source.result())

    source.add_done_callback(pass_on)
    target.add_done_callback(lambda _: source.cancel())
    return source


def _fail(future: Future[Any], error: BaseException) -> None:
    if isinstance(error, LocalWorldError) and error.status == Unavailable.status:
        error = Unavailable(str(error))  # such as `Closed`: the next request opens another World
    with suppress(InvalidStateError):
        future.set_exception(error)


class OnDemand:
    """Opens the World at the first request, and again after a failure, a fork or `close`."""

    def __init__(self, open_world: Opener) -> None:
        self._open_world = open_world
        self._reset()
        _instances.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._session: _WorldThread | None = None

    def request(self, method: str, input: Message) -> Future[Any]:
        with self._lock:
            if self._session is None:
                self._session = _WorldThread(self._open_world)
                self._end = weakref.finalize(self, self._session.end)
                self._end.atexit = False
            return self._session.request(method, input)

    def close(self) -> None:
        """If another thread is in a call, the World closes when that has its answer."""
        with self._lock:
            session, self._session = self._session, None
            if session is None:
                return
            self._end()
        if not session.pending:
            session.thread.join(_CLOSE_SECONDS)


_instances: weakref.WeakSet[OnDemand] = weakref.WeakSet()
_inherited: list[_WorldThread | None] = []  # kept, since collecting one would close its World


def _forget_in_child() -> None:
    """After a fork, drop each World without closing it: the parent still uses the connections."""
    for instance in _instances:
        _inherited.append(instance._session)
        instance._reset()


os.register_at_fork(after_in_child=_forget_in_child)
