"""A coordinator among others. Postgres does the coordinating: there is no leader."""

import socket
from contextlib import suppress

from localworld.backends.sql.postgres.backend import PostgresBackend
from localworld.backends.sql.postgres.lease import News
from localworld.config import Config
from localworld.coordinator.cluster.claiming import Claiming
from localworld.coordinator.cluster.limits import SharedLimits
from localworld.coordinator.cluster.queue import SharedQueue
from localworld.coordinator.cluster.remote_validation import RemoteLink, RemoteQuestions
from localworld.coordinator.cluster.rounds import SharedLedger
from localworld.coordinator.loop import Coordinator, Mode
from localworld.coordinator.queue.deliveries import (
    CHORES,
    IO_STEPS,
    RESERVED,
    STEPS,
    cleanup_lane,
    inheriting_lane,
    stalled_lane,
)
from localworld.coordinator.steps import dispatch
from localworld.coordinator.steps.execution import Stop
from localworld.coordinator.workflows import activations
from localworld.coordinator.workflows.worker_link import WorkflowLink
from localworld.errors import LocalWorldError, Unavailable, rebuild
from localworld.ipc.frames import Message
from localworld.ipc.reactor import Reactor
from localworld.model.records import Delivery, Step, StepStatus
from localworld.queries.router import operation
from localworld.workers.protocol import Launcher

_PER_CLAIM = 50
_LINGER_SECONDS = 0.005  # the longest that a round keeps its locks for the sake of company
_CROWDED_SECONDS = 1.0  # after another host has changed one of its runs, no round does
_LINE_PAUSE_SECONDS = 0.1  # after the next step in the queue was not one for the line
_PUBLISH_SECONDS = 1.0
_RELOAD_SECONDS = 600.0


class Host(Coordinator):
    queue: SharedQueue
    ledger: SharedLedger
    _limits: SharedLimits
    _serves = True

    def __init__(
        self, config: Config, backend: PostgresBackend, reactor: Reactor, launcher: Launcher
    ) -> None:
        self._backend = backend
        super().__init__(config, backend, reactor, launcher)
        self._claiming = Claiming(self.ledger, self.queue, self._limits, self.steps, self._room)
        self._questions = RemoteQuestions(
            backend.host_registry, self.tasks, self._waiters, backend.store.shown
        )
        self._published: tuple[Mode, Message] | None = None
        self._hosts_seen: tuple[float, list[Message]] = (-_PUBLISH_SECONDS, [])
        self._crowded_until = self._line_paused_until = 0.0
        self.ledger.on_own_news = self._on_own_news

    def _assemble(self, backend: object, link: WorkflowLink) -> None:
        self.host = "any"  # a stream's session outlasts the host that opened it
        self.link = link
        self.queue = SharedQueue(self._backend)
        self.ledger = SharedLedger(self._backend, self.queue, self.reactor)
        self._limits = SharedLimits(self.ledger, self.queue, link, self._clock)

    def start(self, *, only_requested: bool = False) -> None:
        self._backend.join(
            lambda news: self.reactor.post(lambda: self._on_news(news)),
            self._on_cut_off if self._serves else None,
        )
        super().start(only_requested=only_requested)
        if self._serves:
            self.reactor.later(_PUBLISH_SECONDS, self._keep_publishing)

    def _stored_deliveries(self) -> list[Delivery]:
        self._backend.start_afresh()
        self._claiming.look_everywhere()
        return self._backend.claims.own()

    @property
    def _claims(self) -> bool:
        return self._serves and self.mode is Mode.DELIVERING and not self._paused_until

    def _room(self, lane: str) -> int:
        pool, steps = self.pool, self.steps
        if lane == STEPS:
            free = min(len(pool.idle), pool.size - steps.taken_slots)
            if self.queue.size(RESERVED):
                return 0
            return max(0, free - len(steps.line)) + (
                0 if self.queue.size(STEPS) else self._room_in_line()
            )
        if lane == IO_STEPS:
            return (
                0
                if self.queue.size(lane)
                else min(_PER_CLAIM, dispatch.MAX_IO_STEPS - steps.io_steps)
            )
        if lane == CHORES:
            return _PER_CLAIM
        return activations.AT_ONCE - len(self.activations.active) if self.link.member else 0

    def _room_in_line(self) -> int:
        """None until the line is half empty, so that one claim brings many steps."""
        line = self.steps.line
        if not self.pool.isolated or self._clock.monotonic() < self._line_paused_until:
            return 0
        if not line and not self.steps.runs_short_steps():
            return 0
        return room if (room := line.room) >= len(line) else 0

    def _advance(self) -> None:
        if self.steps.line and self._backend.out_of_touch:
            self.steps.line.disband()  # other hosts may be running those steps by now
        self.tasks.run()
        if self._claims:
            try:
                self._claiming.claim(self._families)
            except LocalWorldError as error:
                self.ledger.fail(error)
        super()._advance()
        self.queue.keeps_waiting = self._claims
        self.queue.keeps_io_steps = self.steps.io_steps < dispatch.MAX_IO_STEPS
        if self._limits.unpublished and not self.ledger.refusal:
            self.ledger.begin()  # the end of a step that outlived its run changes nothing else
        if self.queue.has_surplus and not self.ledger.refusal:
            self.ledger.begin()
            self.ledger.patient = False  # other hosts may have room for it
            if self.queue.size(STEPS) and self._room_in_line():
                self._line_paused_until = self._clock.monotonic() + _LINE_PAUSE_SECONDS
        if self._clock.monotonic() < self._crowded_until:
            self.ledger.patient = False
        if self._serves and self._published != (self.mode, self.link.app):
            self._publish()

    def _seconds_to_flush(self) -> float | None:
        seconds, staged_at = super()._seconds_to_flush(), self.ledger.staged_at
        if seconds is None or staged_at is None:
            return None
        now = self._clock.monotonic()
        left = staged_at + _LINGER_SECONDS - now
        # A commit is dear here, and the workflow worker's next answer would call for another.
        return left if self.link.busy and now > self._crowded_until else min(seconds, left)

    def _waits(self) -> list[float | None]:
        return [*super()._waits(), self._claiming.seconds_to_wait() if self._claims else None]

    def _on_requested(self, root: str) -> None:
        super()._on_requested(root)
        if self._families is not None:
            self._claiming.look_everywhere()

    def _on_nudged(self, run_id: str) -> None:
        super()._on_nudged(run_id)
        self.ledger.announce(("nudged", run_id))

    def _on_own_news(self, news: list[News]) -> None:
        for kind, value in news:
            if kind == "work":
                self._claiming.stocked.add(value)
            elif kind == "due":
                self._claiming.due = min(self._claiming.due, value)
            elif kind in ("freed", "ended"):
                self._claiming.stocked |= self._limits.lift(freed=True)

    def _on_news(self, news: list[News]) -> None:
        self._on_own_news(news)
        for kind, value in news:
            if kind == "everything":
                self._claiming.look_everywhere()
                self._waiters.notify_all()
                self.steps.stop_unwanted()
                for run_id in self.queue.runs():
                    self._look_again(run_id)
            elif kind in ("changed", "ended"):
                self._waiters.notify_run(value, ended=kind == "ended")
                self._look_again(value)
                if self.queue.holds_any_of(value):
                    self._crowded_until = self._clock.monotonic() + _CROWDED_SECONDS
            elif kind == "nudged":
                self.queue.bring_back(stalled_lane(value))
            elif kind == "question" and value[0] == self._backend.host:
                self.tasks.spawn(self._questions.answer(value[1], self._work_out))
            elif kind == "answer":
                self._questions.on_answer(value)
            if kind in ("stopping", "ended"):
                self.steps.stop_unwanted(value)
            if kind == "ended":
                self.queue.forget(value)
                self.workflow_workers.forget(value)

    def _look_again(self, run_id: str) -> None:
        self.queue.bring_back(cleanup_lane(run_id))
        self.queue.bring_back(inheriting_lane(run_id))

    async def _work_out(self, question: Message) -> Message:
        if question["op"] == "reload":
            return await self._reloading.reload()
        if question["op"] == "fit":
            await self._check_payload(question["hook_id"], question["payload"])
            return {"fits": True}
        return await self.link.ask(question)

    def _on_cut_off(self) -> None:
        """From another thread, since the loop may be waiting for the database."""
        for execution in list(self.steps.running.values()):
            if self.pool.isolated and execution.sent and not execution.ended.done:
                execution.stop = execution.stop or Stop.SHUTDOWN
                execution.member.leaving = True
                execution.member.worker.kill()
        self.reactor.post(self._give_up_claims)

    def _give_up_claims(self) -> None:
        for execution in list(self.steps.running.values()):
            execution.halt(Stop.SHUTDOWN)
        self.ledger.fail(Unavailable(f"this host has lost touch with {self._backend.store.shown}"))

    def _keep_publishing(self) -> None:
        self._publish()
        self.reactor.later(_PUBLISH_SECONDS, self._keep_publishing)

    def _publish(self) -> None:
        if self.mode is Mode.STARTING or self._storage_problem:
            return
        roster, app = self._backend.host_registry, self.link.app
        with suppress(Unavailable):
            if self._published is None or self._published[1] is not app:
                roster.publish_workflows(app["workflows"])
            self._published = (self.mode, app)
            about = {"hostname": socket.gethostname(), "only_requested": self._families is not None}
            roster.publish(self._own_status() | about)

    def _progress(self, step: Step) -> object:
        if (own := super()._progress(step)) or step.status is not StepStatus.RUNNING:
            return own
        now = self._clock.monotonic()
        if now > self._hosts_seen[0] + _PUBLISH_SECONDS / 2:
            self._hosts_seen = (now, self._backend.hosts())
        workers = (worker for host in self._hosts_seen[1] for worker in host["workers"])
        running = (each for worker in workers for each in worker["steps"])
        found = (each for each in running if (each["run_id"], each["step_id"]) == step.key)
        return next((each["progress"] for each in found), None)

    def status(self) -> Message:
        try:
            self._publish()
            return super().status() | {"hosts": self._backend.hosts()}
        except Unavailable as error:
            queue = {"ready": 0, "delayed": 0, "running": 0}
            failing = {"healthy": False, "problem": str(error), "queue": queue, "hosts": []}
            return self._own_status() | failing

    @operation("world.token")
    def token(self) -> Message:
        return {"token": self._backend.host_registry.token()}


class Visitor(Host):
    """A client's: it claims nothing, and serves operations against the database."""

    _serves = False

    def __init__(
        self, config: Config, backend: PostgresBackend, reactor: Reactor, launcher: Launcher
    ) -> None:
        super().__init__(config, backend, reactor, launcher)
        assert isinstance(self.link, RemoteLink)
        self.link.questions = self._questions

    def _assemble(self, backend: object, link: WorkflowLink) -> None:
        super()._assemble(backend, RemoteLink(self.reactor))

    def _stored_deliveries(self) -> list[Delivery]:
        self._backend.start_afresh()
        return []

    def _on_requested(self, root: str) -> None:
        """It advances no run, not even those that it starts."""

    def _publish(self) -> None:
        """It is no host."""

    async def _check_payload(self, hook_id: str, payload: bytes) -> None:
        question = {"op": "fit", "hook_id": hook_id, "payload": payload}
        if error := (await self._questions.ask_any(question)).get("error"):
            raise rebuild(error)

    def status(self) -> Message:
        hosts = self._backend.hosts()
        serving = [host for host in hosts if not (host["draining"] or host["only_requested"])]
        problem = next((host["problem"] for host in serving), "no host is serving")
        if any(host["healthy"] for host in serving):
            problem = None
        about = {"pid": None, "url": None, "workers": [], "draining": False, "hosts": hosts}
        return about | {"healthy": not problem, "problem": problem, "queue": self.queue.counts()}

    @operation("world.reload")
    async def reload(self) -> Message:
        """One host after another, stopping at the first that fails."""
        answer: Message | None = None
        for host in self._questions.serving():
            answer = await self._questions.ask(host, {"op": "reload"}, _RELOAD_SECONDS)
            if answer is None:
                raise Unavailable(f"{host} did not answer; later hosts were not reloaded")
            if "error" in answer:
                raise rebuild(answer["error"])
        assert answer
        return answer
