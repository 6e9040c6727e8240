"""The address and the token with which `localworld run` serves HTTP."""

import errno
import os
import re
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from localworld.cli import connect
from localworld.client.store_location import StoreLocation
from localworld.client.transports.http import check_token
from localworld.errors import InUse, InvalidInput, Unavailable
from localworld.system import filesystem

TOKEN_FILE = "token"
_ADDRESS = re.compile(r"(?:\[([^\[\]]+)\]|([^:/\[\]]+)):([0-9]{1,5})")


class Address(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "address"

    def convert(self, value: Any, param: Any, ctx: click.Context | None) -> tuple[str, int] | None:
        if value == "none":
            return None
        found = _ADDRESS.fullmatch(value)
        if not found or int(found[3]) > 65535:
            self.fail(f"write it as 127.0.0.1:3000, [::1]:3000 or none, not {value!r}", param, ctx)
        return found[1] or found[2], int(found[3])


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def bind(host: str, port: int, location: StoreLocation) -> socket.socket:
    """Callers that come before the World serves wait in the socket's backlog."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda one: one[0])  # IPv4, if a name has both
        listener = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        if number == errno.EADDRINUSE:
            _refuse_if_served(location)
        cause = os.strerror(number) if number > 0 else "there is no such host"
        raise Unavailable(
            f"cannot listen on {_joined(host, port)}: {cause}; choose another address with "
            "--listen HOST:PORT (port 0 picks a free one), or turn HTTP off with --listen none"
        ) from None
    # Connections inherit it. asyncio sets it only on sockets that name their protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _refuse_if_served(location: StoreLocation) -> None:
    """Another port would not help someone who has started the same command twice."""
    if location.dir is None:
        return  # Postgres welcomes another host
    with suppress(Unavailable), connect.coordinator(dir=location.dir) as transport:
        pid = transport.call("world.status", {}, 2.0)["pid"]
        raise InUse(f"{location.name} is in use by another World (pid {pid})")


def origin(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{_joined({'0.0.0.0': '127.0.0.1', '::': '::1'}.get(host, host), port)}"


def kept_token(dir: str) -> str:
    """The directory's token, made on first use. The caller holds the directory's lock."""
    path = Path(dir, TOKEN_FILE)
    with suppress(FileNotFoundError):
        if kept := path.read_text(errors="replace").strip():
            try:
                return check_token(kept)
            except InvalidInput as error:
                raise InvalidInput(f"{path}: {error}; remove the file to get a new one") from None
    token, new = secrets.token_hex(32), path.with_suffix(".tmp")
    with open(new, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(f"{token}\n")
        file.flush()
        new.replace(path)  # before the sync, as `status` already says that we serve
        filesystem.sync_file(file.fileno())
    return token
