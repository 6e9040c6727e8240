"""Measures what one attempt costs."""

import resource
import time

from localworld.model.events import Usage
from localworld.system import process_tree


class ThreadMeter:
    """For a worker that shares its process, where memory cannot be told apart."""

    def start(self) -> None:
        self._started = time.perf_counter()
        self._cpu_seconds = time.thread_time()

    def read(self) -> Usage:
        return {
            "wall_seconds": round(time.perf_counter() - self._started, 6),
            "cpu_seconds": round(time.thread_time() - self._cpu_seconds, 6),
        }


class ProcessMeter:
    """Counts children once they have been waited for. The peak is that of the largest process."""

    def __init__(self) -> None:
        self._peak = process_tree.PeakMemory()

    def start(self) -> None:
        self._peak.reset()
        self._children = resource.getrusage(resource.RUSAGE_CHILDREN)
        self._cpu_seconds = time.process_time() + self._children.ru_utime + self._children.ru_stime
        self._started = time.perf_counter()

    def read(self) -> Usage:
        wall_seconds = time.perf_counter() - self._started
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_seconds = time.process_time() + children.ru_utime + children.ru_stime
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if children.ru_maxrss > self._children.ru_maxrss:  # else it is an earlier step's figure
            peak = max(peak, children.ru_maxrss)
        return {
            "wall_seconds": round(wall_seconds, 6),
            "cpu_seconds": round(cpu_seconds - self._cpu_seconds, 6),
            "peak_bytes": peak * process_tree.MAXRSS_UNIT_BYTES,
        }

    def spent(self) -> tuple[float, int]:
        """In all its life: CPU seconds, and the peak bytes of its largest child."""
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_seconds = time.process_time() + children.ru_utime + children.ru_stime
        return cpu_seconds, children.ru_maxrss * process_tree.MAXRSS_UNIT_BYTES
