import os
from contextlib import ExitStack

import pytest

from localworld.backends.files.backend import FilesBackend
from localworld.backends.files.disk import Disk
from localworld.backends.opening import backend_for
from localworld.config import Config


@pytest.fixture
def open_files(tmp_path):
    """Opens a directory backend, on `tmp_path` by default, and closes it after the test."""
    with ExitStack() as stack:

        def open_files(commit="journal", *, at=tmp_path, disk=Disk, read_only=False, **options):
            at.mkdir(exist_ok=True)
            dir_fd = os.open(at, os.O_RDONLY)
            stack.callback(os.close, dir_fd)
            backend = FilesBackend(disk(dir_fd, str(at)), commit=commit, **options)
            backend.open(read_only=read_only)
            stack.callback(backend.close)
            return backend

        yield open_files


@pytest.fixture(params=["journal", "files", "sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def store(request, kind, tmp_path):
    """The URL of a SQL store that holds nothing yet."""
    if kind == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path}/world.db" if kind == "sqlite" else None


@pytest.fixture
def open_backend(kind, store, tmp_path):
    """Each call opens the same storage."""
    config = Config(store=store) if store else Config(dir=tmp_path, commit=kind)
    with ExitStack() as stack:

        def open_backend(*, read_only=False):
            backend = stack.enter_context(backend_for(config))
            backend.open(read_only=read_only)
            stack.callback(backend.close)
            return backend

        yield open_backend


@pytest.fixture
def backend(open_backend):
    return open_backend()
