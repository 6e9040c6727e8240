"""What every worker does inside its own process, whatever its role."""
