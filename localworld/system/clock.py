"""The source of time, which tests replace in order to move it."""

import time


class Clock:
    def now(self) -> float:
        """UTC seconds since the epoch. May jump; decides when sleeps and retries are due."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds that never jump; measures timeouts and grace periods."""
        return time.monotonic()
