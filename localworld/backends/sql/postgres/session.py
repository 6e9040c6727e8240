"""What a World needs of a Postgres session, whatever the server, database or role would give it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import psycopg

from localworld.errors import InvalidInput, Unavailable
from localworld.storage.postgres import is_pooled
from localworld.store_url import Store

Raw = psycopg.Connection[Any]

# By the first server version that has it. The statement timeout goes first: it applies to the rest.
_SETTINGS = {
    "statement_timeout = 0": 0,
    "lock_timeout = 0": 0,
    # A read after a lock must see what the lock's last holder committed.
    "default_transaction_isolation = 'read committed'": 0,
    "default_transaction_read_only = off": 0,
    "default_transaction_deferrable = off": 0,
    "idle_session_timeout = 0": 14_0000,
    "transaction_timeout = 0": 17_0000,
}
# The first World along the path that is ours to read, as an unqualified name would find it.
_SCHEMA = """
SELECT coalesce((
    SELECT nspname FROM unnest(current_schemas(false)) WITH ORDINALITY AS path (name, place)
    JOIN pg_namespace ON nspname = name JOIN pg_class ON relnamespace = pg_namespace.oid
    WHERE relname = 'localworld_meta' AND has_table_privilege(pg_class.oid, 'SELECT')
    ORDER BY place LIMIT 1
), current_schema())
"""
_UNCONVERTED = ("UTF8", "SQL_ASCII")  # encodings that store any text as it is sent
_POOLER_PROBES = 3


@dataclass
class WorldSchema:
    """The schema of a World. Its first connection finds it, and all the others keep to it."""

    schema: str | None = None

    @cached_property
    def key(self) -> bytes:
        """Keeps its locks and notifications apart from those of Worlds in other schemas."""
        assert self.schema is not None
        return hashlib.blake2b(self.schema.encode(), digest_size=8).digest()

    @property
    def channel(self) -> str:
        return f"localworld_{self.key.hex()}"


def prepare(raw: Raw, options: dict[str, Any], store: Store, home: WorldSchema, setup: str) -> None:
    """Set up a connection that was opened with `options`. `setup` runs last, and so overrides."""
    if home.schema is None:
        _refuse_shared_sessions(raw, options, store)  # before any setting could leak to others
    version = raw.info.server_version
    script = "".join(f"SET {each}; " for each, since in _SETTINGS.items() if version >= since)
    if home.schema is None:
        raw.execute(script.encode(), prepare=False)
        home.schema, script = _value(raw, _SCHEMA), ""
    if home.schema is None:
        raise InvalidInput(f"no schema on the search_path of {store.shown} exists; create one")
    quoted = home.schema.replace('"', '""')
    raw.execute(f'{script}SET search_path = "{quoted}"; {setup}'.encode(), prepare=False)


def require_writable(raw: Raw, store: Store) -> None:
    """Checked only for writing, so that a refused database can still be read and migrated."""
    if (encoding := raw.info.parameter_status("server_encoding")) not in _UNCONVERTED:
        raise InvalidInput(
            f"{store.shown} has the encoding {encoding}, which cannot hold every ID and token. "
            "Use a database made with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0; "
            "`localworld migrate` moves a World there"
        )
    if _value(raw, "SELECT pg_is_in_recovery()"):
        raise Unavailable(f"{store.shown} is a standby, which takes no writes; name the primary")


def _refuse_shared_sessions(raw: Raw, options: dict[str, Any], store: Store) -> None:
    """In transaction mode, a client moves between server processes or shares one with another."""
    if not is_pooled(raw):
        return
    with psycopg.connect(autocommit=True, **options) as other:
        query = "SELECT pg_backend_pid()"
        # Twice in a row, or two clients could each keep to one of two sessions that take turns.
        turns = [raw, raw, other] * _POOLER_PROBES
        seen = {(each is raw, _value(each, query)) for each in turns}
    if len(seen) > 2 or len({pid for _, pid in seen}) < 2:
        raise InvalidInput(
            f"{store.shown} is a pooler in transaction mode, which loses notifications and "
            "settings. Connect to Postgres directly, or to a pooler in session mode"
        )


def _value(raw: Raw, query: str) -> Any:
    return raw.execute(query.encode(), prepare=False).fetchall()[0][0]
