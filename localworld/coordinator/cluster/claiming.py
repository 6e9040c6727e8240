"""When a host takes work from the shared queue: if it has room, and has heard of some."""

import math
from collections.abc import Callable, Collection

from localworld.coordinator.cluster.limits import SharedLimits
from localworld.coordinator.cluster.queue import SharedQueue
from localworld.coordinator.cluster.rounds import SharedLedger
from localworld.coordinator.queue.deliveries import CHORES, IO_STEPS, STEPS, WORKFLOWS
from localworld.coordinator.steps.attempts import StepAttempts

LANES = (CHORES, STEPS, IO_STEPS, WORKFLOWS)


class Claiming:
    def __init__(
        self,
        ledger: SharedLedger,
        queue: SharedQueue,
        limits: SharedLimits,
        steps: StepAttempts,
        room: Callable[[str], int],
    ) -> None:
        self._ledger = ledger
        self._backend = ledger.backend
        self._queue = queue
        self._limits = limits
        self._steps = steps
        self._room = room
        self.stocked = set(LANES)  # those that may have something to claim
        self.due = 0.0  # of the first timer, or earlier

    def look_everywhere(self) -> None:
        self.stocked.update(LANES)
        self.due = 0.0
        self._limits.lift(freed=True)

    def seconds_to_wait(self) -> float:
        clock = self._backend.clock
        if any(self._room(lane) > 0 for lane in self.stocked):
            return 0.0
        bars = min(self._limits.barred.values(), default=math.inf) - clock.monotonic()
        return min(bars, self.due - clock.now())

    def claim(self, roots: Collection[str] | None) -> None:
        self.stocked |= self._limits.lift(freed=False)
        if self.due <= self._backend.clock.now():
            self._fire_timers()
        for lane in LANES:
            if lane in self.stocked and (room := self._room(lane)) > 0:
                self._ledger.lock()
                self._ledger.begin()
                barred = [name for of, name in self._limits.barred if of == lane]
                claimed = self._backend.claims.claim(lane, room, barred, roots)
                if len(claimed) < room:
                    self.stocked.discard(lane)
                self._ledger.expect(delivery.run_id for delivery in claimed)
                # After a lapsed lease, a step's result may still be on its way to storage.
                recording = {one.delivery.id for one in self._steps.running.values() if one.seated}
                for delivery in claimed:
                    self._queue.adopt(delivery)
                    if delivery.id in recording:
                        self._queue.withdraw(delivery.id)

    def _fire_timers(self) -> None:
        for run_id in self._backend.due_runs():
            self._ledger.lock(run_id)
            self._backend.fire_timers(run_id)
            self._ledger.announce(*(("work", lane) for lane in LANES))
        self.stocked.update(LANES)  # one that fell due while it was being stored has no timer
        due = self._backend.claims.next_due()
        self.due = math.inf if due is None else due
