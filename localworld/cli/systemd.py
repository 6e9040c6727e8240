"""Tells a service manager how `localworld run` stands, by the protocol of sd_notify(3)."""

import logging
import os
import socket
import time
from functools import cache

from localworld.text import printable

_PATIENCE_SECONDS = 5.0


@cache
def claim() -> str | None:
    """Call before any worker starts: a step's subprocess must not speak for the service."""
    return os.environ.pop("NOTIFY_SOCKET", None)


def ready(status: str = "serving") -> None:
    _send("READY=1", status)


def reloading() -> None:
    """The timestamp lets systemd tell this reload from one that began before it asked."""
    _send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}", "reloading")


def stopping() -> None:
    _send("STOPPING=1", "stopping")


def _send(state: str, status: str) -> None:
    if not (address := claim()):
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.settimeout(_PATIENCE_SECONDS)
            target = f"\0{address[1:]}" if address.startswith("@") else address
            sender.sendto(f"{state}\nSTATUS={status}\n".encode(), target)
    except OSError as error:
        problem = f"cannot notify the service manager at NOTIFY_SOCKET={address}: {error}"
        logging.getLogger("localworld").warning("%s", printable(problem))
