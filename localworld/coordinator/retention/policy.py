"""Which finished runs may go. It only reads, and keeps its decisions until they are taken.

Decide in the order of run numbers: a run that stays keeps its continuation and its retry.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from localworld.backends.interface import Backend, Relink
from localworld.model import rules
from localworld.model.records import Hook, Run, RunStatus, Token
from localworld.model.rules import holds

LINKS_PER_BATCH = 50


class Reason(StrEnum):
    LIVE = "live"
    DELIVERIES = "deliveries"
    TOKEN = "token"
    CHILD = "child"
    RETRY = "retry"
    CONTINUATION = "continuation"


@dataclass(eq=False)
class RetentionPolicy:
    _backend: Backend
    _has_deliveries: Callable[[str], bool]
    _now: float
    _cutoff: float

    def __post_init__(self) -> None:
        self.spared: Counter[Reason] = Counter()
        self._held: dict[str, Reason] = {}
        self._after_removal: dict[str, Run | None] = {}  # runs as they are to be
        self._to_remove: list[Run] = []
        self._kept: set[str] = set()
        self._relinks: dict[str, Relink] = {}

    def take(self, *, dry_run: bool) -> tuple[list[Run], list[Relink]]:
        """The runs to remove and to relink. Act on them before anything else changes."""
        verdicts = self._to_remove, list(self._relinks.values())
        self._to_remove, self._relinks = [], {}
        if not dry_run:
            self._after_removal.clear()
        return verdicts

    def keep_after_all(self, runs: list[Run]) -> None:
        """These runs were not removed, so their continuations and retries stay too."""
        for run in runs:
            self._kept.add(run.id)
            self._hold_successors(run)

    def decide(self, run_id: str) -> bool:
        """False if the batch is full, and this run is to be decided in the next."""
        run = stored = self._run(run_id)
        if run is None:
            return True
        while (link := self._later(run, run.continued_as)) and self._is_spent_link(link):
            if len(self._to_remove) >= LINKS_PER_BATCH:
                return False
            self._remove(link)
            self._relinks[run.id] = rules.relinked(run, str(link.continued_as), self._now)
            run = self._after_removal[run.id] = self._relinks[run.id][0]
        held = self._held.pop(run.id, None)
        reason = (self._reason(run) or held) if self._expired(run) else None
        if link and (link.continued_as or not self._expired(link) or self._reason(link)):
            reason = reason or Reason.CONTINUATION
        if self._expired(run) and reason is None:
            self._relinks.pop(run.id, None)
            for each in filter(None, (stored, link)):  # as storage has it, without that relink
                self._remove(each)
            return True
        if run.live and run.created_at <= self._cutoff:
            self.spared[Reason.LIVE] += 1
        elif reason and self._expired(run):
            self.spared[reason] += 1
        self._hold_successors(run)
        return True

    def _hold_successors(self, run: Run) -> None:
        if run.continued_as:
            self._held[run.continued_as] = Reason.CONTINUATION
        if run.retried_as:
            self._held[run.retried_as] = Reason.RETRY

    def _remove(self, run: Run) -> None:
        self._to_remove.append(run)
        self._after_removal[run.id] = None

    def _run(self, run_id: str) -> Run | None:
        return (
            self._after_removal[run_id]
            if run_id in self._after_removal
            else self._backend.run(run_id)
        )

    def _later(self, run: Run, run_id: str | None) -> Run | None:
        later = self._run(run_id) if run_id else None
        return later if later and later.number > run.number else None

    def _expired(self, run: Run) -> bool:
        return run.ended_at is not None and run.ended_at <= self._cutoff

    def _is_spent_link(self, run: Run) -> bool:
        """Whoever follows a chain needs only its two ends."""
        return bool(run.continued_as) and self._expired(run) and not self._own_reason(run)

    def _own_reason(self, run: Run) -> Reason | None:
        if run.id in self._kept:  # only a later link is decided a second time
            return Reason.CONTINUATION
        if self._has_deliveries(run.id):
            return Reason.DELIVERIES
        for hook in filter(None, (self._backend.get(Hook, hook_id) for hook_id in run.hooks)):
            token = self._backend.get(Token, hook.token)
            if token and token.run_id == run.id and holds(run, token, self._now):
                return Reason.TOKEN
        return None

    def _reason(self, run: Run) -> Reason | None:
        if reason := self._own_reason(run):
            return reason
        if self._may_go_on(self._parents(run)):
            return Reason.CHILD
        return Reason.RETRY if self._may_go_on([run.retried_as]) else None

    def _parents(self, run: Run) -> list[str | None]:
        return [run.parent, *(watcher["run_id"] for watcher in run.watchers)]

    def _may_go_on(self, run_ids: list[str | None]) -> bool:
        """Whether one of them is live, or has failed and may yet be retried or reused."""
        seen = set()
        while run_ids:
            run_id = run_ids.pop()
            run = self._run(run_id) if run_id and run_id not in seen else None
            seen.add(run_id)
            if run and run.status is not RunStatus.COMPLETED:
                if not self._expired(run):
                    return True
                run_ids += [run.retried_as, *self._parents(run)]
        return False
