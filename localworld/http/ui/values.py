"""Users' values: as previews, as downloads, as streams, and as typed into a form."""

import json
from contextlib import suppress
from dataclasses import dataclass

from starlette.responses import Response

from localworld.codec import to_plain
from localworld.errors import InvalidInput, NotFound, UndecodableValue
from localworld.http.exchange import convert
from localworld.http.formats import plain_json
from localworld.http.ui.page_request import PageRequest
from localworld.http.ui.rendering import PAGE_HEADERS, render
from localworld.ipc.frames import Message

_LARGEST_DECODED_BYTES = 64 << 10
_VALUE_CHARACTERS = 4000
_CHUNK_CHARACTERS = 500
_CHUNKS_PER_PAGE = 100


@dataclass(frozen=True)
class Preview:
    text: str
    size_bytes: int
    cut: bool


def preview(payload: bytes | None, *, one_line: bool = False) -> Preview | None:
    """A large value is never decoded: its preview is the start of its stored form."""
    if payload is None:
        return None
    limit = _CHUNK_CHARACTERS if one_line else _VALUE_CHARACTERS
    text = payload[: 4 * limit + 4].decode(errors="ignore")
    if len(payload) <= _LARGEST_DECODED_BYTES:
        with suppress(UndecodableValue):  # such as an array, where NumPy is not installed
            value = to_plain(payload)
            indent = None if one_line else 2
            bare = one_line and isinstance(value, str)
            text = value if bare else json.dumps(value, indent=indent, ensure_ascii=False)
    return Preview(text[:limit], len(payload), len(text) > limit)


async def download(request: PageRequest) -> Response:
    run_id, part, step_id = request.need("run"), request.need("part"), request.option("step")
    if part == "chunk":
        name, index = request.option("name"), request.number("index")
        page = await request.call(
            "streams.get_chunks", run_id=run_id, name=name, start=index, limit=1
        )
        payload = next((chunk["payload"] for chunk in page["items"]), None)
    elif part not in ("input", "output"):
        raise InvalidInput("`part` must be input, output or chunk")
    elif step_id:
        payload = (await request.call("steps.get", run_id=run_id, id=step_id))[part]
    else:
        payload = (await request.call("runs.get", id=run_id))[part]
    if payload is None:
        raise NotFound(f"there is no such {part} yet")
    headers = PAGE_HEADERS | {"content-disposition": f'attachment; filename="{part}.json"'}
    body = await convert(len(payload), lambda: plain_json(payload))
    return Response(body, 200, headers, "application/json")


async def chunks(request: PageRequest, stream: Message, start: int | None, limit: int) -> Message:
    """The stream with its chunks from `start`, or else with its last ones."""
    which = {"run_id": stream["run_id"], "name": stream["name"]}
    first = -limit if start is None else start
    page = await request.call("streams.get_chunks", **which, start=first, limit=limit)
    shown = [(one["index"], preview(one["payload"], one_line=True)) for one in page["items"]]
    return stream | {"chunks": shown, "next": page["next"]}


async def stream(request: PageRequest) -> Response:
    found = await request.call(
        "streams.info", run_id=request.need("run"), name=request.option("name")
    )
    found = await chunks(request, found, request.number("start"), _CHUNKS_PER_PAGE)
    return render("stream", stream=found, page_size=_CHUNKS_PER_PAGE, live=not found["done"])
