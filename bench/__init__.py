"""Benchmarks. docs/reference/performance.md gives the method."""
