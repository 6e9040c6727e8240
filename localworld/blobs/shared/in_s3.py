"""Blobs' bytes in an S3-compatible store, which the AWS_* variables say how to reach."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from io import BytesIO
from typing import Any, BinaryIO

from localworld.blobs.shared.place import MARKER, Place
from localworld.blobs.store import CHUNK_BYTES
from localworld.errors import InvalidInput, Unavailable

_PART_BYTES = 8 << 20
_MOST_PARTS = 9000  # S3 takes 10,000
_PARTS_AT_ONCE = 4
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_RETRIES: Any = {"max_retries": 4, "retry_timeout": timedelta(seconds=30)}


class S3Place(Place):
    user: int | None = None  # the process that has obstore's threads, if any has

    @classmethod
    def works_here(cls) -> bool:
        return cls.user in (None, os.getpid())

    def __init__(self, url: str) -> None:
        try:
            from obstore.store import S3Store
        except ImportError as error:
            advice = "install it with: pip install 'localworld[s3]'"
            raise InvalidInput(f"blobs in S3 need obstore ({error}); {advice}") from None
        self.shown, S3Place.user = url, os.getpid()
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINTS)), "")
        # A whole download may take any time, but not a silence within it.
        client: Any = {"timeout": timedelta(days=1), "read_timeout": timedelta(seconds=120)}
        client["allow_http"] = endpoint.startswith("http://")
        with self._failing("use"):
            self._s3 = S3Store(bucket, prefix=prefix, client_options=client, retry_config=_RETRIES)

    @contextmanager
    def _failing(self, doing: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            cause = " ".join(str(error).partition("Debug source")[0].split())
            raise Unavailable(f"cannot {doing} {self.shown}: {cause[:400]}") from None

    def write(self, name: str, file: BinaryIO, size: int) -> None:
        part = max(_PART_BYTES, size // _MOST_PARTS)
        with self._failing(f"write a blob of {size:,} bytes in"):
            self._s3.put(name, file, chunk_size=part, max_concurrency=_PARTS_AT_ONCE)

    def read(self, name: str) -> Iterator[memoryview]:
        with self._failing("read a blob in"), suppress(FileNotFoundError):
            yield from (memoryview(each) for each in self._s3.get(name).stream(CHUNK_BYTES))

    def size(self, name: str) -> int | None:
        with self._failing("read"), suppress(FileNotFoundError):
            return self._s3.head(name)["size"]
        return None

    def remove(self, names: Sequence[str]) -> None:
        for name in names:  # not every store can delete many with one request
            with self._failing("remove a blob in"), suppress(FileNotFoundError):
                self._s3.delete(name)

    def create(self) -> None:
        self.write(MARKER, BytesIO(), 0)
