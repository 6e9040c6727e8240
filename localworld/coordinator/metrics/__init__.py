"""What `world.metrics` reports."""
