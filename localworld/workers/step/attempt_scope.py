"""What a step worker does around each attempt, in a process of its own or in a thread."""

from localworld.ipc.frames import Message
from localworld.workers.protocol import Role
from localworld.workers.step.isolation.process_state import ProcessState
from localworld.workers.step.isolation.shared_process import undo_changes
from localworld.workers.step.native_pools import NativePools
from localworld.workers.step.orphans import Leftovers
from localworld.workers.step.usage import ProcessMeter, ThreadMeter


class ThreadHost:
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
        """Nothing: the processes here may be the host program's own."""

    def end(self) -> Message:
        return {"usage": self._meter.read()}


class ProcessHost:
    """Its `spent` is for the handle on this worker, which works out what a fatal attempt cost."""

    def __init__(self, pool_variables: list[str]) -> None:
        self._meter = ProcessMeter()
        self._pools = NativePools(pool_variables)
        self._leftovers = Leftovers()

    def ready(self, role: Role) -> Message:
        self._leftovers.spare()
        if not role.runs_workflows:
            self._state = ProcessState()
        return {"spent": self._meter.spent()}

    def admits(self, *, beside_others: bool) -> bool:
        """Whether an I/O step would find the process as it was at first."""
        return self._state.is_fit_to_share() if beside_others else self._state.restore()

    def begin(self, cpus: int) -> None:
        if (threads := max(cpus, 1)) != self._pools.threads:
            with self._state.keeping():
                self._pools.resize(threads)
        self._meter.start()

    def sweep(self) -> None:
        self._leftovers.sweep()

    def end(self) -> Message:
        usage = self._meter.read()
        restored = self._state.restore()
        self.sweep()
        fields: Message = {"usage": usage, "spent": self._meter.spent()}
        if self._leftovers.piling_up or not restored:
            fields["recycle"] = True
        return fields


Host = ThreadHost | ProcessHost
