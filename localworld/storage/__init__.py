"""A SQL row per workflow: its marking, context, version and due time.

See docs/reference/state-store.md.
"""

from localworld.errors import Conflict
from localworld.storage.engines import PostgresStorage, SQLiteStorage, initialize, run_in_tx
from localworld.storage.store import KEEP, StateNotFound, Unsupported

__all__ = [
    "KEEP",
    "Conflict",
    "PostgresStorage",
    "SQLiteStorage",
    "StateNotFound",
    "Unsupported",
    "initialize",
    "run_in_tx",
]
