"""What the steps of the data workloads do, for every contender. Each reads all of its input."""

import numpy as np

SHARED_STEPS, RELAY_STEPS, PARTS, GROUP = 40, 20, 100, 10


def make(length: int, value: float) -> np.ndarray:
    return np.full(length, float(value))


def total(array: np.ndarray, offset: int) -> float:
    return float(array.sum()) + offset


def advance(array: np.ndarray) -> np.ndarray:
    return array + 1


def add_up(*arrays: np.ndarray) -> float:
    return sum(float(array.sum()) for array in arrays)


def groups(parts: list) -> list[list]:
    return [parts[first : first + GROUP] for first in range(0, len(parts), GROUP)]


def expected(shape: str, length: int, value: int) -> float:
    """Every array begins at `value`, so that none equals an array of the warm-up."""
    if shape == "shared":
        return SHARED_STEPS * length * value + sum(range(SHARED_STEPS))
    if shape == "relay":
        return length * (value + RELAY_STEPS - 1)
    return length // GROUP * sum(range(value, value + PARTS))
