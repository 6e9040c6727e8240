"""The blobs of a Postgres World, which many hosts use. See docs/internals/sql-backends.md."""
