"""Requests that wait for a durable change, and are woken by it."""

from localworld.backends.interface import Commit
from localworld.coordinator.tasks import Promise
from localworld.ipc.reactor import Reactor

Topic = tuple[str, ...]  # a kind of news, the ID of what it is about, and any further detail


def end_of(run_id: str) -> Topic:
    return ("end", run_id)


def events_of(run_id: str) -> Topic:
    return ("events", run_id)


class News(Promise[bool]):
    """A wait for a run to change, which unlike a sync or a worker's answer may take an hour."""

    __slots__ = ()


class Waiters:
    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._waiting: dict[Topic, dict[Promise[bool], None]] = {}
        self._about: dict[str, set[Topic]] = {}

    def deadline(self, seconds: float) -> float:
        return self._reactor.clock.monotonic() + seconds

    async def wait(self, deadline: float, *topics: Topic) -> bool:
        """True when one of the topics may have news, False at the deadline."""
        seconds = deadline - self._reactor.clock.monotonic()
        if seconds <= 0:
            return False
        woken = News()
        timer = self._reactor.later(seconds, lambda: woken.resolve(False))
        for topic in topics:
            self._waiting.setdefault(topic, {})[woken] = None
            self._about.setdefault(topic[1], set()).add(topic)
        try:
            return await woken
        finally:
            timer.cancel()
            for topic in topics:
                del self._waiting[topic][woken]
                if not self._waiting[topic]:
                    del self._waiting[topic]
                    self._about[topic[1]].remove(topic)
                    if not self._about[topic[1]]:
                        del self._about[topic[1]]

    def notify(self, topic: Topic) -> None:
        for woken in self._waiting.get(topic, ()):
            woken.resolve(True)

    def notify_run(self, run_id: str, *, ended: bool) -> None:
        """Another host has changed the run, and it is not known how."""
        for topic in self._about.get(run_id, ()):
            if ended or topic != end_of(run_id):
                self.notify(topic)

    def notify_all(self) -> None:
        for topic in self._waiting:
            self.notify(topic)

    def on_durable(self, commit: Commit) -> None:
        if commit.run:
            self.notify(events_of(commit.run_id))
            if not commit.run.live:
                self.notify(end_of(commit.run_id))
