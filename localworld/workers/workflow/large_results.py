"""Decodes a large result on a thread, so that the workflow worker goes on with other runs."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from localworld.codec.decoding import decode_in_slices
from localworld.replay.stalls import Decoded
from localworld.workers.protocol import Piece, Pieced

_WAIT_SECONDS = 0.005  # the coordinator asks again at once, behind the other runs' questions


class LargeResults:
    """A run has at most one large result under way."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[bytes]] = {}
        self._decoding: dict[str, Future[Any]] = {}
        self._thread = ThreadPoolExecutor(1, "localworld-decoding")

    def add(self, piece: Piece) -> Pieced:
        run_id = piece["run_id"]
        pieces = self._pieces.setdefault(run_id, [])
        if piece["bytes"]:
            pieces.append(piece["bytes"])
            return {"op": "pieced", "decoded": False}
        if run_id not in self._decoding:
            self._decoding[run_id] = self._thread.submit(lambda: decode_in_slices(b"".join(pieces)))
        return {"op": "pieced", "decoded": bool(wait([self._decoding[run_id]], _WAIT_SECONDS).done)}

    def take(self, run_id: str) -> Decoded | bytes:
        """The value, or the payload if decoding failed: replay then decodes it again, or stalls."""
        pieces, decoding = self._pieces.pop(run_id), self._decoding.pop(run_id)
        return b"".join(pieces) if decoding.exception() else Decoded(decoding.result())

    def forget(self, run_id: str) -> None:
        self._pieces.pop(run_id, None)
        if decoding := self._decoding.pop(run_id, None):
            decoding.cancel()
