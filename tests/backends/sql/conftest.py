import sqlite3
from contextlib import closing

import pytest

from localworld.store_url import parse_store


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def sql(store):
    """Runs a statement on a connection of its own, as an operator would, and gives the rows."""

    def connect():
        if path := parse_store(store).path:
            return sqlite3.connect(path, isolation_level=None)
        import psycopg

        return psycopg.connect(store, autocommit=True)

    def sql(statement):
        with closing(connect()) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else []

    return sql
