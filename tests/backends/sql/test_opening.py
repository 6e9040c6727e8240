"""What a SQL World does with the database that it is given."""

import os
import stat

import pytest

import localworld as lw
from localworld.backends.sql import schema
from localworld.errors import NotFound
from localworld.store_url import parse_store
from tests.backends.story import state_after, state_of, story

sqlite_only = pytest.mark.parametrize("kind", ["sqlite"])


@pytest.mark.parametrize("read_only", [False, True])
def test_another_schema_version_is_refused_by_name(backend, open_backend, sql, store, read_only):
    backend.commit(story())
    backend.close()
    sql("UPDATE localworld_meta SET value = '99' WHERE name = 'version'")
    with pytest.raises(lw.StorageVersionError, match=r"version 99, .* Upgrade") as refusal:
        open_backend(read_only=read_only)
    assert parse_store(store).shown in str(refusal.value)
    sql(f"UPDATE localworld_meta SET value = '{schema.VERSION}' WHERE name = 'version'")
    assert state_of(open_backend()) == state_after(story())


def test_an_applications_own_tables_are_left_alone(open_backend, sql):
    sql("CREATE TABLE runs (id INTEGER)")
    sql("INSERT INTO runs VALUES (7)")
    with pytest.raises(NotFound, match="there is no World"):
        open_backend(read_only=True)
    with pytest.raises(Exception, match="localworld_meta"):
        sql("SELECT * FROM localworld_meta")
    backend = open_backend()
    backend.commit(story())
    backend.clear()
    assert sql("SELECT id FROM runs") == [(7,)]


@sqlite_only
def test_a_file_that_is_no_database_is_refused_and_kept(open_backend, tmp_path):
    file = tmp_path / "world.db"
    file.write_text("someone's notes\n" * 100)
    with pytest.raises(lw.StorageVersionError, match=r"world\.db is not a SQLite database"):
        open_backend()
    assert file.read_text() == "someone's notes\n" * 100


@sqlite_only
def test_sqlite_is_private_and_syncs_each_commit_to_its_log(backend, open_backend, tmp_path):
    backend.close()
    backend = open_backend()  # synchronous is a setting of the connection, not of the file
    backend.commit(story())
    assert backend.db.rows("PRAGMA journal_mode") == [("wal",)]
    assert backend.db.rows("PRAGMA synchronous") == [(3,)]
    assert backend.db.rows("PRAGMA fullfsync") == [(1,)]
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    files = dict.fromkeys(["world.db", "world.db-wal", "world.db-shm"], 0o600)
    assert modes == files | {"world.db-run": 0o700}


@pytest.mark.parametrize("kind", ["postgres"])
def test_postgres_syncs_each_commit_whatever_the_databases_default(open_backend, sql, store):
    sql(f"ALTER DATABASE {store.rpartition('/')[2]} SET synchronous_commit = off")
    assert open_backend().db.rows("SHOW synchronous_commit") == [("on",)]


@sqlite_only
def test_a_second_sqlite_world_is_refused(store):
    config = lw.Config(store=store)
    with (
        lw.World.open(config),
        pytest.raises(lw.InUse, match=str(os.getpid())),
        lw.World.open(config),
    ):
        pass


def test_the_first_schema_is_read_as_it_is_and_upgraded_by_a_writer(backend, open_backend, sql):
    backend.commit(story())
    backend.close()
    sql("UPDATE localworld_meta SET value = '1' WHERE name = 'version'")
    for read_only, version in ((True, "1"), (False, str(schema.VERSION))):
        opened = open_backend(read_only=read_only)
        assert state_of(opened) == state_after(story())
        opened.close()
        assert sql("SELECT value FROM localworld_meta WHERE name = 'version'") == [(version,)]


@pytest.mark.parametrize("kind", ["postgres"])
def test_the_schema_is_not_upgraded_under_an_older_host(backend, open_backend, sql):
    sql("UPDATE localworld_meta SET value = '1' WHERE name = 'version'")
    sql("INSERT INTO localworld_hosts VALUES ('old', extract(epoch FROM now()) + 60, NULL)")
    with pytest.raises(lw.InUse, match="served by an older localworld"):
        open_backend()
    assert sql("SELECT value FROM localworld_meta WHERE name = 'version'") == [("1",)]
