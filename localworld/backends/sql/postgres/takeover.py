"""How a host takes over from a dead one: it frees the dead host's claims, for any host to take."""

from collections.abc import Iterator

from localworld.backends.sql.postgres.connection import NOW, PostgresConnection

_EXPIRED = f"SELECT id FROM localworld_hosts WHERE seen_at < {NOW} - ?"
# A host's connections carry its ID. One that froze in mid-statement still holds locks.
_DISCONNECT = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = ? AND usename = current_user
"""
_RELEASE = f"""
WITH gone AS (DELETE FROM localworld_hosts WHERE id = ? AND seen_at < {NOW} - ? RETURNING id),
    freed AS (DELETE FROM localworld_places USING gone WHERE host = gone.id)
UPDATE localworld_deliveries SET host = NULL FROM gone WHERE host = gone.id
"""


def release_dead_hosts(db: PostgresConnection, lease_seconds: float) -> Iterator[str]:
    """Yields each host whose lease has expired, once its deliveries can be claimed again."""
    for (host,) in db.rows(_EXPIRED, lease_seconds):
        db.rows(_DISCONNECT, host)
        db.rows(_RELEASE, host, lease_seconds)
        yield host
