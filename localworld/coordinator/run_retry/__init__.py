"""Retrying a whole run as a new one, which reuses the old run's finished work."""
