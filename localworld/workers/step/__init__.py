"""The workers that run steps."""
