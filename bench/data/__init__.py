"""Workloads that carry arrays between steps."""
