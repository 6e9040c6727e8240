"""What becomes of a delivery that could not be made."""

from contextlib import suppress

from localworld.coordinator import log
from localworld.coordinator.commit.group_commit import Ledger
from localworld.coordinator.commit.run_transaction import RunTransaction
from localworld.coordinator.queue.deliveries import DeliveryQueue, backoff, stalled_lane
from localworld.errors import LocalWorldError, Unavailable
from localworld.model.records import Delivery, DeliveryKind, RunStatus

_MAX_ATTEMPTS = 5


def stall(draft: RunTransaction, queue: DeliveryQueue, delivery: Delivery, reason: str) -> None:
    """Set the delivery aside until there is new code. It stays stored, so a restart tries again."""
    if not draft.live:
        return draft.finish(delivery)
    if delivery.kind is DeliveryKind.STEP:
        if draft.run.status is not RunStatus.STALLED:
            draft.add("run_stalled", reason=reason, step_id=delivery.subject)
    elif draft.run.stall_reason != reason:
        draft.add("run_stalled", reason=reason)
    return queue.set_aside(delivery.id, stalled_lane(draft.run_id))


class DeliveryRetries:
    def __init__(self, ledger: Ledger, queue: DeliveryQueue) -> None:
        self._ledger = ledger
        self._queue = queue
        self._unrecorded: dict[str, int] = {}

    def retry(self, delivery: Delivery, error: LocalWorldError) -> None:
        """Try again after a backoff. A fault that lasts, such as a damaged file, stalls the run."""
        if self._queue.get(delivery.id) is None:
            return
        attempts = max(delivery.attempts, self._unrecorded.pop(delivery.id, 0)) + 1
        if attempts == 1 or attempts >= _MAX_ATTEMPTS:
            log.warn(log.Source(delivery.run_id), f"cannot go on: {error}")
        with suppress(LocalWorldError):
            with self._ledger.change(delivery.run_id) as draft:
                if draft.live and attempts >= _MAX_ATTEMPTS and not isinstance(error, Unavailable):
                    stall(draft, self._queue, delivery, str(error))
                else:
                    due = draft.now + backoff(attempts)
                    draft.reschedule(delivery.id, attempts=attempts, not_before=due)
            return
        # The run's own record is what cannot be read.
        self._unrecorded[delivery.id] = attempts
        self._queue.put_back(delivery.id, backoff(attempts))
