"""The worker that runs workflow code."""
