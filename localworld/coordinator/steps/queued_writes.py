"""Stream writes that a checkpoint stored because they were waiting for another writer's session."""

from functools import partial
from itertools import groupby

from localworld.coordinator.commit.group_commit import Ledger
from localworld.coordinator.commit.run_transaction import RunTransaction
from localworld.coordinator.steps.execution import StepExecution
from localworld.coordinator.streams import StreamAuthor, StreamWrites
from localworld.coordinator.tasks import Tasks
from localworld.errors import LocalWorldError, Unavailable
from localworld.ipc.frames import Message
from localworld.model.records import Checkpoint, QueuedWrite, Step, evolve

_AGAIN_SECONDS = 0.5


def queued_write(step: Step, number: int, input: Message) -> QueuedWrite:
    """From the input of a step's request to write or close a stream."""
    id = f"{step.id}:{step.execution:09d}:{number:012d}"
    closes, payload = "value" not in input, input.get("value", b"null")
    return QueuedWrite(step.run_id, id, step.id, step.attempt, input["name"], closes, payload)


async def write_queued(
    ledger: Ledger, streams: StreamWrites, tasks: Tasks, execution: StepExecution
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


async def _write(
    streams: StreamWrites, execution: StepExecution, queued: list[QueuedWrite]
) -> None:
    for (name, attempt, closes), group in groupby(
        queued, lambda q: (q.stream, q.attempt, q.closes)
    ):
        writes = list(group)
        writer = StreamAuthor(
            execution.step.run_id,
            evolve(execution.step, attempt=attempt),
            gone=lambda: execution.stop is not None,
            on_change=partial(_delete, writes),
        )
        if closes:
            await streams.close(writer, name)
        else:
            await streams.write(writer, name, [each.payload for each in writes])


def _delete(writes: list[QueuedWrite], draft: RunTransaction) -> None:
    for each in writes:
        draft.delete(QueuedWrite, *each.key)
