"""Stream writes that a checkpoint stored because they were waiting for another writer's session."""

from functools import partial
from itertools import groupby

from localworld.coordinator.draft import Draft
from localworld.coordinator.execution import Execution
from localworld.coordinator.ledger import Ledger
from localworld.coordinator.streams import Streams, Writer
from localworld.coordinator.tasks import Tasks
from localworld.errors import LocalWorldError, Unavailable
from localworld.frames import Message
from localworld.model.records import Checkpoint, QueuedWrite, Step, evolve

_AGAIN_SECONDS = 0.5


def queued_write(step: Step, number: int, input: Message) -> QueuedWrite:
    """From the input of a step's request to write or close a stream."""
    id = f"{step.id}:{step.execution:09d}:{number:012d}"
    closes, payload = "value" not in input, input.get("value", b"null")
    return QueuedWrite(step.run_id, id, step.id, step.attempt, input["name"], closes, payload)


async def write_queued(
    ledger: Ledger, streams: Streams, tasks: Tasks, execution: Execution
) -> bool:
    """False if a stream refuses them. The checkpoint is then dropped, as it is ahead of them."""
    step = execution.step
    while execution.stop is None:
        queued: list[QueuedWrite] = []
        try:
            try:
                stored = ledger.backend.scan(QueuedWrite, step.run_id)[0]
                queued = [each for each in stored if each.step_id == step.id]
                await _write(streams, execution, sorted(queued, key=lambda each: each.id))
                return True
            except Unavailable:
                raise
            except LocalWorldError:
                if execution.stop is None:
                    with ledger.change(step.run_id) as draft:
                        _delete(queued, draft)
                        draft.delete(Checkpoint, *step.key)
                    await ledger.durable()
                return False
        except LocalWorldError:
            await tasks.sleep(_AGAIN_SECONDS)
    return True


async def _write(streams: Streams, execution: Execution, queued: list[QueuedWrite]) -> None:
    for (name, attempt, closes), group in groupby(
        queued, lambda q: (q.stream, q.attempt, q.closes)
    ):
        writes = list(group)
        writer = Writer(
            execution.step.run_id,
            evolve(execution.step, attempt=attempt),
            gone=lambda: execution.stop is not None,
            on_change=partial(_delete, writes),
        )
        if closes:
            await streams.close(writer, name)
        else:
            await streams.write(writer, name, [each.payload for each in writes])


def _delete(writes: list[QueuedWrite], draft: Draft) -> None:
    for each in writes:
        draft.delete(QueuedWrite, *each.key)
