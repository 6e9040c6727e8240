"""What the shared SQL code needs of a SQLite or Postgres connection."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from localworld.storage import PostgresStorage, SQLiteStorage


class SqlConnection(Protocol):
    """Statements have `?` for their parameters. Any failure of the driver's is `Unavailable`."""

    @property
    def tx(self) -> Any:
        """The open transaction, for the state store."""

    @property
    def states(self) -> SQLiteStorage | PostgresStorage: ...

    def rows(self, sql: str, *parameters: object) -> list[Any]: ...

    def many(self, statements: Sequence[tuple[str, Sequence[Sequence[object]]]]) -> None: ...

    def guard(self) -> AbstractContextManager[object]: ...
