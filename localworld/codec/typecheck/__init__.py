"""Checking values and arguments against annotations, and converting plain JSON to fit them."""
