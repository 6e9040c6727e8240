"""What one attempt asks of the coordinator while it runs."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from localworld.errors import UsageError, rebuild
from localworld.ipc.frames import Message
from localworld.workers.runtime.pipe import WorkerPipe
from localworld.workers.step.progress import ProgressReporter

# What may be unanswered before `post` waits. It bounds the coordinator's memory, and one commit.
MAX_POSTS = 64  # in `files` mode each chunk is a sync, and the loop waits for all of a commit
MAX_POSTED_BYTES = 4 << 20


class CoordinatorClient:
    def __init__(
        self,
        pipe: WorkerPipe,
        task: int,
        reporter: ProgressReporter,
        shared: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        """`shared` is the loop of the I/O worker, on which a wait holds up other steps."""
        self._reporter = reporter
        self._shared = shared
        self._asked = False
        self._pipe = pipe
        self._task = task
        self._pid = os.getpid()
        self._order = threading.RLock()  # never held while waiting for an answer
        self._ended = False
        self._failure: dict[str, str] | None = None
        # Two tallies, so that senders and the reader never write the same one. Urgent posts have
        # their own, or the loop would wait behind a thread that waits for another writer.
        self._tallies = {urgent: (_Tally(), _Tally()) for urgent in (False, True)}

    def ask(self, method: str, input: Message) -> Any:
        self._require_usable()
        answers: list[Message] = []
        self._send(method, input, answers.append)
        self._pipe.wait(lambda: answers)
        if "error" in answers[0]:
            raise rebuild(answers[0]["error"])
        return answers[0].get("output")

    def post(self, method: str, input: Message, *, lane: str, size_bytes: int) -> None:
        posted, answered = self._tallies[self._urgent()]

        def on_answer(answer: Message) -> None:
            self._failure = self._failure or answer.get("error")
            answered.add(lane, size_bytes)

        self._require_usable()
        self._pipe.poll()
        self._pipe.wait(lambda: self._has_room(posted, answered))
        with self._order:
            self._raise_failure()
            self._send(method, input, on_answer)
            posted.add(lane, size_bytes)

    def flush(self, lane: str | None = None) -> None:
        self._require_usable()
        self._await_answers(lane)
        self._raise_failure()

    def progress(self, done: float, total: float) -> None:
        if not self._ended:
            self._reporter.report(self._task, done, total)

    def close(self) -> None:
        """Take no more from threads and tasks that outlive the step."""
        self._ended = True
        self._reporter.finish(self._task)

    async def settle(self) -> None:
        """`end` for the shared loop. It also waits for what was answered before it was done."""
        self.close()
        if not self._asked:
            return
        loop, answered = asyncio.get_running_loop(), asyncio.Event()

        def on_answer(answer: Message) -> None:
            self._failure = self._failure or answer.get("error")
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(answered.set)

        with self._order:
            self._pipe.ask({"task": self._task, "method": "settle", "input": {}}, on_answer)
        await answered.wait()
        self._raise_failure()

    def end(self) -> None:
        """Close, and flush."""
        with self._order:
            self.close()
        if self._asked:
            self._await_answers(None)
            self._raise_failure()

    def _urgent(self) -> bool:
        return self._shared is not None and asyncio._get_running_loop() is self._shared

    def _has_room(self, posted: "_Tally", answered: "_Tally") -> bool:
        return (
            posted.posts - answered.posts < MAX_POSTS
            and posted.size_bytes - answered.size_bytes < MAX_POSTED_BYTES
        )

    def _await_answers(self, lane: str | None) -> None:
        posted, answered = self._tallies[self._urgent()]
        count = posted.count(lane)
        self._pipe.wait(lambda: answered.count(lane) >= count)

    def _raise_failure(self) -> None:
        if self._failure:
            raise rebuild(self._failure)

    def _send(self, method: str, input: Message, on_answer: Callable[[Message], object]) -> None:
        question = {"task": self._task, "method": method, "input": input}
        if self._urgent():
            question["urgent"] = True
        with self._order:
            self._require_usable()
            self._asked = True
            self._pipe.ask(question, on_answer)

    def _require_usable(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError(
                "a process that a step forked cannot reach the coordinator; "
                "return the value to the step, and make this call there"
            )
        if self._ended:
            raise UsageError("the step has ended; join its threads before it returns")


class _Tally:
    def __init__(self) -> None:
        self.posts = 0
        self.size_bytes = 0
        self._by_lane: dict[str, int] = {}

    def add(self, lane: str, size_bytes: int) -> None:
        self.posts += 1
        self.size_bytes += size_bytes
        self._by_lane[lane] = self._by_lane.get(lane, 0) + 1

    def count(self, lane: str | None) -> int:
        return self.posts if lane is None else self._by_lane.get(lane, 0)
