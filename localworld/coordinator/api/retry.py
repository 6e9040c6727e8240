"""Retrying a run: a new run that names the old one, and later draws on its history."""

import secrets
from collections.abc import Callable
from typing import Any

from localworld.coordinator.commit.group_commit import Ledger
from localworld.errors import Refused, RunExists, RunNotFound, Unavailable
from localworld.ipc.frames import Message
from localworld.model.events import Event
from localworld.model.names import check_name, new_id
from localworld.model.records import Run, RunStatus
from localworld.queries.router import operation
from localworld.queries.runs import RunQueries

_RETRYABLE = (RunStatus.FAILED, RunStatus.CANCELLED, RunStatus.STALLED)


class RetryOperations:
    def __init__(
        self, ledger: Ledger, queries: RunQueries, on_requested: Callable[[str], None]
    ) -> None:
        self._ledger = ledger
        self._queries = queries
        self._on_requested = on_requested

    @operation("runs.retry")
    async def retry(self, id: str, new_id: str | None = None, from_start: bool = False) -> Message:
        check_name("a run ID", id)
        if new_id is not None:
            check_name("a run ID", new_id)
        run = await retry_run(self._ledger, id, new_id, from_start=from_start)
        self._on_requested(run.root)
        await self._ledger.durable()
        return self._queries.get_run(run.id, payloads=False)


async def retry_run(
    ledger: Ledger, old_id: str, run_id: str | None, *, from_start: bool = False, **extra: Any
) -> Run:
    """Stage the retry, or give the one that an earlier such call made.

    `extra` is more data for run_created. With a `parent` in it, this is a child that a retried
    parent asks for again, and nobody is there to be refused: see `_for_parent`.
    """
    while True:
        old = _find(ledger, old_id)
        if "parent" in extra:
            if run_id and (made := ledger.run(run_id)):
                return made
            old = _for_parent(ledger, old)
            from_start |= old.rolled_back
        elif old.retried_as:
            return _made_earlier(ledger, old, run_id, from_start)
        else:
            _require_retryable(old, from_start)
        target = run_id or new_id("wrun")
        if ledger.run(target):
            raise RunExists(f"run {target!r} exists already; choose another ID for the retry")
        created = ledger.event(old.id, 1)
        data = _created(old, created.data, from_start) | extra
        event = await ledger.spill(target, Event("run_created", None, data, created.payload))
        ledger.lock(old.id, target)
        if ledger.run(old.id) == old and ledger.run(target) is None:  # spilling may have waited
            return _stage(ledger, old, target, event)


def _stage(ledger: Ledger, old: Run, run_id: str, created: Event) -> Run:
    ending, beginning = ledger.draft(old.id), ledger.draft(run_id)
    if old.live:
        ending.add("run_cancelled")
    if old.status is not RunStatus.COMPLETED or "parent" not in created.data:
        ending.add("run_retried", retried_as=run_id)
    created.data["number"] = ledger.backend.next_run_number()
    beginning.append(created)
    ledger.stage(ending, beginning)
    return beginning.run


def _created(old: Run, before: dict[str, Any], from_start: bool) -> dict[str, Any]:
    data: dict[str, Any] = {"workflow": old.workflow, "root": old.root, "retry_of": old.id}
    if from_start:
        # Work that was undone must not come back under the same idempotency keys.
        data |= {"seed": secrets.randbits(53), "from_start": True}
    else:
        data |= {"seed": before["seed"], "origin": before.get("origin", old.id)}
    if old.attributes:
        data["attributes"] = old.attributes
    if old.priority:
        data["priority"] = old.priority
    return data


def _find(ledger: Ledger, run_id: str) -> Run:
    if run := ledger.run(run_id):
        return run
    raise RunNotFound(f"there is no run {run_id!r}")


def _require_retryable(run: Run, from_start: bool) -> None:
    if run.continued_as:
        raise Refused(f"run {run.id!r} was continued as {run.continued_as!r}; retry that run")
    if run.status is RunStatus.COMPLETED:
        if not from_start:
            raise Refused(
                f"run {run.id!r} is completed; "
                "retry it with from_start=True (--from-start) to run it all again"
            )
    elif run.status not in _RETRYABLE:
        raise Refused(
            f"run {run.id!r} is {run.status}; only a failed, cancelled or stalled run is retried"
        )
    if run.rolled_back and not from_start:
        raise Refused(
            f"run {run.id!r} has run rollbacks, so its finished steps may be undone; "
            "retry it with from_start=True (--from-start) to run them all again"
        )


def _made_earlier(ledger: Ledger, old: Run, run_id: str | None, from_start: bool) -> Run:
    made = ledger.run(str(old.retried_as))
    if (
        made is None
        or run_id not in (None, made.id)
        or (from_start and not ledger.event(made.id, 1).data.get("from_start"))
    ):
        raise Refused(f"run {old.id!r} was retried as {old.retried_as!r}; retry that run")
    return made


def _for_parent(ledger: Ledger, run: Run) -> Run:
    """The run to draw on. It may have completed after all, and is then reused whole."""
    while later := ledger.run(run.retried_as or run.continued_as or ""):
        run = later
    if run.live and run.status is not RunStatus.STALLED:
        # Its old parent's end has cancelled it, and its cleanup must not overlap the retry.
        raise Unavailable(f"run {run.id!r} is retried once it has ended")
    return run
