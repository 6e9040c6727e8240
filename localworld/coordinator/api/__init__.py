"""What callers can ask of a World. Inputs and outputs are JSON, with payloads as bytes."""
