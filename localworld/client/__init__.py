"""Start, await and inspect runs, from the World's own process or from another."""
