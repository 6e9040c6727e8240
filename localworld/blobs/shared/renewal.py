"""Renews the pins that are to last as long as this process, on a thread that runs only for them."""

import os
import threading
import time
from contextlib import suppress

from localworld.blobs.shared import catalog
from localworld.errors import Unavailable


class PinRenewal:
    def __init__(self, pins: catalog.Catalog) -> None:
        self._catalog = pins
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._prefixes: set[str] = set()
        self._unreleased: set[str] = set()
        self._running = False

    def add(self, prefix: str) -> None:
        """Of the pins' names."""
        if self._pid != os.getpid():
            self._start_afresh()
        with self._lock:
            self._prefixes.add(prefix)
            if not self._running:
                threading.Thread(target=self._renew, name="localworld-pins", daemon=True).start()
                self._running = True

    def release_later(self, pin: str) -> None:
        """Or a host would renew it along with its other pins, for as long as it serves."""
        if self._running:
            self._unreleased.add(pin)

    def discard(self, prefix: str) -> None:
        self._prefixes.discard(prefix)

    def stop(self) -> None:
        self._prefixes.clear()

    def _renew(self) -> None:
        while True:
            time.sleep(catalog.RENEW_SECONDS)
            with self._lock:
                if not (prefixes := self._prefixes.copy()):
                    self._running = False
                    return
            with suppress(Unavailable):
                for prefix in prefixes:
                    self._catalog.renew(prefix)
                for pin in self._unreleased.copy():
                    self._catalog.release(pin)
                    self._unreleased.discard(pin)
