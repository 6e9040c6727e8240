"""The URLs of a SQL store and its blobs, and keeping its password out of sight."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from localworld.errors import InvalidInput

_SQLITE, _POSTGRES = ("sqlite",), ("postgresql", "postgres")
# Up to the last "@": a password that should have been escaped is hidden all the same.
_IN_AUTHORITY = re.compile(r"^((?:[^:]*:/+)?+[^:/@]*):(.*)@", re.DOTALL)
_IN_QUERY = re.compile(r"(password\s*=\s*)([^&]*)", re.IGNORECASE)
_S3 = re.compile(r"s3://[\w.-]+(/(?!\.\.?(/|$))[\w.!*'()=+-]+)*", re.ASCII)
_EXAMPLES = "sqlite:///world.db or postgresql://user@host/database"


@dataclass(frozen=True)
class Store:
    url: str = field(repr=False)
    path: str | None  # SQLite's file

    @property
    def shared(self) -> bool:
        """Whether many hosts may serve it."""
        return self.path is None

    @property
    def dir(self) -> str:
        """Where a SQLite World keeps its locks, socket and token."""
        return f"{self.path}-run"

    @property
    def shown(self) -> str:
        return without_password(self.url) if self.shared else self.url

    def scrub(self, text: str) -> str:
        """A driver's message without the password, or any piece that a bad URL was cut into."""
        secrets = [found[2] for found in _IN_QUERY.finditer(self.url)]
        if found := _IN_AUTHORITY.search(self.url):
            secrets += [found[2], *re.split(r"[@/:?#&=]", found[2])]
        secrets += [unquote(secret) for secret in secrets]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return " ".join(text.split())


def without_password(url: str) -> str:
    return _IN_QUERY.sub(r"\1***", _IN_AUTHORITY.sub(r"\1:***@", url))


def is_store(text: str) -> bool:
    return text.partition("://")[0].lower() in (*_SQLITE, *_POSTGRES) and "://" in text


def parse_store(url: str) -> Store:
    if not isinstance(url, str) or not is_store(url.strip()):
        given = repr(without_password(url)) if isinstance(url, str) else f"a {type(url).__name__}"
        raise InvalidInput(f"a store is a URL such as {_EXAMPLES}, not {given}")
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() in _POSTGRES:
        if "@" in re.split(r"[@/]", rest.partition("?")[0], maxsplit=1)[-1]:
            raise InvalidInput("in a store's URL, write a password's @ as %40 and its / as %2F")
        return Store(f"postgresql://{rest}", None)
    if not rest.startswith("/") or rest[1:] in ("", ":memory:"):
        raise InvalidInput(
            "a SQLite store names a file, as in sqlite:///world.db or sqlite:////srv/world.db"
        )
    return Store(url.strip(), os.path.realpath(os.path.expanduser(rest[1:])))


def parse_blobs(url: str) -> str:
    """A place for a Postgres World's blobs, in the one spelling that the World records."""
    if not isinstance(url, str):
        raise InvalidInput(f"blobs must be a string, not a {type(url).__name__}")
    if _S3.fullmatch(bucket := url.strip().rstrip("/")):
        return bucket
    path = unquote(url.removeprefix("file://")) if url.startswith("file:///") else url
    if os.path.isabs(path) and path.isprintable() and os.path.normpath(path).strip("/"):
        return os.path.normpath(path)
    raise InvalidInput(  # without the URL, which may hold a key
        "blobs must be s3://bucket/prefix, with any credentials in the AWS_* variables, "
        "or the absolute path of a folder that every host has"
    )
