"""Clients and blobs, in each store. tests/http/test_blobs.py has the other ways in."""

import gc
import os
from contextlib import closing

import numpy as np
import pytest

import localworld as lw
import localworld.http
from localworld import testing
from tests.harness import PATIENCE
from tests.http.conftest import served


@lw.workflow
async def echo(value):
    return value


@lw.workflow
async def idle():
    await lw.sleep(3600)


@pytest.mark.parametrize("backend", ["directory", "sqlite", "postgres"])
def test_every_store_takes_blobs_and_obeys_the_app_about_pickles(backend, tmp_path, request):
    store = {"directory": None, "sqlite": f"sqlite:///{tmp_path}/world.db"}.get(backend)
    if backend == "postgres":
        store = request.getfixturevalue("postgres_url")
    config, data = lw.Config(dir=tmp_path / "world", store=store, workers=0), os.urandom(100_000)
    with closing(lw.connect(store or config.dir)) as client:
        with lw.World.open(config, lw.Runners(echo, idle)) as world:
            run = client.start(echo, [data, KeyError("pickled")])
            assert repr(run.result(PATIENCE)) == repr([data, KeyError("pickled")])
            id = world.runs.create(idle).id
            world.streams.write(id, data[::-1])
            assert world.streams.get_chunks(id).items[0].value == data[::-1]
            app = localworld.http.app(world, token="t")
            with served(app) as url, lw.connect(url, token="t") as remote:
                assert remote.start(echo, data * 2).result(PATIENCE) == data * 2
            assert world.request("blobs.usage", {}).result()["count"] == 3
            unread = [world.runs.get(run.id), run.info()]
        assert [details.output[0] for details in unread] == [data, data]

        with lw.World.open(config, lw.Runners(echo, idle, allow_pickle=False)) as world:
            for each in (client, lw.Client(world)):
                with pytest.raises(lw.UndecodableValue, match="allow_pickle"):
                    each.get(run.id).result()
                with pytest.raises(lw.UnsupportedValue, match="would need a pickle"):
                    each.start(echo, KeyError())


def test_only_a_value_with_blobs_asks_where_they_are_and_they_are_pinned_meanwhile(tmp_path):
    class Watched:
        def request(self, method, input):
            asked.append((method, len(list(tmp_path.glob("blobs/pins/process-*")))))
            return world.request(method, input)

    asked = []
    with lw.World.open(lw.Config(dir=tmp_path, workers=0), lw.Runners(echo)) as world:
        client = lw.Client(Watched())
        client.start(echo, [1, b"small"]).result(PATIENCE)
        assert asked == [("runs.create", 0), ("runs.wait", 0)]
        client.start(echo, bytes(100_000)).status()
        assert asked[2:] == [("blobs.location", 0), ("runs.create", 1), ("runs.get", 0)]


def test_what_a_test_world_gave_is_usable_after_it_closes():
    data = np.arange(50_000)
    with testing.World(lw.Runners(echo)) as world:
        run = world.client.start(echo, [data, lw.put("later")])
        (mapped, ref), info = run.result(), run.info()
    assert ref.get() == "later" and np.array_equal(info.output[0], data)
    folder = ref._context.store.disk.folder
    with testing.World(lw.Runners(echo)) as other:
        assert np.array_equal(other.client.start(echo, mapped).result(), data)
    del world, run, mapped, ref, info
    gc.collect()
    assert not os.path.exists(folder)


def test_an_array_can_be_sent_on_after_its_world_is_cleared(tmp_path):
    data = np.arange(50_000)
    for name in ("first", "second"):
        with lw.World.open(lw.Config(dir=tmp_path / name, workers=0), lw.Runners(echo)) as world:
            data = lw.Client(world).start(echo, data).result(PATIENCE)
            world.clear()
    assert np.array_equal(data, np.arange(50_000))
