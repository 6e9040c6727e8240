"""Giving hooks their payloads and webhooks their requests."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from localworld.backends.interface import Backend
from localworld.coordinator.commit import GroupCommit, LargePayloads, RecordCache
from localworld.coordinator.commit.waiters import Waiters, events_of
from localworld.coordinator.workflows.hook_types import Check, require_fit
from localworld.errors import HookNotFound, InvalidInput
from localworld.ipc.frames import Message
from localworld.model.events import Event
from localworld.model.names import check_name
from localworld.model.records import Hook, Receipt, Token
from localworld.queries.router import Patience, operation
from localworld.queries.runs import RunQueries

_HOOKS_THAT_REMEMBER_KEYS = 8  # two for each continuation, so that a resent call finds its key


@dataclass(eq=False)
class HookOperations:
    _records: RecordCache
    _commits: GroupCommit
    _payloads: LargePayloads
    _backend: Backend
    _queries: RunQueries
    _waiters: Waiters
    _check_type: Check
    _payloads_copied: Callable[[str], Awaitable[None]]

    def _live_hook(self, name: str) -> Hook:
        token = self._records.get(Token, check_name("a token", name))
        run = self._records.run(token.run_id) if token else None
        hook = self._records.get(Hook, token.hook_id) if token else None
        if not (run and run.live) and self._records.get(Token, name) != token:
            return self._live_hook(name)  # another host has handed it on between these reads
        if not (token and run and hook):
            raise HookNotFound(f"no hook holds the token {name!r}")
        if not run.live:
            raise HookNotFound(f"the token {name!r} belonged to run {run.id}, which has ended")
        return hook

    def _plain_hook(self, token: str) -> Hook:
        hook = self._live_hook(token)
        if hook.webhook is not None:
            raise HookNotFound(f"the token {token!r} is a webhook's: send a request to its URL")
        return hook

    def _webhook(self, token: str) -> Hook:
        """Anyone may ask, so every refusal reads the same."""
        with suppress(HookNotFound, InvalidInput):
            if (hook := self._live_hook(token)).webhook is not None:
                return hook
        raise HookNotFound("there is no such webhook")

    def _receipt(self, first: Hook, key: str) -> Receipt | None:
        hook: Hook | None = first
        for _ in range(_HOOKS_THAT_REMEMBER_KEYS):
            if hook is None:
                break
            if receipt := self._records.get(Receipt, hook.run_id, f"{hook.id}:{key}"):
                return receipt
            hook = self._records.get(Hook, hook.follows) if hook.follows else None
        return None

    async def _receive(
        self, find: Callable[[], Hook], payload: bytes, key: str | None
    ) -> tuple[Hook, Message]:
        data = {} if key is None else {"key": check_name("a key", key)}
        while True:
            hook = find()
            await self._payloads_copied(hook.run_id)
            await require_fit(self._records, self._check_type, hook, payload)
            event = Event("hook_received", hook.id, data, payload)
            event = await self._payloads.store(hook.run_id, event)
            with self._commits.transaction(hook.run_id) as txn:
                if find().id != hook.id:  # the token changed hands meanwhile
                    continue
                receipt = None if key is None else self._receipt(hook, key)
                slot = receipt.slot if receipt else txn.append(event).slot
            await self._commits.durable()
            run_id = receipt.run_id if receipt else hook.run_id
            return hook, {"run_id": run_id, "slot": slot, "delivered": receipt is None}

    @operation("hooks.resume")
    async def resume(self, token: str, payload: bytes = b"null", key: str | None = None) -> Message:
        hook, received = await self._receive(lambda: self._plain_hook(token), payload, key)
        return received | {"hook_id": hook.id}

    @operation("webhooks.check")
    def check(self, token: str, method: str) -> Message:
        wanted = (self._webhook(token).webhook or {}).get("method")
        return {"allow": wanted if wanted and wanted.upper() != method.upper() else None}

    @operation("webhooks.deliver")
    async def deliver(
        self, token: str, method: str, request: bytes, key: str | None = None
    ) -> Message:
        if (refusal := self.check(token, method))["allow"]:
            return refusal
        hook, received = await self._receive(lambda: self._webhook(token), request, key)
        manual = bool(hook.webhook and hook.webhook.get("manual"))
        static = None if manual else self._records.event(hook.run_id, hook.slot).payload
        return received | {"manual": manual, "response": static}

    @operation("webhooks.response")
    async def response(self, run_id: str, slot: int, timeout: Patience = 60) -> Message:
        backend, deadline = self._backend, self._waiters.deadline(timeout)
        seen = max(slot, 0)
        while True:
            run = self._queries.find(run_id)
            if seen < run.event_count:
                for event in backend.events(run_id, seen + 1, run.event_count):
                    if event.type == "hook_responded" and event.data["request_slot"] == slot:
                        response = backend.with_payload(run_id, event).payload
                        return {"response": response, "ended": not run.live}
                seen = run.event_count
            if not (run.live and await self._waiters.wait(deadline, events_of(run_id))):
                return {"response": None, "ended": not run.live}
