"""The coordinator's end of a pipe or socket. It never blocks, whatever the other end does."""

import logging
import socket
from collections import deque
from collections.abc import Callable

from localworld.errors import LocalWorldError
from localworld.ipc.frames import ANY, READ_BYTES, Bounds, Message, Parser, pack
from localworld.ipc.reactor import Reactor

_READS_PER_TURN = 32  # lets others have a turn while a large message arrives
_MOST_UNSENT_PIECES = 1_000_000  # for a peer that keeps sending requests and reads no answer

_log = logging.getLogger("localworld")


class Channel:
    def __init__(
        self,
        reactor: Reactor,
        sock: socket.socket,
        on_message: Callable[[Message], object],
        on_close: Callable[[], object],
        bounds: Bounds = ANY,
    ) -> None:
        """`on_close` is called when the other end goes away, or is dropped.

        The other end is dropped if it sends an invalid frame, if `on_message` raises, or if a
        message for it cannot be packed.
        """
        self._reactor = reactor
        self._socket = sock
        self._on_message = on_message
        self._on_close = on_close
        self._parser = Parser(bounds)
        self._unsent: deque[bytes | memoryview] = deque()
        self._blocked = False
        self.closed = False
        self.active_at = reactor.clock.monotonic()  # when bytes last came or went
        sock.setblocking(False)
        reactor.watch(sock.fileno(), self.read)

    @property
    def sending(self) -> bool:
        return self._blocked

    def send(self, message: Message) -> None:
        try:
            self.send_frame(pack(message))
        except TypeError as error:
            self._drop_soon(error)

    def send_frame(self, pieces: list[bytes]) -> None:
        if not self.closed:
            self._unsent.extend(pieces)
            if not self._blocked:
                self._write()
            elif len(self._unsent) > _MOST_UNSENT_PIECES:
                self._drop_soon(BufferError("it reads nothing"))

    def _drop_soon(self, error: Exception) -> None:
        """Close now, so no message follows a gap. `on_close` runs later: senders expect no call."""
        if not self.closed:
            _log.warning("a connection is dropped, as a message cannot be sent on it: %a", error)
            self.close()
            self._reactor.post(self._on_close)

    def _write(self) -> None:
        self.active_at = self._reactor.clock.monotonic()
        try:
            while self._unsent:
                piece = self._unsent[0]
                sent = self._socket.send(piece)
                if sent < len(piece):
                    self._unsent[0] = memoryview(piece)[sent:]
                    break
                self._unsent.popleft()
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # reading reports the end, after any last messages
        if self._blocked != bool(self._unsent):
            self._blocked = not self._blocked
            writable = self._write if self._blocked else None
            self._reactor.watch(self._socket.fileno(), self.read, writable)

    def read(self) -> None:
        """Handle what has arrived. Call it once more after the sender died, to miss nothing."""
        for _ in range(_READS_PER_TURN):
            if self.closed:
                return
            try:
                data = self._socket.recv(READ_BYTES)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if not (data and self._handle(data)):
                if not self.closed:
                    self.close()
                    self._on_close()
                return
            if len(data) < READ_BYTES:
                return

    def _handle(self, data: bytes) -> bool:
        self.active_at = self._reactor.clock.monotonic()
        try:
            for message in self._parser.feed(data):
                if not self.closed:
                    self._on_message(message)
        except Exception as error:  # one peer's mistake must not affect the others
            unforeseen = not isinstance(error, LocalWorldError)
            _log.warning("a connection is dropped: %.300a", str(error), exc_info=unforeseen)
            return False
        return True

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._unsent.clear()
            self._reactor.unwatch(self._socket.fileno())
            self._socket.close()
