"""Locks on runs, tokens and limits. With one host there is nobody to keep out."""

from dataclasses import dataclass

from localworld.coordinator.commit.record_cache import RecordCache
from localworld.model.records import Run


@dataclass(eq=False)
class RunLocks:
    _records: RecordCache

    def lock(self, *names: str) -> None:
        """Keep other hosts from these runs, or other names, until the next sync.

        It may have to let go of all earlier locks, so name all that one change needs at once.
        """

    def latest(self, run_id: str) -> Run | None:
        """The run, or the last of its continuations, locked."""
        self.lock(run_id)
        while (run := self._records.run(run_id)) and run.continued_as:
            self.lock(run_id := run.continued_as)
        return run
