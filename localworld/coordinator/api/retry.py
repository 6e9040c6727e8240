"""Retrying a run at a caller's request."""

from collections.abc import Callable
from dataclasses import dataclass

from localworld.coordinator.commit import GroupCommit
from localworld.coordinator.run_retry.new_run import RunRetries
from localworld.ipc.frames import Message
from localworld.model.names import check_name
from localworld.queries.router import operation
from localworld.queries.runs import RunQueries


@dataclass(eq=False)
class RetryOperations:
    _commits: GroupCommit
    _retries: RunRetries
    _queries: RunQueries
    _on_requested: Callable[[str], None]

    @operation("runs.retry")
    async def retry(self, id: str, new_id: str | None = None, from_start: bool = False) -> Message:
        check_name("a run ID", id)
        if new_id is not None:
            check_name("a run ID", new_id)
        run = await self._retries.create(id, new_id, from_start=from_start)
        self._on_requested(run.root)
        await self._commits.durable()
        return self._queries.get_run(run.id, payloads=False)
