"""Passes on what steps say of their progress, a few times a second however often they say it."""

import threading
import time
from contextlib import suppress

from localworld.workers.runtime.pipe import WorkerPipe

_PERIOD_SECONDS = 0.1


class ProgressReporter:
    def __init__(self, pipe: WorkerPipe) -> None:
        self._pipe = pipe
        self._unsent: dict[int, tuple[float, float]] = {}  # by task
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._quiet_until = 0.0

    def report(self, task: int, done: float, total: float) -> None:
        self._unsent[task] = done, total
        if self._timer is None and not self._pipe.cut_off:
            with self._lock:
                pause = self._quiet_until - time.monotonic()
                if pause <= 0:  # at once, since the step may hold the GIL from here on
                    self._send_all()
                elif self._timer is None:
                    self._timer = threading.Timer(pause, self._send_all)
                    self._timer.daemon = True
                    self._timer.start()

    def finish(self, task: int) -> None:
        with self._lock:
            self._send(task)

    def _send_all(self) -> None:
        with self._lock:
            self._quiet_until = time.monotonic() + _PERIOD_SECONDS
            self._timer = None
            for task in list(self._unsent):
                self._send(task)

    def _send(self, task: int) -> None:
        if figures := self._unsent.pop(task, None):
            done, total = (each if type(each) is int else float(each) for each in figures)
            with suppress(OSError):  # the step's next request or its outcome will fail too
                self._pipe.send({"op": "progress", "task": task, "done": done, "total": total})
