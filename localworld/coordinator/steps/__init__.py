"""Running steps in the pool of workers."""
