"""A way to the test's own Postgres that can go silent, as a network does."""

import select
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, url):
        parts = urlsplit(url)
        self._target = (parts.hostname, parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{parts.port}/", f":{self._listener.getsockname()[1]}/")
        self._flowing = threading.Event()
        self._flowing.set()
        self._closed = False
        self._thread = threading.Thread(target=self._relay)
        self._thread.start()

    def freeze(self):
        """Connections stay open, and nothing passes in either direction."""
        self._flowing.clear()

    def thaw(self):
        self._flowing.set()

    def close(self):
        self._closed = True
        self.thaw()
        self._thread.join()

    def _relay(self):
        peers = {}
        while not self._closed:
            ready, _, _ = select.select([self._listener, *peers], [], [], 0.05)
            self._flowing.wait()
            for source in ready:
                if source is self._listener:
                    near, far = source.accept()[0], socket.create_connection(self._target)
                    peers |= {near: far, far: near}
                    for end in (near, far):
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                elif source in peers and not _pass_on(source, peers[source]):
                    for end in (source, peers[source]):
                        del peers[end]
                        end.close()
        for end in (self._listener, *peers):
            end.close()


def _pass_on(source, sink):
    with suppress(OSError):
        data = source.recv(65536)
        sink.sendall(data)
        return bool(data)
    return False
