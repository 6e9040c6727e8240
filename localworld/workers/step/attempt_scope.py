"""What a step worker does around each attempt, in a process of its own or in a thread."""

from localworld.ipc.frames import Message
from localworld.workers.protocol import Role
from localworld.workers.step.isolation.process_state import ProcessState
from localworld.workers.step.isolation.shared_process import undo_changes
from localworld.workers.step.native_pools import NativePools
from localworld.workers.step.orphans import OrphanSweeper
from localworld.workers.step.usage import ProcessMeter, ThreadMeter


class ThreadScope:
    def __init__(self) -> None:
        self._meter = ThreadMeter()

    def ready(self, role: Role) -> Message:
        return {}

    def admits(self, *, beside_others: bool) -> bool:
        undo_changes()
        return True

    def begin(self, cpus: int) -> None:
        undo_changes()
        self._meter.start()

    def sweep(self) -> None:
        """Kill nothing: the child processes here may belong to the user's own program."""

    def end(self) -> Message:
        return {"usage": self._meter.read()}


class ProcessScope:
    """Also reports the worker's total usage, from which a fatal attempt's share is worked out."""

    def __init__(self, pool_variables: list[str]) -> None:
        self._meter = ProcessMeter()
        self._pools = NativePools(pool_variables)
        self._orphans = OrphanSweeper()

    def ready(self, role: Role) -> Message:
        self._orphans.spare()
        if not role.runs_workflows:
            self._state = ProcessState()
        return {"spent": self._meter.spent()}

    def admits(self, *, beside_others: bool) -> bool:
        """Whether an I/O step would find the process as it was before any step ran."""
        return self._state.is_fit_to_share() if beside_others else self._state.restore()

    def begin(self, cpus: int) -> None:
        if (threads := max(cpus, 1)) != self._pools.threads:
            with self._state.keeping():
                self._pools.resize(threads)
        self._meter.start()

    def sweep(self) -> None:
        self._orphans.sweep()

    def end(self) -> Message:
        usage = self._meter.read()
        restored = self._state.restore()
        self.sweep()
        fields: Message = {"usage": usage, "spent": self._meter.spent()}
        if self._orphans.piling_up or not restored:
            fields["recycle"] = True
        return fields


AttemptScope = ThreadScope | ProcessScope
