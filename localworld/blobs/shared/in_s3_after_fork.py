"""S3 for a forked child, in which obstore would wait for its parent's threads for ever.

Each call is made by a new interpreter, which runs `main`.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from localworld.blobs.shared.in_s3 import S3Place
from localworld.blobs.shared.place import MARKER, Place
from localworld.blobs.store import CHUNK_BYTES
from localworld.errors import LocalWorldError, Unavailable

_START = f"import sys; sys.path += sys.argv[1:2]; import {__name__} as m; m.main(*sys.argv[2:])"
_PACKAGE_PARENT = str(Path(__file__).parents[3])


class ForkedS3Place(Place):
    def __init__(self, url: str) -> None:
        self.shown = url

    def _call(self, *arguments: str, file: BinaryIO | None = None) -> Iterator[bytes]:
        command = [sys.executable, "-P", "-c", _START, _PACKAGE_PARENT, self.shown, *arguments]
        with tempfile.TemporaryFile() as errors:
            with subprocess.Popen(
                command, stdin=file or subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
            ) as process:
                output = process.stdout
                assert output
                yield from iter(lambda: output.read(CHUNK_BYTES), b"")
            if process.returncode:
                errors.seek(0)
                cause = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise Unavailable(cause or f"the process that used {self.shown} was killed")

    def write(self, name: str, file: BinaryIO, size: int) -> None:
        list(self._call("write", name, str(size), file=file))

    def read(self, name: str) -> Iterator[bytes]:
        return self._call("read", name)

    def size(self, name: str) -> int | None:
        found = b"".join(self._call("size", name))
        return int(found) if found else None

    def remove(self, names: Sequence[str]) -> None:
        list(self._call("remove", *names))

    def create(self) -> None:
        with tempfile.TemporaryFile() as empty:
            self.write(MARKER, empty, 0)


def main(url: str, method: str, *arguments: str) -> None:
    try:
        place = S3Place(url)
        if method == "write":
            place.write(arguments[0], sys.stdin.buffer, int(arguments[1]))
        elif method == "read":
            sys.stdout.buffer.writelines(place.read(arguments[0]))
        elif method == "remove":
            place.remove(arguments)
        elif (size := place.size(arguments[0])) is not None:
            print(size)
    except LocalWorldError as error:
        sys.exit(str(error))
