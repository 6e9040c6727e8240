"""How a request reaches a World: in this process, or by its socket, database or URL."""
