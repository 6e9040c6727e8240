"""Which endpoint answers at which path."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from localworld.client.async_handles import async_transport_of
from localworld.client.transports.http import PREFIX
from localworld.client.transports.interface import AsyncTransport
from localworld.errors import InvalidInput, LocalWorldError, NotFound
from localworld.http.exchange import Endpoint, refusal
from localworld.http.metrics import Metrics
from localworld.http.procedures import Procedures
from localworld.http.ui.routes import routes as ui_routes
from localworld.http.webhooks import REPLY_SECONDS, Webhooks
from localworld.units import Duration

if TYPE_CHECKING:
    from localworld.client.async_handles import AsyncClient
    from localworld.client.handles import Client
    from localworld.world import World

Served: TypeAlias = "World | Client | AsyncClient"

_ANY_PATH = "/{path:path}"
_HEALTH_PATIENCE_SECONDS = 5.0


def app(
    world: Served, prefix: str = PREFIX, *, token: str, reply_timeout: Duration = REPLY_SECONDS
) -> Starlette:
    """`<prefix>/rpc`, `<prefix>/webhooks/<token>`, `/metrics`, `/healthz`, and the UI at `/`."""
    if not re.fullmatch(r"(/[\w.~-]+)*/?", prefix):
        raise InvalidInput(f"the prefix must be empty or a path such as {PREFIX}, not {prefix!r}")
    prefix, transport = prefix.rstrip("/"), async_transport_of(world)

    async def elsewhere(request: Request, _: Exception) -> Response:
        return refusal(NotFound(f"there is nothing at this path; the RPC is at {prefix}/rpc"))

    routes = [
        Route(f"{prefix}/rpc", Procedures(transport, token)),
        Route(f"{prefix}/webhooks/{{token}}", Webhooks(transport, reply_timeout)),
        Route("/metrics", Metrics(transport, token), methods=["GET"]),
        Route("/healthz", _Health(transport), methods=["GET"]),
        *ui_routes(transport, token),
    ]
    return Starlette(routes=routes, exception_handlers={404: elsewhere})


def rpc(world: Served, *, token: str) -> Starlette:
    """The RPC alone. It answers at whatever path it is mounted."""
    return Starlette(routes=[Route(_ANY_PATH, Procedures(async_transport_of(world), token))])


def webhook(world: Served, *, reply_timeout: Duration = REPLY_SECONDS) -> Starlette:
    """The webhooks alone: the path ends in the token. Mount it at `<base_url>/webhooks`."""
    return Starlette(routes=[Route(_ANY_PATH, Webhooks(async_transport_of(world), reply_timeout))])


class _Health(Endpoint):
    """It needs no token, so it does not say why a World is unhealthy."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def answer(self, request: Request) -> Response:
        status = "unavailable"
        with suppress(LocalWorldError):
            state = await self._transport.call("world.status", {}, _HEALTH_PATIENCE_SECONDS)
            status = "stopping" if state["draining"] else "ok" if state["healthy"] else "unhealthy"
        headers = {"Cache-Control": "no-store"}
        return JSONResponse({"status": status}, 200 if status == "ok" else 503, headers)
