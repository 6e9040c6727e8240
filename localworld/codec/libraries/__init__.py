"""One file for each outside library. None is imported before one of its values is met."""
