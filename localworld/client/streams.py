"""Reading a stream, as a generator of effects. A run and its continuations share one index."""

from collections.abc import Callable

from localworld.client.details import chunk_details
from localworld.client.effects import Item, Operation, Pause, Request
from localworld.client.operations import RECONNECT_SECONDS, busy_pauses, decoded
from localworld.errors import Busy, InvalidInput, Unavailable
from localworld.ipc.frames import Message
from localworld.model.names import check_name

_POLL_SECONDS = 30.0
_PAGE = 1000


class StreamReader:
    """Without `follow` it ends at the last chunk that exists, rather than wait for more."""

    def __init__(
        self,
        run_id: str,
        name: str,
        start: int,
        *,
        reconnects: bool,
        follow: bool = True,
        on_outage: Callable[[Unavailable], object] | None = None,
    ) -> None:
        if isinstance(start, bool) or not isinstance(start, int):
            raise InvalidInput(f"start must be an int, not a {type(start).__name__}")
        self._run_id = check_name("a run ID", run_id)
        self._name = check_name("a stream's name", name, may_be_empty=True)
        self._reconnects = reconnects
        self._follow = follow
        self._on_outage = on_outage
        self.position = start  # the index of the next chunk
        self.done = False  # no more will ever come

    def chunks(self) -> Operation[None]:
        return self._read(decode=False)

    def values(self) -> Operation[None]:
        return self._read(decode=True)

    def _read(self, *, decode: bool) -> Operation[None]:
        if self.position < 0:
            self.position = max((yield from self._length()) + self.position, 0)
        run_id, before = self._run_id, 0  # the chunks of the runs that this one continues
        timeout = _POLL_SECONDS if self._follow else 0.0
        while True:
            page = yield from self._page(run_id, max(self.position - before, 0), _PAGE, timeout)
            for chunk in page["items"]:
                index = before + chunk["index"]
                self.position = index + 1
                if decode:
                    yield Item((yield from decoded(chunk["payload"])))
                else:
                    yield Item(chunk_details(chunk | {"index": index}))
            if page["done"] and page["continued_as"] is not None:
                before += (yield from self._last(run_id))["next"]
                run_id = page["continued_as"]
            elif page["done"] or not (self._follow or page["items"]):
                self.done = page["done"]
                return

    def _length(self) -> Operation[int]:
        run_id, length = self._run_id, 0
        while True:
            last = yield from self._last(run_id)
            length += int(last["next"])
            if not last["done"] or last["continued_as"] is None:
                return length
            run_id = last["continued_as"]

    def _last(self, run_id: str) -> Operation[Message]:
        return self._page(run_id, -1, 1, 0.0)

    def _page(self, run_id: str, start: int, limit: int, timeout: float) -> Operation[Message]:
        where = {"run_id": run_id, "name": self._name, "start": start}
        request = where | {"limit": limit, "timeout": timeout}
        pauses = busy_pauses()
        while True:
            try:
                patience = 2 * _POLL_SECONDS if self._reconnects else None
                page: Message = yield Request("streams.get_chunks", request, patience)
            except Busy:
                yield Pause(next(pauses))
            except Unavailable as error:
                if not self._reconnects:
                    raise
                if self._on_outage:
                    self._on_outage(error)
                yield Pause(RECONNECT_SECONDS)
            else:
                return page
