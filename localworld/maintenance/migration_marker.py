"""The note that a target carries from a migration's first write until its copy is verified."""

from localworld.backends.interface import Backend, Commit
from localworld.errors import StorageVersionError
from localworld.model.records import Note

NAME = "migration"


def of(backend: Backend) -> Note | None:
    return backend.get(Note, NAME)


def put(backend: Backend, mark: Note | None) -> None:
    """Store the marker, or remove it if given None."""
    backend.commit([[Commit("", 0, records={(Note, (NAME,)): mark})]])


def refuse_unfinished(backend: Backend, shown: str) -> None:
    if of(backend):
        raise StorageVersionError(
            f"{shown} is an incomplete copy: a migration to it has not finished. "
            "If that was interrupted, run the same `localworld migrate` again"
        )
