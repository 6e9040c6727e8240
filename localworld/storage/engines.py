"""The store on each engine, and the calls that take a database of either kind."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from localworld.storage.dialect import Database, Dialect, Tx
from localworld.storage.sqlite import SQLITE, SQLiteDatabase
from localworld.storage.store import Storage
from localworld.store_url import parse_store

T = TypeVar("T")


class SQLiteStorage(Storage):
    """`db` is a path, a sqlite:/// URL or a sqlite3 connection."""

    @staticmethod
    def _engine() -> tuple[Dialect, Callable[[object], Database]]:
        return SQLITE, SQLiteDatabase


class PostgresStorage(Storage):
    """`db` is a postgresql:// URL, or a psycopg connection or pool."""

    @staticmethod
    def _engine() -> tuple[Dialect, Callable[[object], Database]]:
        from localworld.storage.postgres import POSTGRES, PostgresDatabase

        return POSTGRES, PostgresDatabase


def initialize(db: object, schema: str) -> None:
    """Execute the text of `generate_schema`, or any other statements, in one transaction."""
    with closing(_database(db)) as database, database.transaction() as tx:
        database.script(tx, schema)


def run_in_tx(db: object, fn: Callable[[Tx], T]) -> T:
    """Call `fn` with a transaction, and commit it, or roll it back on any exception."""
    with closing(_database(db)) as database, database.transaction() as tx:
        return fn(tx)


def _database(db: object) -> Database:
    if isinstance(db, str):
        # libpq's "host=... password=..." must not become a file's name.
        postgres = ("://" in db or "password=" in db) and parse_store(db).shared
    else:
        postgres = not isinstance(db, os.PathLike | sqlite3.Connection)
    _, connect = (PostgresStorage if postgres else SQLiteStorage)._engine()
    return connect(db)
