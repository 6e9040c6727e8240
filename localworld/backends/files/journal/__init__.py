"""The default commit mode, and the files that it appends to."""
