"""The ways in which a request reaches a World."""

from __future__ import annotations

import os
import socket
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from localworld.client.store_location import Place, place_of
from localworld.config import SOCKET_NAME
from localworld.errors import Closed, InvalidInput, NotPrepared, Unavailable, rebuild
from localworld.ipc import frames
from localworld.ipc.frames import Message, Pipe
from localworld.system import socket_address
from localworld.units import show_duration

if TYPE_CHECKING:
    from concurrent.futures import Future

    from localworld.client.on_demand import Opener

PATIENCE_SECONDS = 60.0
_MAX_IDLE_CONNECTIONS = 8
BACKLOG_PAUSE_SECONDS = 0.01
DATABASE_SILENCE = "the database does not answer; its server may be unreachable or overloaded"


class WorldLike(Protocol):
    def request(self, method: str, input: Message, /) -> Future[Any]: ...


class Transport(Protocol):
    """Thread-safe. Silence past the caller's patience is `Unavailable`."""

    reconnects: bool  # so `Unavailable` may pass

    def call(self, method: str, input: Message, patience_seconds: float | None = None) -> Any: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Url:
    url: str
    token: str | None = field(repr=False)


@dataclass(frozen=True)
class Database:
    """One that hosts share. The client opens a World of its own on it."""

    place: Place
    open_world: Opener


Address = Place | Url | Database


class InProcess:
    reconnects = False
    _silence = "the World does not answer"

    def __init__(self, world: WorldLike) -> None:
        self._world = world

    def call(self, method: str, input: Message, patience_seconds: float | None = None) -> Any:
        future = self._world.request(method, input)
        try:
            return future.result(patience_seconds)
        except TimeoutError:
            raise Unavailable(self._silence) from None
        finally:
            future.cancel()

    def close(self) -> None:
        """The World belongs to whoever opened it."""


class DatabaseTransport(InProcess):
    reconnects = True
    _silence = DATABASE_SILENCE

    def __init__(self, database: Database) -> None:
        from localworld.client.on_demand import OnDemand

        self.place = database.place
        self._world = self._own = OnDemand(database.open_world)

    def call(self, method: str, input: Message, patience_seconds: float | None = None) -> Any:
        return super().call(method, input, patience_seconds or PATIENCE_SECONDS)

    def close(self) -> None:
        self._own.close()


class DirectorySocket:
    """Each call has a connection to itself, so there is no lock or thread for a fork to break."""

    reconnects = True

    def __init__(self, where: Place | str | os.PathLike[str]) -> None:
        self._connections = Connections(where if isinstance(where, Place) else place_of(where))

    def call(self, method: str, input: Message, patience_seconds: float | None = None) -> Any:
        patience = patience_seconds or PATIENCE_SECONDS
        frame = frame_of(method, input)
        try:
            answer = self._ask(frame, patience)
        except OSError as error:
            raise self._connections.unavailable(error, patience) from None
        return output_in(answer)

    def listening(self) -> bool:
        """Whether a coordinator has the socket open."""
        try:
            self._connections.keep(self._connect(PATIENCE_SECONDS))
        except OSError:
            return False
        return True

    def close(self) -> None:
        self._connections.close()

    def _ask(self, frame: list[bytes], patience: float) -> Message:
        with suppress(ConnectionError):  # perhaps to a coordinator that has since been replaced
            pipe = self._connections.take() or self._connect(patience)
            return self._exchange(pipe, frame, patience)
        self.close()
        return self._exchange(self._connect(patience), frame, patience)

    def _exchange(self, pipe: Pipe, frame: list[bytes], patience: float) -> Message:
        try:
            pipe.socket.settimeout(patience)
            for piece in frame:
                pipe.socket.sendall(piece)
            answer = pipe.receive()
        except BaseException:
            pipe.socket.close()  # a late answer must not reach the next caller
            raise
        self._connections.keep(pipe)
        return answer

    def _connect(self, patience: float) -> Pipe:
        deadline = time.monotonic() + patience
        while (pipe := self._connections.connect()) is None:
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(BACKLOG_PAUSE_SECONDS)
        return pipe


def transport_to(address: Address) -> Transport:
    if isinstance(address, Place):
        return DirectorySocket(address)
    if isinstance(address, Database):
        return DatabaseTransport(address)
    from localworld.client.http_transport import HttpTransport

    return HttpTransport(address.url, address.token)


def frame_of(method: str, input: Message) -> list[bytes]:
    try:
        return frames.pack({"method": method, "input": input}, frames.REQUEST)
    except TypeError as error:
        raise InvalidInput(f"the request cannot be sent: {error.__cause__ or error}") from None


def output_in(answer: Message) -> Any:
    if "error" not in answer:
        return answer["output"]
    refusal = rebuild(answer["error"])
    if isinstance(refusal, Closed | NotPrepared):
        raise Unavailable(str(refusal))  # to another process, such a World is not there
    raise refusal


class Connections:
    """Connections to a directory's socket. Nothing here waits."""

    def __init__(self, place: Place) -> None:
        assert place.dir
        self._place, self._dir = place, place.dir
        self._idle: list[tuple[int, Pipe]] = []  # each with the pid that connected it
        weakref.finalize(self, _close_all, self._idle)

    def take(self) -> Pipe | None:
        with suppress(IndexError):
            while True:
                pid, pipe = self._idle.pop()
                if pid == os.getpid():
                    return pipe
                pipe.socket.close()  # our copy only: the parent goes on using its own
        return None

    def keep(self, pipe: Pipe) -> None:
        if len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append((os.getpid(), pipe))
        else:
            pipe.socket.close()

    def close(self) -> None:
        _close_all(self._idle)

    def connect(self) -> Pipe | None:
        """A non-blocking connection, or None while the listener's backlog is full."""
        dir_fd = os.open(self._dir, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with socket_address(dir_fd, SOCKET_NAME) as address:
                return Pipe(_connected(address))
        except BlockingIOError:
            return None
        finally:
            os.close(dir_fd)

    def unavailable(self, error: OSError, patience: float) -> Unavailable:
        if isinstance(error, TimeoutError):
            return Unavailable(
                f"the coordinator of {self._place.name} did not answer in "
                f"{show_duration(patience)}; its process may be stopped or overloaded"
            )
        if isinstance(error, FileNotFoundError | ConnectionError):
            return self._place.unserved()
        return Unavailable(f"cannot reach a coordinator in {self._dir}: {error.strerror}")


def _connected(address: str) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.setblocking(False)
        sock.connect(address)
    except BaseException:
        sock.close()
        raise
    return sock


def _close_all(idle: list[tuple[int, Pipe]]) -> None:
    with suppress(IndexError):  # another thread may take the last one first
        while True:
            idle.pop()[1].socket.close()
