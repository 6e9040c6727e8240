"""The commands of `localworld`."""
