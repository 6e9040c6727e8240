"""How long one step's large result, or its flood of output, holds up the other runs."""

import statistics
from concurrent.futures import ThreadPoolExecutor

import localworld as lw
from bench.growth.app import ROW_BYTES
from bench.growth.server import MB, new_directory, serving
from bench.measure import Figure, Settings, timed

_USUAL_SAMPLES = 20


def delay(settings: Settings) -> list[Figure]:
    """The slowest of the one-step runs that go on meanwhile, less their usual time."""
    size = settings.scaled(50 * MB)
    shapes = {"text": size, "binary": size, "rows": max(1, size // ROW_BYTES)}
    delays: dict[str, list[float]] = {shape: [] for shape in shapes}
    with new_directory(settings) as directory, serving(directory) as server:
        for _ in range(settings.rounds):
            for shape, length in shapes.items():
                delays[shape].append(1000 * _longest_delay(server.client, length, shape, length))
    name = f"delay to other runs from a result of {size / MB:g} MB"
    return [Figure(f"{name}, {shape}", delays[shape], "ms", at_most=250) for shape in shapes]


def flood_delay(settings: Settings) -> list[Figure]:
    """The same, while a step prints without end until its timeout."""

    def sample(how: str) -> float:
        # A new server each time, or the others would wait for the last flood's worker's successor.
        with new_directory(settings) as directory, serving(directory) as server:
            seconds = max(0.1, settings.scale)
            return 1000 * _longest_delay(server.client, None, "flooding", how, seconds)

    name, rounds = "delay to other runs from output", range(settings.rounds)
    return [
        Figure(f"{name}, {how}", [sample(how) for _ in rounds], "ms", at_most=250)
        for how in ("yes", "logging", "one line")
    ]


def _longest_delay(client: lw.Client, expect: object, workflow: str, *args: object) -> float:
    def one_step() -> float:
        return timed(lambda: client.start("chain", 1).result(), expect=1)

    usual = statistics.median(one_step() for _ in range(_USUAL_SAMPLES))
    with ThreadPoolExecutor(1) as thread:
        large = thread.submit(timed, lambda: client.start(workflow, *args).result(), expect=expect)
        longest = usual
        while not large.done():
            longest = max(longest, one_step())
        large.result()
    return max(longest, one_step()) - usual  # the value is freed after its run has ended
