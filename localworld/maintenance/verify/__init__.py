"""`localworld verify`: finding damage, and rebuilding what follows from the events."""
