"""Where a World's records are stored: in a directory, SQLite or Postgres."""
