"""What only a Postgres World's blobs must cope with."""

import multiprocessing
import os
import sys
from contextlib import closing
from unittest.mock import Mock

import pytest

from localworld.backends.interface import Commit
from localworld.backends.opening import backend_at
from localworld.blobs.opening import open_store
from localworld.blobs.shared import catalog, database
from localworld.config import Config
from localworld.errors import CorruptRecord, InvalidInput, Unavailable
from localworld.model.records import BlobUse
from tests.blobs.stores import collect, put
from tests.harness import PATIENCE, eventually
from tests.pgbouncer import pooler
from tests.postgres import free_port


def join(backend):
    backend.join(lambda news: None, lambda: None)
    return backend


def files(folder):
    return sorted(path.read_bytes() for path in folder.glob("*/*.*"))


def test_a_commit_on_another_host_keeps_a_blob_that_the_listing_has_missed(new_world):
    one = new_world()
    other = new_world(url=one.store.url)
    handed_on, _ = put(one.blobs, b"handed on"), put(one.blobs, b"unused")
    with one.blobs.collection() as collection:
        use = BlobUse("retry", "id", dict([handed_on]))
        other.commit([[Commit("", 0, records={(BlobUse, use.key): use})]])
        assert collection.sweep(set()) == (1, 6)
    one.blobs.verify(handed_on)


def test_pins_last_as_long_as_their_owners(new_world, elsewhere, monkeypatch):
    monkeypatch.setattr(catalog, "RENEW_SECONDS", 0.01)
    living = join(new_world())
    leaving, store = join(new_world(url=living.store.url)), living.blobs
    worker, client = elsewhere(store), elsewhere(store)
    kept = {put(worker, b"host", f"{living.pin_prefix}-1"), put(client, b"client", "process-1")}
    put(worker, b"left", f"{leaving.pin_prefix}-1")
    put(worker, b"killed", "coordinator-host_killed-1")
    put(client, b"upload", "upload-1")
    with closing(elsewhere(store)) as ended:
        put(ended, b"ended", "process-2")
    assert not elsewhere(store).recover()
    assert collect(store) == (0, 0)
    leaving.close()
    assert elsewhere(store).recover()
    assert collect(store) == (1, len(b"left"))

    store.db.run("UPDATE localworld_blob_pins SET renewed_at = now() - interval '2 hours'")
    renewed = "SELECT 1 FROM localworld_blob_pins WHERE renewed_at > now() - interval '1 hour'"
    eventually(lambda: len(store.db.run(renewed)) == 2)
    assert collect(store).blobs == 3
    assert set(store.stored()) == kept

    with monkeypatch.context() as outage:
        outage.setattr(store.catalog, "release", Mock(side_effect=Unavailable("down")))
        store.release(f"{living.pin_prefix}-1")
    eventually(lambda: collect(store) == (1, len(b"host")))


def test_a_writer_waits_for_a_free_connection(postgres, postgres_url, new_world, monkeypatch):
    role, store = f"scarce_{os.urandom(4).hex()}", new_world(url=postgres_url).blobs
    with postgres.connect(postgres_url.rpartition("/")[2]) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{postgres.password}' CONNECTION LIMIT 1")
        admin.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    monkeypatch.setattr(database, "IDLE_SECONDS", 0.05)
    location = store.location | {"url": postgres_url.replace("//localworld:", f"//{role}:")}
    for data in (b"first", b"second", b"third"):
        store.verify(put(open_store(location), data))


def test_a_collector_that_has_lost_its_lock_removes_nothing_more(new_world, elsewhere):
    store = new_world().blobs
    blob, other = put(store, b"pinned later"), elsewhere(store)
    with pytest.raises(Unavailable), other.collection() as stale:
        other.db.close()

        def collected():
            with store.collection() as collection:
                return collection is not None

        put(store, b"pinned later")
        eventually(collected)
        assert stale.sweep(set()) == (0, 0)
    store.verify(blob)


def test_half_an_upload_goes_with_its_pin(new_world, tmp_path, monkeypatch):
    store = new_world(str(tmp_path / "shared")).blobs
    monkeypatch.setattr(store.catalog, "finish_upload", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        put(store, b"half", "coordinator-a-1")
    collect(store)
    assert files(tmp_path / "shared") == [b"half"]
    store.release("coordinator-a-1")
    assert store.recover()
    collect(store)
    assert files(tmp_path / "shared") == []


def test_a_world_records_its_place_and_shares_it_with_no_other(new_world, elsewhere, tmp_path):
    shared = tmp_path / "shared"
    early = new_world()  # as a client may come before the first host
    one, two = new_world(f"{shared}/", early.store.url), new_world(f"file://{shared}")
    blob = put(early.blobs, b"same")
    put(two.blobs, b"same")
    assert files(shared) == [b"same", b"same"]
    collect(two.blobs)
    two.blobs.clear()
    assert elsewhere(one.blobs).load(blob) == b"same"

    new_world(str(shared), one.store.url)
    with pytest.raises(InvalidInput, match=f"keeps its blobs in {shared}, not in {tmp_path}/b"):
        new_world(f"{tmp_path}/b", one.store.url)
    put((plain := new_world()).blobs, b"in a table")
    with pytest.raises(InvalidInput, match="keeps its blobs in the database, not in"):
        new_world(str(shared), plain.store.url)

    shared.rename(tmp_path / "unmounted")
    for use in (one.blobs.verify, elsewhere(one.blobs).load, lambda _: put(one.blobs, b"new")):
        with pytest.raises(Unavailable, match=str(shared)):
            use(blob)
    with pytest.raises(Unavailable, match="Check the mount"):
        elsewhere(one.blobs).recover()


def test_an_s3_that_cannot_be_used_is_named(new_world, elsewhere, s3_url, monkeypatch):
    store = new_world(s3_url).blobs
    blob = put(store, b"there")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistaken")
    with pytest.raises(Unavailable, match=f"cannot read {s3_url}") as refused:
        elsewhere(store).load(blob)
    assert "mistaken" not in str(refused.value)
    with pytest.raises(Unavailable, match=s3_url):
        new_world(s3_url, url := new_world().store.url)
    put(new_world(url=url).blobs, b"it was not recorded")
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    with pytest.raises(InvalidInput, match=r"pip install 'localworld\[s3\]'"):
        elsewhere(store).recover()


@pytest.mark.parametrize("blobs_url", ["database", "s3"], indirect=True)
def test_a_forked_child_uses_the_store_of_its_parent(blobs_url, new_world, elsewhere):
    store = new_world(blobs_url).blobs
    old = put(store, b"the parent's")
    store.cache = elsewhere(store).cache

    def child():
        put(store, bytes(store.load(old)).replace(b"parent", b"child"))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(PATIENCE)
    assert process.exitcode == 0
    other = elsewhere(store)
    assert {bytes(other.load(b)) for b in store.stored()} == {b"the parent's", b"the child's"}


def test_the_cache_serves_no_download_of_another_worlds_blob(new_world):
    one, two = new_world().blobs, new_world().blobs
    two.cache = one.cache
    with pytest.raises(CorruptRecord, match="is missing"):
        list(two.chunks(put(one, b"private")))


@pytest.mark.parametrize(
    "blobs", ["", "relative", "/", "s3://", "gs://b", "s3://key:hidden@b", "s3://b/../a", 3]
)
def test_a_bad_place_is_refused(blobs):
    with pytest.raises(InvalidInput, match="blobs must be") as refused:
        Config(store="postgresql:///world", blobs=blobs)
    assert "hidden" not in str(refused.value)


def test_only_postgres_takes_a_place():
    for store in (None, "sqlite:///world.db"):
        with pytest.raises(InvalidInput, match="only for a Postgres store"):
            Config(store=store, blobs="/srv/blobs")


def test_connections_are_brief_and_need_nothing_of_a_session(
    postgres, postgres_url, new_world, elsewhere, monkeypatch
):
    monkeypatch.setattr(database, "IDLE_SECONDS", 0.05)
    name = postgres_url.rpartition("/")[2]
    with postgres.connect(name) as admin:
        admin.execute('CREATE SCHEMA "odd %s\'""name"')
        for setting in (
            'search_path = "odd %s\'""name"',
            "default_transaction_read_only = on",
            "default_transaction_isolation = serializable",
        ):
            admin.execute(f"ALTER DATABASE {name} SET {setting}")
        store, data = new_world(url=postgres_url).blobs, os.urandom(100_000)
        with pooler(postgres, postgres_url, "transaction") as url:
            pooled = elsewhere(open_store(store.location | {"url": url}))
            blob = put(pooled, data)
            assert elsewhere(pooled).load(blob) == data
            assert collect(pooled) == (1, len(data))
        store.usage()
        query = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'localworld-blobs' AND "
        eventually(lambda: not admin.execute(f"{query} datname = '{name}'").fetchall())
    unreachable = postgres_url.replace(f":{postgres.port}/", f":{free_port()}/")
    lost = elsewhere(open_store(store.location | {"url": unreachable}))
    lost.release("process-1")
    with pytest.raises(Unavailable, match=r"localworld:\*\*\*@") as failure:
        lost.load(blob)
    assert postgres.password not in str(failure.value)


def test_the_first_schema_reads_as_having_none_until_it_is_upgraded(new_world):
    old = new_world()
    old.db.rows("DROP TABLE localworld_blobs, localworld_blob_chunks, localworld_blob_pins")
    old.db.rows("UPDATE localworld_meta SET value = '1' WHERE name = 'version'")
    with closing(backend_at(Config(store=old.store.url), None)) as reader:
        reader.open(read_only=True)
        with reader.blobs.without_collection():
            assert (reader.blobs.usage(), list(reader.blobs.stored())) == ((0, 0), [])
    store = new_world(url=old.store.url).blobs
    store.verify(put(store, b"new"))
