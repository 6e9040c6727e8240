"""One array of gigabytes that goes to 8 steps: who holds it in memory, and who waits for it."""

import statistics
import time

from bench.growth.server import MB, new_directory, serving
from bench.measure import Figure, Settings, timed

_READERS = 8
_PAUSE_SECONDS = 0.02


def measure(gigabytes: int, settings: Settings) -> list[Figure]:
    length = settings.scaled(gigabytes * 1000 * MB // 8)
    samples = [_sample(settings, length) for _ in range(settings.rounds)]
    seconds, coordinator, reader, delay = map(list, zip(*samples, strict=True))
    name = f"an array of {length * 8 / MB:,g} MB to {_READERS} steps"
    return [
        Figure(name, seconds, "s"),
        Figure(f"{name}, the coordinator's peak memory", coordinator, "MB", at_most=100),
        Figure(f"{name}, a reader's private memory", reader, "MB", at_most=100),
        Figure(f"{name}, longest delay to other runs", delay, "ms", at_most=100),
    ]


def _sample(settings: Settings, length: int) -> tuple[float, float, float, float]:
    with new_directory(settings) as folder, serving(folder, "bench.data.app:runners") as server:
        client = server.client

        def other_run() -> float:
            return timed(lambda: client.start("other").result(), expect=1)

        client.start("huge", 1000, _READERS).result()
        longest = usual = statistics.median(other_run() for _ in range(20))
        began, run = time.perf_counter(), client.start("huge", length, _READERS)
        while run.status() in ("pending", "running"):
            longest = max(longest, other_run())
            time.sleep(_PAUSE_SECONDS)
        seconds = time.perf_counter() - began
        sums, private_bytes = zip(*run.result(), strict=True)
        if set(sums) != {length}:
            raise SystemExit(f"wrong answer: expected {length}, got {sums}")
        longest = max(longest, other_run())
        return (
            seconds,
            server.coordinator_peak_mb(),
            max(private_bytes) / MB,
            1000 * (longest - usual),
        )
