"""Messages between processes, and the loop that waits for them."""
