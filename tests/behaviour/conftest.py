"""Every test that takes `client`, `web` or `door` runs once for each way in.

To add a way, add it to WAYS. Its `settings` are fields of `Config`, which are flags of `run` too;
`store` names an engine, and becomes the URL of a new store.
A way's World is opened once and shared, so a test uses IDs of its own and leaves no step running.
"""

from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from uuid import uuid4

import httpx
import pytest
from starlette.testclient import TestClient

import localworld as lw
import localworld.http
from tests.behaviour import app, flows
from tests.harness import PATIENCE, ROOT, Project

SERVED = {"app": "tests.behaviour.app:runners", "env": {"PYTHONPATH": str(ROOT)}}


@dataclass(frozen=True)
class Door:
    """An open way."""

    client: lw.Client
    connect_async: Callable
    web: httpx.Client  # reaches the HTTP app, by path
    world: lw.World | None = None


def mounted(world_or_client):
    return TestClient(localworld.http.app(world_or_client, token=uuid4().hex))


def flags(way):
    settings = {"workers": way.workers} | way.settings
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


@contextmanager
def embedded(project, way):
    config = lw.Config(dir=project.dir, workers=way.workers, grace=0, **way.settings)
    with (
        lw.World.open(config, app.runners) as world,
        lw.Client(world) as client,
        mounted(world) as web,
    ):
        yield Door(client, partial(lw.AsyncClient, world), web, world)


@contextmanager
def over_the_socket(project, way):
    project.serve(*flags(way), **SERVED)
    client = project.connect()
    with mounted(client) as web:
        yield Door(client, partial(lw.connect_async, project.dir), web)


@contextmanager
def over_tcp(project, way):
    _, url, token = project.serve_http(*flags(way), **SERVED)
    with httpx.Client(base_url=httpx.URL(url).join("/"), timeout=PATIENCE, trust_env=False) as web:
        yield Door(project.connect(url, token), partial(lw.connect_async, url, token=token), web)


@dataclass(frozen=True, eq=False)
class Way:
    name: str
    open: Callable
    workers: int
    settings: dict


WAYS = [
    Way("in-process", embedded, 0, {"commit": "journal"}),
    Way("workers-files", embedded, flows.SLOTS, {"commit": "files"}),
    Way("workers-sqlite", embedded, flows.SLOTS, {"store": "sqlite"}),
    Way("workers-postgres", embedded, flows.SLOTS, {"store": "postgres"}),
    Way("socket-journal", over_the_socket, flows.SLOTS, {"commit": "journal"}),
    Way("tcp-journal", over_tcp, flows.SLOTS, {"commit": "journal"}),
]


@pytest.fixture(scope="session")
def door_for(request, tmp_path_factory):
    def new_store(kind, project):
        if kind == "postgres":
            return request.getfixturevalue("postgres").new_database()
        return f"sqlite:///{project.path}/world.db"

    @cache
    def door_for(way):
        project = Project(*map(tmp_path_factory.mktemp, (way.name, "logs")))
        stack = ExitStack()
        if kind := way.settings.get("store"):
            way = replace(way, settings={"store": new_store(kind, project)})
            if kind == "postgres":
                request.getfixturevalue("postgres_users").push(stack)
        request.addfinalizer(stack.close)
        return stack.enter_context(way.open(stack.enter_context(closing(project)), way))

    return door_for


@pytest.fixture(scope="session")
def postgres_users(postgres):
    """Closes Worlds before their server, which is started later than `door_for`."""
    with ExitStack() as stack:
        yield stack


def name(way):
    return way.name


def as_params(ways):
    """SQLite differs from the others only in its backend, which has tests of its own."""
    return [pytest.param(w, marks=[pytest.mark.slow] * ("sqlite" in w.name)) for w in ways]


@pytest.fixture(params=as_params(WAYS), ids=name)
def door(request, door_for):
    return door_for(request.param)


@pytest.fixture
def client(door):
    return door.client


@pytest.fixture
def web(door):
    return door.web


@pytest.fixture(params=as_params(way for way in WAYS if way.workers), ids=name)
def pool_door(request, door_for):
    """Only the ways with worker processes, which have slots and can be killed."""
    return door_for(request.param)


@pytest.fixture
def pool_client(pool_door):
    return pool_door.client


@pytest.fixture(params=as_params(way for way in WAYS if way.open is embedded), ids=name)
def world(request, door_for):
    """Only the ways whose World is in this process."""
    return door_for(request.param).world


@pytest.fixture
def unique():
    return uuid4().hex


@pytest.fixture
def trace(tmp_path):
    """A file that steps append lines to."""
    return tmp_path / "trace"


@pytest.fixture
def gate(tmp_path):
    """A file that steps wait for. It is made at the end, so that none waits for ever."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()
