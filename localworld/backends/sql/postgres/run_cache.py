"""What a host remembers of the runs that it has changed, so that it need not read them back.

Any change to a run's steps or events changes its view. So what is remembered holds for as long as
the stored view is the one that this host wrote, which it learns whenever it locks the run.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from localworld.backends import serialization
from localworld.backends.interface import Change
from localworld.model.records import Run, Step

_MOST_RUNS = 2000
_MOST_STEPS = 10_000


@dataclass
class CachedRun:
    run: Run
    context: str = ""
    steps: dict[str, Step] = field(default_factory=dict)  # open ones


class RunCache:
    def __init__(self) -> None:
        self._runs: dict[str, CachedRun] = {}
        self._steps = 0

    def get(self, run_id: str) -> CachedRun | None:
        return self._runs.get(run_id)

    def confirm(self, run_id: str, context: str | None) -> None:
        """This is the stored view."""
        if (cached := self._runs.get(run_id)) and cached.context != context:
            self._forget(run_id)

    def learn(self, changes: Sequence[Change], confirmed: Collection[str]) -> None:
        """They are committed. Runs that were not confirmed for it will fail their next check."""
        changed: dict[str, CachedRun] = {}
        for commit in (commit for change in changes for commit in change):
            if commit.run is None or commit.run_id not in confirmed:
                continue
            cached = self._runs.pop(commit.run_id, None) or CachedRun(commit.run)
            changed[commit.run_id] = self._runs[commit.run_id] = cached
            cached.run = commit.run
            for record in commit.records.values():
                if isinstance(record, Step):
                    self._learn_step(cached, record)
        for run_id, cached in changed.items():
            if cached.run.live:
                cached.context = serialization.dump(cached.run).decode().rstrip()
            else:
                self._forget(run_id)
        while len(self._runs) > _MOST_RUNS:
            self._forget(next(iter(self._runs)))

    def _learn_step(self, cached: CachedRun, step: Step) -> None:
        self._steps -= cached.steps.pop(step.id, None) is not None
        if step.open and self._steps < _MOST_STEPS:
            cached.steps[step.id] = step
            self._steps += 1

    def _forget(self, run_id: str) -> None:
        self._steps -= len(self._runs.pop(run_id).steps)
