"""A World in Postgres, and what its hosts share."""
