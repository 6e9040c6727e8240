import os
from contextlib import ExitStack, closing

import pytest

from localworld.backends.opening import backend_at
from localworld.blobs.cache import BlobCache
from localworld.blobs.opening import open_store
from localworld.config import Config
from tests import seaweed


@pytest.fixture(scope="session")
def s3_variables():
    with seaweed.s3_server() as variables:
        yield variables


@pytest.fixture
def s3_url(s3_variables, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_variables.items():
        monkeypatch.setenv(name, value)
    return f"s3://{seaweed.BUCKET}/of/tests"


@pytest.fixture
def blobs_url(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3_url")
    return {"database": None, "folder": str(tmp_path / "shared")}[request.param]


@pytest.fixture
def new_world(postgres, tmp_path):
    """Gives open backends, each in a new schema unless a URL is given."""
    with ExitStack() as stack:

        def new(blobs=None, url=None):
            if url is None:
                schema = f"blobs_{os.urandom(6).hex()}"
                with postgres.connect() as connection:
                    connection.execute(f"CREATE SCHEMA {schema}")
                url = f"{postgres.url()}?options=-csearch_path%3D{schema}"
            backend = backend_at(Config(store=url, blobs=blobs), None)
            backend.open()
            stack.callback(backend.close)
            backend.blobs.cache = BlobCache(str(tmp_path / os.urandom(6).hex()), 1 << 30)
            return backend

        yield new


@pytest.fixture
def elsewhere(tmp_path):
    """Gives the same store as another host has it, with an empty cache."""
    with ExitStack() as stack:

        def opened(store):
            other = stack.enter_context(closing(open_store(store.location)))
            other.cache = BlobCache(str(tmp_path / os.urandom(6).hex()), 1 << 30)
            return other

        yield opened
