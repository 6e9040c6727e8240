"""Timing, and the figures that come of it."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    folder: Path  # on the disk that is measured
    workers: int
    rounds: int
    scale: float
    peers_python: Path | None = None

    def scaled(self, steps: int) -> int:
        return max(1, round(steps * self.scale))


@dataclass(frozen=True)
class Figure:
    name: str
    samples: list[float]  # one for each round
    unit: str = ""  # none for a ratio
    at_least: float | None = None
    at_most: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def verdict(self) -> str:
        if self.at_least is not None:
            target, met = f"at least {self.at_least:,g}", self.median >= self.at_least
        elif self.at_most is not None:
            target, met = f"at most {self.at_most:,g}", self.median <= self.at_most
        else:
            return ""
        return f"{target}: {'met' if met else 'MISSED'}"


def timed(work: Callable[[], object], *, expect: object) -> float:
    """The seconds that `work` takes. A wrong answer ends the benchmark."""
    began = time.perf_counter()
    answer = work()
    elapsed = time.perf_counter() - began
    if answer != expect:
        raise SystemExit(f"wrong answer: expected {expect!r:.200}, got {answer!r:.200}")
    return elapsed


def in_turn(settings: Settings, *contenders: Callable[[], T]) -> list[list[T]]:
    """Each contender's samples. They take turns, so that a slow spell hits all of them."""
    rounds = [[contender() for contender in contenders] for _ in range(settings.rounds)]
    return [list(samples) for samples in zip(*rounds, strict=True)]


def ratios(above: list[float], below: list[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]
