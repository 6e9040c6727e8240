"""When staged changes are synced to the journal or the database. Waiting lets more share a sync."""

from localworld.system.clock import Clock

_RUN_AHEAD_SECONDS = 0.002  # for the workflow's next commands
_LINGER_SECONDS = 0.05  # if no worker or caller is waiting for the sync
_LOCKED_SECONDS = 0.005  # the longest that a host among many keeps its locks for that
_CONTENDED_SECONDS = 1.0  # after another host has changed one of its runs, it does not wait at all


class SyncPolicy:
    def __init__(self, clock: Clock, *, holds_locks: bool = False) -> None:
        self._clock = clock
        self._holds_locks = holds_locks  # other hosts may be waiting for the sync
        self._contended_until = 0.0
        self.reset()

    def reset(self) -> None:
        self.since: float | None = None  # when a sync first became necessary
        self._awaited = self._holds_locks  # there are new events, or a caller waits
        self._deferrable = True  # no staged change or waiting caller needs the sync now
        self._urgent = False

    def request(self, *, awaited: bool = False, deferrable: bool = True) -> None:
        if self.since is None:
            self.since = self._clock.monotonic()
        self._awaited |= awaited
        self._deferrable &= deferrable

    def worker_is_idle(self) -> None:
        """A worker has a step whose start is not durable yet, and cannot begin."""
        self._urgent = True

    def contended(self) -> None:
        self._contended_until = self._clock.monotonic() + _CONTENDED_SECONDS

    def seconds_left(self, steps_prefetched: bool, activating: bool, answer_due: bool) -> float:
        """Until the sync that was requested.

        `steps_prefetched`: the next free worker has a step to go on with, without this sync.
        `activating`: a workflow is being advanced. `answer_due`: its worker has the question.
        """
        assert self.since is not None
        now = self._clock.monotonic()
        contended = now < self._contended_until
        if self._holds_locks and answer_due and not contended:
            wait = _LOCKED_SECONDS  # a commit is dear, and the answer would call for another
        elif not self._awaited:
            wait = _LINGER_SECONDS
        elif self._urgent:
            wait = 0.0
        elif self._deferrable and steps_prefetched and not contended:
            wait = _LOCKED_SECONDS if self._holds_locks else _LINGER_SECONDS
        else:
            wait = _RUN_AHEAD_SECONDS if activating else 0.0
        return self.since + wait - now
