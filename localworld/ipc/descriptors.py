"""How file descriptors are shared out, so that callers cannot take those that storage needs."""

import resource
from contextlib import suppress
from contextvars import ContextVar

_WANTED = 32_768
_LOWEST_SYSTEM_CAP = 10_240  # macOS refuses more, whatever it gives as the hard limit

USERS_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # from before `raise_limit`
# At the limit, a connection that has been silent for this long makes room for a new one.
SILENT_SECONDS = 0.5
# Set while a request is served that came over a connection, and so holds a descriptor as it waits.
for_connection = ContextVar("for_connection", default=False)


def _soft_limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _WANTED if soft == resource.RLIM_INFINITY else soft


def raise_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_LOWEST_SYSTEM_CAP, _WANTED):
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if wanted > _soft_limit():
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def most_connections() -> int:
    """A quarter of the descriptors for the socket, and for HTTP; storage and workers get half."""
    return min(_soft_limit(), _WANTED) // 4


def most_waiting(*, for_webhook: bool) -> int:
    """How many callers may wait, socket and HTTP together. The rest is for calls that end waits.

    A webhook's sender cannot ask for its reply again, so it finds room when others no longer do.
    """
    return most_connections() * (7 if for_webhook else 6) // 8
