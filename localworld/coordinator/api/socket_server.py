"""The directory's socket: its connections, and how many of them there may be."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from localworld.config import SOCKET_NAME
from localworld.coordinator.api.requests import Requests
from localworld.coordinator.log import logger
from localworld.errors import Busy, InvalidInput, LocalWorldError, describe
from localworld.ipc import descriptors
from localworld.ipc.channel import Channel
from localworld.ipc.frames import REQUEST, Message, pack
from localworld.ipc.reactor import Reactor
from localworld.system.filesystem import socket_address

_BACKLOG = 4096
_ACCEPTS_PER_TURN = 32
_FULL_PAUSE_SECONDS = 0.01


class _ClientConnection:
    """A connection. It has one request at a time, which bounds what it can make us hold."""

    def __init__(
        self,
        reactor: Reactor,
        connection: socket.socket,
        requests: Requests,
        on_gone: Callable[["_ClientConnection"], object],
    ) -> None:
        self._requests = requests
        self._on_gone = on_gone
        self.asking = False
        self.channel = Channel(reactor, connection, self._on_message, self._on_close, REQUEST)

    def _on_message(self, message: Message) -> None:
        method = message.get("method")
        if self.asking or self.channel.sending:
            raise InvalidInput("a client did not wait for its answer")
        if type(method) is not str:
            raise InvalidInput("a client named no method")
        self.asking = True
        self._requests.start(method, message.get("input", {}), self._reply, connected=True)

    def _reply(self, output: Any, error: LocalWorldError | None) -> None:
        self.asking = False
        try:
            frame = pack({"error": describe(error)} if error else {"output": output})
        except TypeError as cause:
            frame = pack({"error": describe(LocalWorldError(f"cannot send the answer: {cause}"))})
        self.channel.send_frame(frame)
        if isinstance(error, Busy):
            self.dismiss()

    def dismiss(self) -> None:
        """It must not be `asking`. A client connects again when it next needs to."""
        self.channel.close()
        self._on_gone(self)

    def _on_close(self) -> None:
        self._requests.abandon(self._reply)
        self._on_gone(self)


@dataclass(eq=False)
class SocketServer:
    _reactor: Reactor
    _requests: Requests
    _dir_fd: int

    def __post_init__(self) -> None:
        self._callers: set[_ClientConnection] = set()
        self._unlink()  # we hold the flock, so whoever made it is dead
        self._socket = socket.socket(socket.AF_UNIX)
        with socket_address(self._dir_fd, SOCKET_NAME) as address:
            self._socket.bind(address)
        os.chmod(SOCKET_NAME, 0o600, dir_fd=self._dir_fd)
        self._socket.listen(_BACKLOG)
        self._socket.setblocking(False)
        self._listen()

    def _listen(self) -> None:
        if self._socket.fileno() >= 0:  # it may have been closed during a pause
            self._reactor.watch(self._socket.fileno(), self._accept)

    def _pause(self, seconds: float) -> None:
        """Callers wait in the backlog meanwhile. To stay on watch would spin."""
        self._reactor.unwatch(self._socket.fileno())
        self._reactor.later(seconds, self._listen)

    def _unlink(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(SOCKET_NAME, dir_fd=self._dir_fd)

    def _accept(self) -> None:
        most = descriptors.most_connections()
        if len(self._callers) >= most:
            self._dismiss_silent()
        if len(self._callers) >= most:
            return self._pause(_FULL_PAUSE_SECONDS)
        for _ in range(min(most - len(self._callers), _ACCEPTS_PER_TURN)):
            try:
                connection, _ = self._socket.accept()
            except (BlockingIOError, ConnectionError):
                break
            except OSError as error:  # the rest of the process has taken every descriptor
                logger.warning("cannot accept a client: %s", error)
                return self._pause(1.0)
            caller = _ClientConnection(
                self._reactor, connection, self._requests, self._callers.discard
            )
            self._callers.add(caller)
        return None

    def _dismiss_silent(self) -> None:
        since = self._reactor.clock.monotonic() - descriptors.SILENT_SECONDS
        for caller in list(self._callers):
            if not caller.asking and caller.channel.active_at < since:
                caller.channel.read()  # the loop may have been too busy to read
                if caller.channel.active_at < since:
                    caller.dismiss()

    def close(self) -> None:
        """Clients see the end of the connection, as after a crash, and may wait for a restart."""
        self._unlink()
        with suppress(KeyError):
            self._reactor.unwatch(self._socket.fileno())
        self._socket.close()
        for caller in self._callers:
            caller.channel.close()
