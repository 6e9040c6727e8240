"""Notices what a step does to its process and to files, so as to undo or sync it."""
