"""Keeps workflows that spin or crash away from the worker that the healthy ones share.

Once a run has been caught, two more workflow workers start. The other runs of its workflow go to
the suspect worker, which gives each a second. A run that needs longer there, or in the usual
worker while others wait, goes to the slow worker, which gives it the full time.
"""

from localworld.backends.interface import Commit
from localworld.model.records import Run
from localworld.units import show_duration
from localworld.workers.protocol import Role

PATIENCE_SECONDS = 10.0
SHORT_PATIENCE_SECONDS = 1.0

_SPUN, _CRASHED = "the workflow ran for ", "the workflow worker died "


def spin_reason() -> str:
    length = show_duration(PATIENCE_SECONDS)
    return f"{_SPUN}{length} without waiting for anything; move that work into a step"


def crash_reason(attempts: int, cause: str) -> str:
    return f"{_CRASHED}{attempts} times in this run: {cause}"


class Quarantine:
    def __init__(self) -> None:
        self._caught: dict[str, str] = {}  # the workflow of each run
        self._workflows: set[str] = set()

    @property
    def in_force(self) -> bool:
        return bool(self._caught)

    def catch(self, run_id: str, workflow: str) -> None:
        self._caught[run_id] = workflow
        self._workflows.add(workflow)

    def recall(self, run: Run) -> None:
        """After a restart, or on another host, only its stall says that a run was caught."""
        if run.stall_reason and run.stall_reason.startswith((_SPUN, _CRASHED)):
            self.catch(run.id, run.workflow)

    def release(self, run_id: str) -> None:
        if self._caught.pop(run_id, None):
            self._workflows = set(self._caught.values())

    def role_for(self, run_id: str, workflow: str | None) -> Role:
        if run_id in self._caught:
            return Role.SLOW_WORKFLOW
        return Role.SUSPECT_WORKFLOW if workflow in self._workflows else Role.WORKFLOW

    def patience(self, role: Role, others_wait: bool) -> float:
        """How long this worker may take over one activation."""
        hurried = role is Role.WORKFLOW and others_wait and self.in_force
        if hurried or role is Role.SUSPECT_WORKFLOW:
            return min(SHORT_PATIENCE_SECONDS, PATIENCE_SECONDS)
        return PATIENCE_SECONDS

    def on_staged(self, commit: Commit) -> None:
        if commit.run and commit.run_id in self._caught:
            resumed = any(event.type == "run_resumed" for event in commit.events)
            if resumed or not commit.run.live:
                self.release(commit.run_id)
