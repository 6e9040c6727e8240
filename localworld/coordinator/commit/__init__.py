"""Changes to runs, from a transaction to a shared sync."""
