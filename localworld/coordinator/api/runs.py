"""Starting and awaiting runs."""

import secrets
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from localworld.coordinator.commit.group_commit import Ledger
from localworld.coordinator.commit.waiters import Waiters, end_of
from localworld.coordinator.workflows.worker_link import WorkerLost, WorkflowLink
from localworld.errors import InvalidInput, RunExists, WorkflowNotFound, rebuild
from localworld.ipc.frames import Message
from localworld.model.events import Event
from localworld.model.names import check_attributes, check_name, new_id
from localworld.model.records import Run
from localworld.queries.router import Patience, operation, suggest
from localworld.queries.runs import RunQueries
from localworld.units import seconds

Priority = Annotated[int, Field(ge=-(2**31), lt=2**31)]


class RunOperations:
    def __init__(
        self,
        ledger: Ledger,
        queries: RunQueries,
        waiters: Waiters,
        link: WorkflowLink,
        on_requested: Callable[[str], None],
    ) -> None:
        self._ledger = ledger
        self._queries = queries
        self._waiters = waiters
        self._link = link
        self._on_requested = on_requested

    @operation("workflows.list")
    def list_workflows(self) -> Message:
        return {"items": list(self._link.catalog().values())}

    @operation("runs.create")
    async def create(
        self,
        workflow: str,
        args: bytes = b"[]",
        kwargs: bytes = b"{}",
        id: str | None = None,
        attributes: dict[str, str] | None = None,
        priority: Priority = 0,
        delay: float | None = None,
    ) -> Message:
        run_id = new_id("wrun") if id is None else check_name("a run ID", id)
        data: dict[str, Any] = {"workflow": workflow, "seed": secrets.randbits(53)}
        if attributes:
            data["attributes"] = check_attributes(attributes)
        if priority:
            data["priority"] = priority
        wait = seconds("delay", delay or 0)
        question = {"op": "bind", "workflow": workflow, "args": args, "kwargs": kwargs}
        self._ledger.lock(run_id)  # among many hosts, this also reads the run
        run = None if id is None else self._ledger.run(run_id)
        if run is None:
            event = Event("run_created", None, data, (await self._bind(question))["input"])
            event = await self._ledger.spill(run_id, event)
            with self._ledger.change(run_id) as draft:
                if created := not draft.exists:  # or else another request for this ID got ahead
                    data["number"] = self._ledger.backend.next_run_number()
                    if wait:
                        data["start_at"] = draft.now + wait
                    self._on_requested(run_id)
                    draft.append(event)
            run = draft.run
            if created:
                await self._ledger.durable()
                return self._queries.show_run(run) | {"created": True}
        await self._require_same(run, question)
        self._on_requested(run.root)
        await self._ledger.durable()
        return self._queries.get_run(run_id, payloads=False) | {"created": False}

    async def _require_same(self, run: Run, question: Message) -> None:
        if run.workflow != question["workflow"]:
            raise RunExists(f"run {run.id!r} exists already, of the workflow {run.workflow!r}")
        existing = self._ledger.event(run.id, 1).payload
        if not (await self._bind(question | {"existing": existing}))["same"]:
            raise RunExists(f"run {run.id!r} exists already, with other input; choose another ID")

    async def _bind(self, question: Message) -> Message:
        """Only a worker knows the workflow's parameters, so it checks the arguments."""
        name = question["workflow"]
        while True:
            await self._link.attached()
            if name not in self._link.workflows:
                advice = suggest(name, self._link.workflows)
                raise WorkflowNotFound(f"there is no workflow {name[:200]!r}; {advice}")
            try:
                answer = await self._link.ask(question)
            except WorkerLost as lost:
                if lost.exit and question.get("again"):
                    cause = lost.exit.cause
                    raise InvalidInput(f"the worker died of these arguments: {cause}") from None
                question = question | {"again": question.get("again") or bool(lost.exit)}
                continue
            if "error" in answer:
                raise rebuild(answer["error"])
            return answer

    @operation("runs.wait")
    async def wait(self, id: str, timeout: Patience = 60) -> Message:
        deadline = self._waiters.deadline(timeout)
        run, in_time = self._queries.find(id), True
        while run.live and in_time:
            in_time = await self._waiters.wait(deadline, end_of(id))
            run = self._queries.find(id)
        return self._queries.show_run(run, output=True)
