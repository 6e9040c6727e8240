"""The coordinator's side of a worker: starting it, reading its output and killing it."""
