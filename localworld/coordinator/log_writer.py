"""Writes the log on a thread, so that neither a flood nor a slow reader holds up the loop."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

# Backlogs are weighed in characters, plus this for the work and the memory that a line takes.
LINE_WEIGHT = 200
_PROMPT_WEIGHT = 1 << 16  # what an author has waiting beyond this goes behind everyone else's
_CROWDED_WEIGHT = 1 << 20  # beyond this, an author is asked to wait
_MOST_WEIGHT = 1 << 25  # beyond this, an author's lines are dropped
_MOST_TOTAL_WEIGHT = 1 << 27
_BURST_SECONDS = 0.0005  # the loop needs the GIL after each system call, so it is offered often
_PAUSE_SECONDS = 0.0001
_STUCK_SECONDS = 1.0
_CLOSE_SECONDS = 10.0


@dataclass(eq=False)
class _Author:
    key: Hashable
    weight: int = 0
    entries_in_bulk: int = 0
    dropped_lines: int = 0
    on_room: list[Callable[[], object]] = field(default_factory=list)


@dataclass(slots=True)
class _Entry:
    author: _Author
    weight: int
    writes: Iterator[None]  # each `next` writes one line


class LogWriter:
    """Each author's lines stay in order. No call but `close` waits."""

    def __init__(self, on_dropped: Callable[[Hashable, int], object]) -> None:
        self._on_dropped = on_dropped
        self._news = threading.Condition()
        self._authors: dict[Hashable, _Author] = {}
        self._prompt: deque[_Entry] = deque()
        self._bulk: deque[_Entry] = deque()
        self._weight = 0
        self._written = 0
        self._thread: threading.Thread | None = None
        self._closed = False

    def add(self, key: Hashable, writes: Iterator[None], *, lines: int, characters: int) -> bool:
        """Whether the author should now wait for `when_room`."""
        weight = characters + lines * LINE_WEIGHT
        with self._news:
            author = self._authors.get(key) or self._authors.setdefault(key, _Author(key))
            full = self._weight > _MOST_TOTAL_WEIGHT
            if author.weight > (0 if full else _MOST_WEIGHT):
                author.dropped_lines += lines
                return not full or author.weight > _CROWDED_WEIGHT
            if self._weight > 2 * _MOST_TOTAL_WEIGHT:  # not even a count is kept for each author
                del self._authors[key]
                return False
            author.weight += weight
            self._weight += weight
            in_bulk = bool(author.entries_in_bulk) or author.weight > _PROMPT_WEIGHT
            author.entries_in_bulk += in_bulk
            (self._bulk if in_bulk else self._prompt).append(_Entry(author, weight, writes))
            self._wake()
            return author.weight > _CROWDED_WEIGHT

    def when_room(self, key: Hashable, then: Callable[[], object]) -> None:
        """`then` may be called on any thread."""
        with self._news:
            author = self._authors.get(key)
            if author and author.weight > _CROWDED_WEIGHT:
                author.on_room.append(then)
            else:
                then()

    def close(self) -> None:
        """Wait for the backlog, unless nobody reads the log."""
        with self._news:
            self._closed = True
            self._news.notify()
            thread = self._thread
        deadline, written = time.monotonic() + _CLOSE_SECONDS, -1
        while thread and written != self._written and time.monotonic() < deadline:
            written = self._written
            thread.join(_STUCK_SECONDS)

    def _wake(self) -> None:
        self._news.notify()
        if self._thread is None:
            thread = threading.Thread(target=self._run, name="localworld-log", daemon=True)
            with suppress(RuntimeError):  # no thread is to be had, and the next line tries again
                thread.start()
                self._thread = thread

    def _run(self) -> None:
        pause_at = 0.0
        while True:
            with self._news:
                while not (queue := self._prompt or self._bulk):
                    if self._closed:
                        self._thread = None
                        return
                    self._news.wait()
                    pause_at = time.monotonic() + _BURST_SECONDS
            try:
                next(queue[0].writes)
            except Exception:  # its end, or the failure of a user's handler
                self._finish(queue)
            self._written += 1
            if time.monotonic() > pause_at:
                time.sleep(_PAUSE_SECONDS)
                pause_at = time.monotonic() + _BURST_SECONDS

    def _finish(self, queue: deque[_Entry]) -> None:
        with self._news:
            entry = queue.popleft()
            author = entry.author
            author.weight -= entry.weight
            self._weight -= entry.weight
            author.entries_in_bulk -= queue is self._bulk
            while author.on_room and author.weight <= _CROWDED_WEIGHT:
                author.on_room.pop()()
            if author.weight:
                return
            del self._authors[author.key]
        if author.dropped_lines:
            with suppress(Exception):
                self._on_dropped(author.key, author.dropped_lines)
