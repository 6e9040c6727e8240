"""The settings of a World."""

import os
from dataclasses import dataclass, field
from typing import Literal

from localworld.errors import InvalidInput
from localworld.store_url import parse_blobs, parse_store
from localworld.units import Duration, seconds, size_in_bytes

SOCKET_NAME = "locks/world.sock"
MAX_WORKERS = 1024
DEFAULT_BASE_URL = "http://localhost:3000/v1/workflow"


@dataclass(frozen=True, kw_only=True)
class Config:
    """Mirrors the flags of `localworld run`."""

    dir: str | os.PathLike[str] = ".workflows"
    store: str | None = field(default=None, repr=False)  # a SQL store's URL, in place of `dir`
    blobs: str | None = None  # for Postgres: s3://bucket/prefix or a shared folder
    workers: int | None = None  # one per CPU that this process may use; 0 runs steps in-process
    base_url: str | None = None
    commit: Literal["journal", "files"] = "journal"
    grace: Duration = 30.0  # how long closing waits for running steps
    memory: int | str | None = None  # what steps may reserve in all; by default, all there is
    max_worker_memory: int | str | None = None  # a worker above this is replaced between steps
    max_worker_steps: int | None = None  # and so is one that has run this many
    retain: Duration | None = None  # finished runs are removed after this; by default, never

    def __post_init__(self) -> None:
        if self.retain is not None:
            seconds("retain", self.retain)
        if not os.fspath(self.dir):
            raise InvalidInput("dir must not be empty")
        if self.store is not None:
            parse_store(self.store)
        if self.blobs is not None:
            parse_blobs(self.blobs)
            if not (self.store and parse_store(self.store).shared):
                raise InvalidInput(
                    "blobs is only for a Postgres store: a directory or a SQLite file keeps its "
                    "blobs with it, on its own disk"
                )
        workers = self.workers
        if workers is not None and not (type(workers) is int and 0 <= workers <= MAX_WORKERS):
            raise InvalidInput(f"workers must be from 0 to {MAX_WORKERS:,}, not {workers!r}")
        if self.commit not in ("journal", "files"):
            raise InvalidInput(f"commit must be 'journal' or 'files', not {self.commit!r}")
        seconds("grace", self.grace)
        for name in ("memory", "max_worker_memory"):
            if (size := getattr(self, name)) is not None:
                size_in_bytes(name, size)
        steps = self.max_worker_steps
        if steps is not None and not (type(steps) is int and steps > 0):
            raise InvalidInput(f"max_worker_steps must be a whole number from 1, not {steps!r}")


def shown(config: Config) -> str:
    """The World's directory or store, for a message: it has no password."""
    return parse_store(config.store).shown if config.store else os.fspath(config.dir)
