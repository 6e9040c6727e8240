"""Limits across hosts. A name that is at its limit is not claimed until that may have changed."""

import math

from localworld.backends.sql.postgres.backend import PostgresBackend
from localworld.backends.sql.postgres.lease import News
from localworld.coordinator.queue.deliveries import UNWANTED
from localworld.coordinator.queue.limits import Limits
from localworld.model.records import Delivery


class SharedLimits(Limits):
    _backend: PostgresBackend

    def reset(self) -> None:
        super().reset()
        self.barred: dict[tuple[str, str], float] = {}  # by lane and name: not claimed until then
        self.unpublished = set(self._steps)  # step names whose counts are not stored
        self._freed = set(self._steps)

    def holds_back(self, delivery: Delivery) -> bool:
        if not self.lock(delivery):
            return False
        wait = self._seconds_to_wait(delivery)
        if not wait or self._is_cancelled(delivery):
            return False
        self._queue.set_aside(delivery.id, UNWANTED)
        self.barred[delivery.lane, str(delivery.name)] = self._clock.monotonic() + wait
        return True

    def _holders(self, workflow: str) -> set[str]:
        return self._started_runs(workflow)  # other hosts start and end runs too

    def step_runs(self, delivery: Delivery, running: bool) -> None:
        super().step_runs(delivery, running)
        if "concurrency" in (delivery.options or {}):
            self.unpublished.add(delivery.name)
            if not running:
                self._freed.add(delivery.name)

    def publish(self) -> list[News]:
        """Store how many steps run here, in the commit that starts one under its limit's lock."""
        while self.unpublished:
            name = self.unpublished.pop()
            self._backend.concurrency_counts.put(str(name), len(self._steps[name]))
        freed, self._freed = self._freed, set()
        return [("freed", None)] if freed else []

    def lift(self, *, freed: bool) -> set[str]:
        """Claim the names again whose wait is over. Gives their lanes."""
        now = self._clock.monotonic()
        over = [
            bar
            for bar, until in self.barred.items()
            if until <= now or (freed and until == math.inf)
        ]
        for bar in over:
            del self.barred[bar]
        if over:  # those held back in this round are still ours, so no claim would find them
            self._queue.bring_back(UNWANTED)
        return {lane for lane, _ in over}

    def _running_steps(self, delivery: Delivery) -> int:
        elsewhere = self._backend.concurrency_counts.of_others(str(delivery.name))
        return elsewhere + super()._running_steps(delivery)
