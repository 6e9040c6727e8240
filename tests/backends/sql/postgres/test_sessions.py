"""Postgres as operators set it up: other defaults, schemas, encodings, standbys and poolers."""

from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest

import localworld as lw
from localworld.maintenance.migration import migrate
from localworld.storage import PostgresStorage
from tests.backends.story import state_after, state_of, story
from tests.harness import PATIENCE, eventually
from tests.maintenance.stores import filled, opened
from tests.pgbouncer import pooler
from tests.postgres import Server

DEFAULTS = {
    "default_transaction_isolation": ("serializable", "read committed"),
    "default_transaction_read_only": ("on", "off"),
    "statement_timeout": ("5s", "0"),
    "lock_timeout": ("1ms", "0"),
    "idle_session_timeout": ("5s", "0"),
    "client_encoding": ("LATIN1", "UTF8"),
    "synchronous_commit": ("off", "on"),
}


@lw.workflow
async def echo(text: str) -> str:
    await lw.hook(text)
    return text


@pytest.fixture
def kind():
    return "postgres"


def serves(url):
    with lw.World.open(lw.Config(store=url, workers=0), lw.Runners(echo)) as world:
        return lw.Client(world).start(echo, "注文", id="注文").result(PATIENCE) == "注文"


def give_defaults(postgres, url, **defaults):
    with postgres.connect() as db:
        for name, value in defaults.items():
            db.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET {name} = '{value}'")


def database(postgres, encoding):
    with postgres.connect() as db:
        db.execute(f"CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0")
    return postgres.url(encoding)


def test_a_world_sets_all_that_it_relies_on(postgres, store, open_backend):
    give_defaults(postgres, store, **{name: given for name, (given, _) in DEFAULTS.items()})
    backend = open_backend()
    for _ in ("first", "reconnected"):
        for name, (_, needed) in DEFAULTS.items():
            assert backend.db.rows("SELECT current_setting(?)", name) == [(needed,)]
        backend.db.close()
    assert serves(store)


@pytest.mark.parametrize("own", [True, False], ids=["a URL", "the caller's connection"])
def test_the_state_store_sets_all_that_it_relies_on(postgres, store, own):
    names = ("default_transaction_isolation", "default_transaction_read_only", "synchronous_commit")
    give_defaults(postgres, store, **{name: DEFAULTS[name][0] for name in names})
    with closing(psycopg.connect(store)) as db, PostgresStorage(store if own else db) as states:
        states.ensure_schema()
        with states.transaction() as tx:
            for name in names:
                shown = tx.execute(f"SHOW {name.removeprefix('default_')}").fetchall()
                assert shown == [(DEFAULTS[name][1],)]
        assert db.execute("SHOW transaction_isolation").fetchall() == [("serializable",)]


def test_the_state_store_reads_columns_whatever_the_formats(postgres, store):
    formats = {"DateStyle": "German", "extra_float_digits": "-5", "client_encoding": "LATIN1"}
    give_defaults(postgres, store, **formats)
    fields = {"at": "at TIMESTAMPTZ", "ratio": "ratio DOUBLE PRECISION"}
    context = {"at": datetime(2027, 1, 2, tzinfo=UTC), "ratio": 1 / 3}
    with PostgresStorage(store, custom_fields=fields) as states:
        states.ensure_schema()
        states.save_state("注文", {"a"}, context)
        assert states.load_state("注文") == ({"a"}, context)


def test_a_new_schema_named_after_the_role_hides_nothing(backend, open_backend, sql):
    backend.commit(story())
    sql("CREATE SCHEMA localworld")
    backend.db.close()
    for each in (backend, open_backend(), open_backend(read_only=True)):
        assert state_of(each) == state_after(story())
    assert sql("SELECT * FROM pg_tables WHERE schemaname = 'localworld'") == []


def test_worlds_in_two_schemas_share_no_lock_and_no_channel(backend, open_backend, store, sql):
    sql("CREATE SCHEMA other")
    with opened(lw.Config(store=f"{store}?options=-csearch_path%3Dother")) as other:
        other.lock(["a"])
        backend.try_lock(["a"])
        assert backend.locked == {"a"}
        heard = []
        backend.join(heard.extend, None)
        other.host_registry.announce(("ended", "a"))
        open_backend().host_registry.announce(("changed", "a"))  # notifications keep their order
        assert eventually(lambda: heard) == [("changed", "a")]


def test_a_path_without_a_schema_is_refused(store):
    with pytest.raises(lw.InvalidInput, match="no schema on the search_path"):
        serves(f"{store}?options=-csearch_path%3Dmissing")


def test_an_encoding_that_cannot_hold_all_text_is_refused_and_can_be_left(
    postgres, monkeypatch, store
):
    url = database(postgres, "latin1")
    with monkeypatch.context() as patch:
        patch.setattr("localworld.backends.sql.postgres.session.require_writable", lambda *_: None)
        filled(lw.Config(store=url), story())
    with pytest.raises(lw.InvalidInput, match=r"encoding LATIN1.*UTF8"):
        serves(url)
    assert migrate(lw.Config(store=url), lw.Config(store=store)).runs == 2
    assert serves(database(postgres, "sql_ascii"))


def test_a_standby_is_passed_over_or_refused(postgres, store):
    standby = Server()
    standby.password = postgres.password
    with standby:
        name = store.rpartition("/")[2]
        with standby.connect() as db:
            db.execute(f"CREATE DATABASE {name}")
        standby.stop()
        (standby.dir / "data/standby.signal").touch()
        standby.start()
        with pytest.raises(lw.Unavailable, match="standby"):
            serves(standby.url())
        with pytest.raises(lw.Unavailable, match="is a standby, which takes no writes"):
            serves(f"{standby.url()}?target_session_attrs=any")
        url = store.replace("@", f"@127.0.0.1:{standby.port},")
        assert serves(url)
        with PostgresStorage(url) as states:
            states.ensure_schema()


@pytest.mark.parametrize("round_robin", [0, 1])
def test_a_pooler_in_transaction_mode_is_refused(postgres, store, round_robin):
    with pooler(postgres, store, "transaction", server_round_robin=round_robin) as url:
        with closing(psycopg.connect(url)) as one, closing(psycopg.connect(url)) as other:
            for db in (one, other):  # so that it has two sessions to choose from
                db.execute("SELECT 1")
            for db in (one, other):
                db.commit()
        with pytest.raises(lw.InvalidInput, match="a pooler in transaction mode"):
            serves(url)
        with PostgresStorage(url) as states:  # which needs no session
            states.ensure_schema()
            for version in range(20):
                states.save_versioned_state("a", {"b"}, {}, version)


def test_a_pooler_in_session_mode_works(postgres, store):
    with pooler(postgres, store, "session") as url:
        assert serves(url)
