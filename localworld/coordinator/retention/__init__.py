"""Removing old runs."""
