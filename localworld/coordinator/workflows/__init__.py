"""Advancing workflows: events go to a workflow worker, and its commands are recorded."""
