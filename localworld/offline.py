"""Reads what a World has stored, without a coordinator."""

import os
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any, Self

from localworld.backends.interface import Backend
from localworld.backends.opening import backend_at, backend_for
from localworld.client.store_location import StoreLocation, locate_store
from localworld.config import Config
from localworld.errors import NotFound, Unavailable
from localworld.maintenance import migration_marker
from localworld.queries.router import Router
from localworld.queries.run_parts import RunPartQueries
from localworld.queries.runs import RunQueries
from localworld.queries.streams import StreamReads
from localworld.system.clock import Clock


class Offline:
    """Holds a directory's lock while it is entered, so keep that short."""

    def __init__(self, where: StoreLocation | str | os.PathLike[str]) -> None:
        self._place = where if isinstance(where, StoreLocation) else locate_store(where)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._backend = backend = self._unopened(stack)
            backend.open(read_only=True)
            stack.callback(backend.close)
            migration_marker.refuse_unfinished(backend, self._place.name)
            queries = RunQueries(backend, lambda _: None)
            self._router = Router(
                queries, RunPartQueries(backend, queries, Clock()), StreamReads(backend)
            )
            self._stack = stack.pop_all()
        return self

    def _unopened(self, stack: ExitStack) -> Backend:
        if store := self._place.store:
            return stack.enter_context(backend_for(Config(store=store.url), create=False))
        dir = self._place.name
        try:
            dir_fd = os.open(dir, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise Unavailable(f"cannot read {dir}: {error.strerror}") from None
        stack.callback(os.close, dir_fd)
        return backend_at(Config(dir=dir), dir_fd)

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def hosts(self) -> list[dict[str, Any]]:
        """Those that serve a Postgres store."""
        return self._backend.hosts()

    def request(self, method: str, input: dict[str, Any]) -> Future[Any]:
        future: Future[Any] = Future()
        if method == "blobs.location":  # only the app can say that pickles are allowed
            future.set_result({"location": self._backend.blobs.location, "allow_pickle": False})
        elif method in self._router.operations:
            future.set_result(self._router.call(method, input))
        else:
            raise self._place.unserved()
        return future


def holds_world(place: StoreLocation) -> bool:
    """Finds out without creating one."""
    with suppress(NotFound), Offline(place):
        return True
    return False
