"""uvicorn on a thread of the coordinator's process."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from localworld.errors import Busy
from localworld.http.exchange import BUSY_HEADERS, refusal
from localworld.ipc import descriptors

_BACKLOG = 4096
_ACCEPTS_PER_TURN = 32
_FULL_PAUSE_SECONDS = 0.01
_KEEP_ALIVE_SECONDS = 75  # longer than a proxy keeps its end, so that it is the one to close
_LAST_REPLIES_SECONDS = 2

log = logging.getLogger("localworld")


def _no_room() -> bytes:
    error = Busy("there was no room to wait for the rest of the request; ask again later")
    response = refusal(error, headers=BUSY_HEADERS)
    headers = b"".join(b"%s: %s\r\n" % header for header in response.raw_headers)
    return b"HTTP/1.1 503 Service Unavailable\r\n%s\r\n%s" % (headers, response.body)


class _HttpConnection(H11Protocol):
    heard_at = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.heard_at = monotonic()

    def data_received(self, data: bytes) -> None:
        self.heard_at = monotonic()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self.heard_at = monotonic()
        super().on_response_complete()

    def dismiss_if_silent(self, since: float) -> None:
        """Close the connection if it is silent, unless it is waiting for our reply."""
        cycle = self.cycle
        if self.heard_at >= since:
            return
        if cycle is None or (cycle.more_body and not cycle.response_started):
            self.transport.write(_no_room())
            self.transport.abort()
        elif cycle.response_complete:
            self.transport.abort()

    def shutdown(self) -> None:
        if self.cycle is not None and self.cycle.more_body:
            self.transport.abort()  # the World is closed, so the rest of it is of no use
        else:
            super().shutdown()


class _Server(uvicorn.Server):
    """It accepts only while there is room. Other callers wait in the backlog, at no cost to us."""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        assert sockets
        self._accepting = asyncio.create_task(self._accept(sockets[0]))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown(sockets)

    def _connection(self) -> _HttpConnection:
        return _HttpConnection(self.config, self.server_state, self.lifespan.state)

    async def _accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        listener.listen(_BACKLOG)
        while True:
            accepted = []
            room = await self._room()
            try:
                accepted.append((await loop.sock_accept(listener))[0])
                while len(accepted) < min(room, _ACCEPTS_PER_TURN):
                    accepted.append(listener.accept()[0])
            except (BlockingIOError, ConnectionError):
                pass
            except OSError as error:  # the rest of the process has taken every descriptor
                log.warning("cannot accept an HTTP connection: %s", error)
                await asyncio.sleep(1)
            await asyncio.gather(*map(self._adopt, accepted))

    async def _adopt(self, sock: socket.socket) -> None:
        with suppress(OSError):  # the caller has gone already
            await asyncio.get_running_loop().connect_accepted_socket(self._connection, sock)

    async def _room(self) -> int:
        connections: set[Any] = self.server_state.connections
        while len(connections) >= (most := descriptors.most_connections()):
            since = monotonic() - descriptors.SILENT_SECONDS
            await asyncio.sleep(_FULL_PAUSE_SECONDS)  # in which all that has come is read
            if len(connections) >= most:
                for connection in list(connections):
                    connection.dismiss_if_silent(since)
        return most - len(connections)


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    """Serve during the block. Close the World before leaving it, so that the long polls end."""
    config = uvicorn.Config(
        app,
        http=_HttpConnection,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,  # a webhook's path is its secret
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_LAST_REPLIES_SECONDS,
    )
    config.load()
    server = _Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
