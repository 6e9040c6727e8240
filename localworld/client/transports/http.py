"""Reaches a World by its URL."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from urllib.parse import urlsplit

import orjson

from localworld.client.transports.interface import PATIENCE_SECONDS, frame_of, output_in
from localworld.client.values import Values
from localworld.errors import InvalidInput, LocalWorldError, Unavailable
from localworld.ipc import frames
from localworld.ipc.frames import Message
from localworld.units import show_duration

if TYPE_CHECKING:
    import ssl

    import httpx

C = TypeVar("C")

PREFIX = "/v1/workflow"
FRAME_TYPE = "application/vnd.localworld.frame"  # the socket's format, in which payloads keep types
_MAX_IDLE_CONNECTIONS = 8
_GATEWAY_STATUSES = (502, 503, 504)
_VISIBLE = re.compile(r"[!-~]+")


def check_token(token: object) -> str:
    if not (isinstance(token, str) and _VISIBLE.fullmatch(token) and len(token) <= 1024):
        raise InvalidInput("the token must be 1 to 1,024 ASCII characters, without spaces")
    return token


def check_url(url: str) -> str:
    """The URL without a last slash, so that a path can be added to it."""
    with suppress(ValueError):
        parts = urlsplit(url)
        bare = url.isprintable() and not set(url) & set(" ?#") and parts.username is None
        if bare and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    raise InvalidInput(f"the URL must look like http://HOST:PORT{PREFIX}, with no user or query")


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


@cache
def _tls(secure: bool) -> ssl.SSLContext:
    import ssl

    # Loading the certificates takes tens of milliseconds, which plain HTTP is spared.
    return ssl.create_default_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class _Endpoint(Generic[C]):
    """Each call has an httpx client to itself, so no lock or pool is there for a fork to break."""

    reconnects = True

    def __init__(self, url: str, token: str | None = None) -> None:
        url = check_url(url)
        parts = urlsplit(url)
        self._url = url.removesuffix("/rpc") + ("" if parts.path else PREFIX) + "/rpc"
        self._secure = parts.scheme == "https"
        self._local = _is_loopback(parts.hostname or "")
        self._headers = {"Content-Type": FRAME_TYPE}
        if token is not None:
            self._headers["Authorization"] = f"Bearer {check_token(token)}"
        self._idle: list[tuple[object, C]] = []  # each with the process or loop that it works in
        self._given = (url, token)

    @cached_property
    def values(self) -> Values:
        from localworld.client.transports.remote_blobs import RemoteValues

        return RemoteValues(HttpTransport(*self._given))

    def _close_values(self) -> None:
        if "values" in vars(self):
            self.values.close()

    def _settings(self) -> dict[str, Any]:
        return {
            "headers": self._headers,
            "verify": _tls(self._secure),
            "trust_env": not self._local,  # HTTP_PROXY would carry the token off this machine
            "follow_redirects": True,  # a framework that mounts `rpc` at /rpc adds a slash
        }

    def _take(self, owner: object) -> C | None:
        with suppress(IndexError):
            while True:
                made_by, client = self._idle.pop()
                if made_by == owner:
                    return client
        return None

    def _keep(self, owner: object, client: C) -> bool:
        if room := len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append((owner, client))
        return room

    @contextmanager
    def _explained(self, patience: float) -> Iterator[None]:
        import httpx

        try:
            yield
        except httpx.TimeoutException:
            raise Unavailable(f"{self._url} did not answer in {show_duration(patience)}") from None
        except httpx.RequestError as error:
            raise Unavailable(
                f"cannot reach {self._url}: {str(error) or 'the connection was lost'}; "
                "see that `localworld run` is listening there"
            ) from None
        except (httpx.InvalidURL, UnicodeError) as error:
            raise InvalidInput(f"cannot use the URL {self._url}: {error}") from None

    def _output(self, response: httpx.Response) -> Any:
        try:
            if response.headers.get("content-type") == FRAME_TYPE:
                return output_in(frames.Parser().feed(response.content)[0])
            return output_in({"error": orjson.loads(response.content)["error"]})
        except LocalWorldError:
            raise
        except (ValueError, LookupError, TypeError):
            kind = Unavailable if response.status_code in _GATEWAY_STATUSES else LocalWorldError
            raise kind(
                f"{self._url} answered with status {response.status_code}, and not as a World does"
            ) from None


def _broken() -> tuple[type[Exception], ...]:
    """How a connection to a coordinator that has since been replaced fails."""
    import httpx

    return httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError


class HttpTransport(_Endpoint["httpx.Client"]):
    def call(self, method: str, input: Message, patience_seconds: float | None = None) -> Any:
        patience, body = patience_seconds or PATIENCE_SECONDS, b"".join(frame_of(method, input))
        with self._explained(patience):
            try:
                response = self._post(body, patience)
            except _broken():
                self.close()
                response = self._post(body, patience)
        return self._output(response)

    def _post(self, body: bytes, patience: float) -> httpx.Response:
        with self._client() as client:
            return client.post(self._url, content=body, timeout=patience)

    @contextmanager
    def _client(self) -> Iterator[httpx.Client]:
        import httpx

        client, kept = self._take(os.getpid()) or httpx.Client(**self._settings()), False
        try:
            yield client
            kept = self._keep(os.getpid(), client)
        finally:
            if not kept:
                client.close()

    @contextmanager
    def transfer(
        self, method: str, query: Message, patience: float, body: Iterable[bytes] | None = None
    ) -> Iterator[httpx.Response]:
        """A request about blobs, and its answer still to be read. `body` may be iterated twice."""
        headers = {"Content-Type": "application/octet-stream", "Accept-Encoding": "identity"}
        with self._explained(patience), self._client() as client:
            request = client.build_request(
                method, self._url, params=query, content=body, headers=headers, timeout=patience
            )
            try:
                response = client.send(request, stream=True)
            except _broken():
                response = client.send(request, stream=True)
            with closing(response):
                if not response.is_success:
                    response.read()
                    self._output(response)
                yield response

    def close(self) -> None:
        self._close_values()
        while client := self._take(os.getpid()):
            client.close()


def _this_loop() -> object:
    import asyncio

    return os.getpid(), asyncio.get_running_loop()


class AsyncHttpTransport(_Endpoint["httpx.AsyncClient"]):
    async def call(self, method: str, input: Message, patience_seconds: float | None = None) -> Any:
        patience, body = patience_seconds or PATIENCE_SECONDS, b"".join(frame_of(method, input))
        with self._explained(patience):
            try:
                response = await self._post(body, patience)
            except _broken():
                await self.close()
                response = await self._post(body, patience)
        return self._output(response)

    async def _post(self, body: bytes, patience: float) -> httpx.Response:
        import httpx

        client, kept = self._take(_this_loop()) or httpx.AsyncClient(**self._settings()), False
        try:
            response = await client.post(self._url, content=body, timeout=patience)
            kept = self._keep(_this_loop(), client)
            return response
        finally:
            if not kept:
                await client.aclose()

    async def close(self) -> None:
        self._close_values()
        while client := self._take(_this_loop()):
            await client.aclose()
