"""Reading the small files under /proc and /sys."""

import os
from contextlib import suppress


def read_text(path: str) -> str:
    """The file's text. Empty if it is not there, as when its process has just died."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def read_numbers(path: str) -> list[int]:
    """Empty unless all are positive: "max" and -1 mean that there is no limit."""
    with suppress(ValueError):
        numbers = [int(word) for word in read_text(path).split()]
        if all(number > 0 for number in numbers):
            return numbers
    return []
