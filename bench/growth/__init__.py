"""Growth and footprint: what `localworld run` needs when idle, and when it holds a great deal."""

from collections.abc import Callable

from bench.growth import footprint, large_result, many
from bench.measure import Figure, Settings

USUAL: dict[str, Callable[[Settings], list[Figure]]] = {
    "idle": footprint.idle,
    "disk": footprint.disk,
    "large-result": large_result.delay,
    "output": large_result.flood_delay,
}
LARGE: dict[str, Callable[[Settings], list[Figure]]] = {
    "wide-fan-out": many.steps,
    "sleeping-runs": many.sleeping_runs,
    "finished-runs": many.finished_runs,
}
