"""Filling, reading and naming a World of any backend."""

from contextlib import contextmanager

from localworld.backends.opening import backend_for
from localworld.maintenance import contents
from localworld.model.events import Event
from localworld.model.records import evolve

KINDS = ["directory", "sqlite", "postgres"]


@contextmanager
def opened(config, *, read_only=False):
    with backend_for(config) as backend:
        backend.open(read_only=read_only)
        try:
            yield backend
        finally:
            backend.close()


def filled(config, changes):
    with opened(config) as backend:
        backend.commit(changes)
    return config


def everything(config):
    with opened(config, read_only=True) as backend:
        found = {}
        for run_id, stored in contents.walk(backend):
            if isinstance(stored, Event):
                found[Event, run_id, stored.slot] = evolve(stored, blob=stored.blob and "blob")
            elif hasattr(stored, "key"):
                found[type(stored), stored.key] = stored
            else:
                found[run_id] = stored
        return found


def flags(config):
    return ["--store", config.store] if config.store else ["--dir", str(config.dir)]


def to(config):
    return ["--to", flags(config)[1]]
