"""Large parts of values, each stored once under its hash. See docs/internals/blobs.md."""
