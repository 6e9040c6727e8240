"""Runs callers' requests on the loop, from this process and from the directory's socket."""

import inspect
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from localworld.channel import Channel
from localworld.config import SOCKET_NAME
from localworld.coordinator.log import logger
from localworld.coordinator.operations.router import Router
from localworld.coordinator.tasks import Task, Tasks
from localworld.errors import InvalidInput, LocalWorldError, describe
from localworld.frames import REQUEST, Message, pack
from localworld.reactor import Reactor
from localworld.system import socket_address

Reply = Callable[[Any, LocalWorldError | None], object]


class Requests:
    def __init__(self, router: Router, tasks: Tasks) -> None:
        self._router = router
        self._tasks = tasks
        self._open: dict[Reply, Task] = {}

    def start(self, method: str, input: object, reply: Reply) -> None:
        self._open[reply] = self._tasks.spawn(self._serve(method, input, reply))

    def abandon(self, reply: Reply) -> None:
        """The caller has gone. A change that is staged already is still committed."""
        if task := self._open.pop(reply, None):
            task.cancel()

    def refuse_all(self, error: LocalWorldError) -> None:
        for reply in list(self._open):
            self.abandon(reply)
            reply(None, error)

    async def _serve(self, method: str, input: object, reply: Reply) -> None:
        output, failure = None, None
        try:
            output = self._router.call(method, input)
            if inspect.iscoroutine(output):
                output = await output
        except LocalWorldError as error:
            failure = error
        except Exception as error:
            logger.exception("%s failed", ascii(method))
            failure = LocalWorldError(f"{method} failed with {error!r}; see the coordinator's log")
        del self._open[reply]
        reply(output, failure)


class _Caller:
    """A connection. It has one request at a time, which bounds what it can make us hold."""

    def __init__(
        self,
        reactor: Reactor,
        connection: socket.socket,
        requests: Requests,
        on_gone: Callable[["_Caller"], object],
    ) -> None:
        self._requests = requests
        self._on_gone = on_gone
        self._asking = False
        self.channel = Channel(reactor, connection, self._on_message, self._on_close, REQUEST)

    def _on_message(self, message: Message) -> None:
        method = message.get("method")
        if self._asking or self.channel.sending:
            raise InvalidInput("a client did not wait for its answer")
        if type(method) is not str:
            raise InvalidInput("a client named no method")
        self._asking = True
        self._requests.start(method, message.get("input", {}), self._reply)

    def _reply(self, output: Any, error: LocalWorldError | None) -> None:
        self._asking = False
        try:
            frame = pack({"error": describe(error)} if error else {"output": output})
        except TypeError as cause:
            frame = pack({"error": describe(LocalWorldError(f"cannot send the answer: {cause}"))})
        self.channel.send_frame(frame)

    def _on_close(self) -> None:
        self._requests.abandon(self._reply)
        self._on_gone(self)


class SocketServer:
    def __init__(self, reactor: Reactor, requests: Requests, dir_fd: int) -> None:
        self._reactor = reactor
        self._requests = requests
        self._dir_fd = dir_fd
        self._callers: set[_Caller] = set()
        self._unlink()  # we hold the flock, so whoever made it is dead
        self._socket = socket.socket(socket.AF_UNIX)
        with socket_address(dir_fd, SOCKET_NAME) as address:
            self._socket.bind(address)
        os.chmod(SOCKET_NAME, 0o600, dir_fd=dir_fd)
        self._socket.listen(1024)
        self._socket.setblocking(False)
        self._listen()

    def _listen(self) -> None:
        self._reactor.watch(self._socket.fileno(), self._accept)

    def _unlink(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(SOCKET_NAME, dir_fd=self._dir_fd)

    def _accept(self) -> None:
        try:
            connection, _ = self._socket.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:  # out of descriptors: staying on watch would spin
            logger.warning("cannot accept a client: %s", error)
            self._reactor.unwatch(self._socket.fileno())
            self._reactor.later(1.0, self._listen)
            return
        self._callers.add(_Caller(self._reactor, connection, self._requests, self._callers.discard))

    def close(self) -> None:
        """Clients see the end of the connection, as after a crash, and may wait for a restart."""
        self._unlink()
        with suppress(KeyError):
            self._reactor.unwatch(self._socket.fileno())
        self._socket.close()
        for caller in self._callers:
            caller.channel.close()
