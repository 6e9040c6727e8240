"""The record files: where each one is, and reading, writing and removing them."""
