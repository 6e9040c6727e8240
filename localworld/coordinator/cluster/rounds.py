"""The commit layer of one host among many: a round is a transaction, and holds locks."""

from collections.abc import Callable, Iterable, Iterator

from localworld.backends.interface import Commit
from localworld.backends.sql.postgres.backend import PostgresBackend
from localworld.backends.sql.postgres.lease import News
from localworld.coordinator.cluster.queue import SharedQueue
from localworld.coordinator.commit.group_commit import Ledger
from localworld.errors import Conflict, LocalWorldError, Unavailable
from localworld.ipc.reactor import Reactor
from localworld.model.records import Run

_RECENT_SECONDS = 0.02
_MOST_RECENT = 64


def _news_in(commit: Commit) -> Iterator[News]:
    run, run_id = commit.run, commit.run_id
    if run_id:
        yield ("ended" if run and not run.live else "changed", run_id)
    if run and run.steps_stopping:
        yield ("stopping", run_id)


class SharedLedger(Ledger):
    backend: PostgresBackend
    _queue: SharedQueue

    def __init__(self, backend: PostgresBackend, queue: SharedQueue, reactor: Reactor) -> None:
        super().__init__(backend, queue, reactor)
        self.on_own_news: Callable[[list[News]], object] = lambda _: None
        self.before_commit: Callable[[], object] = lambda: None
        self._recent: dict[str, float] = {}  # runs by when this host last changed or claimed them

    def _start_round(self) -> None:
        super()._start_round()
        self._failure: LocalWorldError | None = None
        self._news: dict[News, None] = {}

    @property
    def awaited(self) -> bool:
        return True  # other hosts may be waiting for its locks

    def run(self, run_id: str) -> Run | None:
        staged: Run | None = self._views.get((Run, (run_id,)))
        return staged or (self.backend.run(run_id) if run_id else None)

    def begin(self) -> None:
        """See to it that a flush follows."""
        if self.staged_at is None:
            self.staged_at = self._reactor.clock.monotonic()

    def fail(self, error: LocalWorldError) -> None:
        """Have the round end as a failed commit does."""
        self._failure = self._failure or error
        self.begin()

    def announce(self, *news: News) -> None:
        self._news.update(dict.fromkeys(news))

    def lock(self, *names: str) -> None:
        backend = self.backend
        if problem := self.refusal or self._failure:
            raise Unavailable(str(problem))
        missing = set(names) - backend.locked
        if not missing:
            return
        self.begin()
        likely = self._likely_runs() - backend.locked - missing
        try:
            if backend.db.in_transaction:
                backend.try_lock(missing | likely)
                if missing <= backend.locked:
                    return
                self._commit(release=False)  # to wait while holding others could deadlock
            backend.lock(set(names), likely - set(names))
        except (Unavailable, Conflict) as error:
            self._failure = error
            raise Unavailable(str(error)) from None

    def expect(self, run_ids: Iterable[str]) -> None:
        """These are likely to be changed soon, so the next lock takes theirs along if it can."""
        self._recent.update(dict.fromkeys(run_ids, self._reactor.clock.monotonic()))

    def _likely_runs(self) -> set[str]:
        since, ours = self._reactor.clock.monotonic() - _RECENT_SECONDS, self._queue.holds_any_of
        latest = list(self._recent.items())[-_MOST_RECENT:]
        self._recent = {run_id: at for run_id, at in latest if at > since and ours(run_id)}
        return set(self._recent)

    def _write(self) -> None:
        if self._failure:
            self.backend.end_round()
            raise Unavailable(str(self._failure))
        self._commit(release=True)

    def _commit(self, *, release: bool) -> None:
        changes, self._written = self._changes[self._written :], len(self._changes)
        kept, released, offered = self._queue.settle(release=release)
        self.announce(*(item for change in changes for one in change for item in _news_in(one)))
        now = self._reactor.clock.now()
        self.announce(*(("work", one.lane) for one in offered if one.not_before <= now))
        if times := [one.not_before for one in offered if one.not_before > now]:
            self.announce(("due", min(times)))
        try:
            self.before_commit()
        except Unavailable:
            self.backend.end_round()
            raise
        news, self._news = list(self._news), {}
        self._views.clear()  # once the locks are gone, others may change any of it
        self._events.clear()
        self.backend.commit_round(changes, kept, released, news)
        self.expect(one.run_id for change in changes for one in change)
        self.on_own_news(news)
