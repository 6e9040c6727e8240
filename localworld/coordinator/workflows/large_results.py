"""Sends a large result to the workflow worker in pieces, between other runs' questions."""

from collections.abc import Callable

from localworld.coordinator.workflows.worker_link import WorkerLost, WorkflowLink
from localworld.model.activation import Activate
from localworld.model.events import Event
from localworld.model.records import evolve

LARGE_BYTES = 4 << 20
_PIECE_BYTES = 1 << 20
_RESULTS = ("step_completed", "child_completed")


def is_large_result(event: Event) -> bool:
    return event.type in _RESULTS and len(event.payload or b"") > LARGE_BYTES


async def send_ahead(
    link: WorkflowLink, activation: Activate[Event], cached: Callable[[], bool]
) -> bool:
    """Have the worker decode the last event's result. False if the run is evicted meanwhile."""
    event = activation["events"][-1]
    member, payload, at = link.member, event.payload or b"", 0
    activation["events"][-1] = evolve(event, payload=None)
    activation["sent_ahead"] = True
    while True:
        piece = payload[at : at + _PIECE_BYTES] or None
        at += _PIECE_BYTES
        answer = await link.ask({"op": "piece", "run_id": activation["run_id"], "bytes": piece})
        if link.member is not member:
            raise WorkerLost(None)
        if answer["decoded"] or not cached():
            return cached()
