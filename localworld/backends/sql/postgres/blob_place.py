"""The World's record of where its blobs are, so that only its first host needs `--blobs`."""

from localworld.backends.sql.postgres.connection import PostgresConnection
from localworld.blobs.shared.store import SharedBlobStore
from localworld.errors import InvalidInput

_RECORDED = "SELECT value FROM localworld_meta WHERE name = 'blobs'"


def require(db: PostgresConnection, blobs: SharedBlobStore, url: str) -> None:
    """Record the place, if the World has none and no blobs yet. Outside any transaction."""
    if not db.rows(_RECORDED) and not db.rows("SELECT 1 FROM localworld_blobs LIMIT 1"):
        address = blobs.create_place(url)  # first, so that one which does not work is not recorded
        db.rows("INSERT INTO localworld_meta VALUES ('blobs', ?) ON CONFLICT DO NOTHING", address)
    found = next((row[0].rpartition("/")[0] for row in db.rows(_RECORDED)), "the database")
    if found != url:
        raise InvalidInput(
            f"{blobs.db.store.shown} keeps its blobs in {found}, not in {url}. Leave out --blobs, "
            "or move the World with `localworld migrate --blobs`"
        )
