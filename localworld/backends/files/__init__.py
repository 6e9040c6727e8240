"""The directory backend: one JSON file per record. See docs/internals/storage.md."""
