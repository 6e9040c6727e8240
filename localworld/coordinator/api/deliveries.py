"""The queue, for callers: have a run advanced, or a step's next attempt made, at a given time."""

from typing import Annotated, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict

from localworld.coordinator.commit.group_commit import Ledger
from localworld.coordinator.commit.run_transaction import RunTransaction
from localworld.errors import NotFound, Refused
from localworld.ipc.frames import Message
from localworld.model.names import check_name
from localworld.model.records import Delivery, DeliveryKind, QueueKey, Step
from localworld.queries.router import STRICT, operation


@with_config(STRICT)
class Wanted(TypedDict):
    step_id: NotRequired[str | None]
    not_before: NotRequired[float | None]
    idempotency_key: NotRequired[str | None]


def _queue(draft: RunTransaction, wanted: Wanted) -> Delivery:
    step_id, key = wanted.get("step_id"), wanted.get("idempotency_key")
    if not draft.run.live:
        raise Refused(f"run {draft.run_id} is already {draft.run.status}")
    if step_id is not None and not draft.get(Step, draft.run_id, check_name("a step ID", step_id)):
        raise NotFound(f"run {draft.run_id} has no step {step_id!r}")
    if key is not None:
        held = draft.get(QueueKey, draft.run_id, check_name("an idempotency key", key))
        if held and (pending := draft.get(Delivery, held.delivery_id)):
            return pending
    delivery = draft.deliver(
        DeliveryKind.WORKFLOW if step_id is None else DeliveryKind.STEP,
        subject=step_id,
        not_before=float(wanted.get("not_before") or 0),
        requested=True,
        idempotency_key=key,
    )
    if key is not None:
        draft.put(QueueKey(draft.run_id, key, delivery.id))
    return delivery


class DeliveryOperations:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @operation("queue.queue")
    async def queue(
        self,
        run_id: str,
        step_id: str | None = None,
        not_before: float | None = None,
        idempotency_key: str | None = None,
    ) -> Message:
        wanted = Wanted(step_id=step_id, not_before=not_before, idempotency_key=idempotency_key)
        queued: Message = (await self.queue_batch(run_id, [wanted]))["items"][0]
        return queued

    @operation("queue.queue_batch")
    async def queue_batch(
        self, run_id: str, messages: Annotated[list[Wanted], Field(max_length=1000)]
    ) -> Message:
        with self._ledger.change(check_name("a run ID", run_id)) as draft:
            items = [vars(_queue(draft, wanted)).copy() for wanted in messages]
        await self._ledger.durable()
        return {"items": items}

    @operation("queue.cancel")
    async def cancel(self, id: str) -> Message:
        delivery = self._ledger.get(Delivery, check_name("a message ID", id))
        if delivery and not delivery.requested:
            raise Refused(f"run {delivery.run_id} needs this delivery; cancel the run instead")
        if delivery:
            with self._ledger.change(delivery.run_id) as draft:
                draft.finish(delivery)
        await self._ledger.durable()
        return {"cancelled": delivery is not None}
