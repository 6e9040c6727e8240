"""What changes in a coordinator when it is one of many hosts on a Postgres database."""
