"""Finds a child that could never start, because the runs that fill its limit all wait for it."""

from dataclasses import dataclass

from localworld.backends.interface import Backend
from localworld.coordinator.commit.group_commit import GroupCommit
from localworld.coordinator.commit.record_cache import RecordCache
from localworld.coordinator.commit.run_locks import RunLocks
from localworld.coordinator.queue.limits import Limits
from localworld.model.records import Child, Run


@dataclass(eq=False)
class Deadlocks:
    _records: RecordCache
    _commits: GroupCommit
    _locks: RunLocks
    _backend: Backend
    _limits: Limits

    async def fail_if_stuck(self, run_id: str, child_id: str) -> bool:
        """The run awaits this child. If that would be for ever, the await gets the reason."""
        child = self._records.get(Child, run_id, child_id)
        if not (child and self._limits.of_workflow(child.workflow) and self._holds_a_place(run_id)):
            return False
        await self._commits.durable()  # children are listed from storage
        run = self._locks.latest(child.child_run_id)
        if run and (run.started_at or not run.live):
            return False
        if not self._never_starts(child.workflow, child, set()):
            return False
        holder = min(self._limits.full(child.workflow))
        message = (
            f"the child {child.workflow} can never start: that workflow has concurrency="
            f"{self._limits.of_workflow(child.workflow)}, and every run that fills it waits for a "
            f"child that cannot start either, such as run {holder}. "
            "Raise the concurrency, or move the child's work to a workflow of another name"
        )
        with self._commits.transaction(run_id) as txn:
            if txn.live and (child := txn.get(Child, run_id, child_id)) and not child.ended_at:
                error = {"type_name": "UsageError", "message": message}
                txn.add("child_failed", child_id, error=error, kind="refused")
        return True

    def _holds_a_place(self, run_id: str) -> bool:
        """Whether this run, or one that waits for it, counts against some limit."""
        waiting, seen = [run_id], {run_id}
        for each in waiting:
            if run := self._records.run(each):
                if self._limits.of_workflow(run.workflow):
                    return True
                waiting += (above := {watcher["run_id"] for watcher in run.watchers} - seen)
                seen |= above
        return False

    def _never_starts(self, workflow: str, awaited: Child, assumed: set[str]) -> bool:
        holders = [self._records.run(run_id) for run_id in self._limits.full(workflow)]
        return bool(holders) and all(self._never_ends(run, awaited, assumed) for run in holders)

    def _never_ends(self, run: Run | None, awaited: Child, assumed: set[str]) -> bool:
        """`assumed` holds the runs on the way here: meeting one again closes a circle."""
        if run is None or not run.live or run.cancel_requested:
            return False
        if run.id == awaited.run_id or run.id in assumed:
            return True
        assumed = assumed | {run.id}
        if run.started_at is None:
            return self._never_starts(run.workflow, awaited, assumed)
        if not run.children_awaited:
            return False
        return any(
            self._never_ends(self._locks.latest(child.child_run_id), awaited, assumed)
            for child in self._backend.scan(Child, run.id)[0]
            if child.ended_at is None and not child.detached
        )
