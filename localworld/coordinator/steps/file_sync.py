"""Makes the files that steps wrote durable. Steps that end together share one sync."""

import os
import weakref
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial

from localworld.coordinator.steps import mounts
from localworld.coordinator.tasks import Promise
from localworld.ipc.reactor import Reactor, Timer

_LINGER_SECONDS = 0.025  # for more steps to share a sync, if the workers have others to run


class FileSync:
    def __init__(self, reactor: Reactor, folders: Iterable[str]) -> None:
        """The folders are held open: a new descriptor would miss an error that another sync met."""
        self.failures = 0
        self.problem = ""  # of the last failure
        self._reactor = reactor
        self._held: dict[str, int] = {}
        for folder in dict.fromkeys(folders):
            with suppress(OSError):
                self._held[folder] = os.open(folder, os.O_RDONLY)
        self.close = weakref.finalize(self, _close, self._held)
        self._paths: set[str] = set()
        self._next: Promise[None] | None = None
        self._linger: Timer | None = None
        self._due = False
        self._busy = False

    def sync(self, paths: Iterable[str], *, deferrable: bool = False) -> Promise[None]:
        """An error is reported once, and may concern any running step, so look at `failures`."""
        self._paths.update(paths)
        done = self._next = self._next or Promise()
        if not deferrable:
            self._on_due()
        elif self._linger is None:
            self._linger = self._reactor.later(_LINGER_SECONDS, self._on_due)
        return done

    def _on_due(self) -> None:
        self._due = True
        if self._busy or self._next is None:
            return
        if self._linger:
            self._linger.cancel()
        done, paths = self._next, self._paths
        self._next, self._paths, self._linger, self._due, self._busy = (
            None,
            set(),
            None,
            False,
            True,
        )
        with suppress(RuntimeError):  # the World is closing, and the steps stay queued
            self._reactor.offload(partial(self._sync, paths), partial(self._on_synced, done))

    def _sync(self, paths: set[str]) -> None:
        with ExitStack() as copies:
            held = {}
            for folder, fd in list(self._held.items()):
                held[folder] = os.dup(fd)  # `close` may come meanwhile
                copies.callback(os.close, held[folder])
            mounts.sync(held, paths)

    def _on_synced(self, done: Promise[None], result: Future[None]) -> None:
        self._busy = False
        if error := result.exception():
            self.failures += 1
            self.problem = f"the files that the step wrote could not be synced to disk: {error}"
        done.resolve(None)
        if self._due:
            self._on_due()


def _close(held: dict[str, int]) -> None:
    while held:
        os.close(held.popitem()[1])
