"""`--output`: a run's result as a file, in its natural format."""

import filecmp
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote

from localworld.blobs.store import CHUNK_BYTES, BlobStore
from localworld.cli.output.terminal import note
from localworld.client.file_names import file_name
from localworld.client.transports.http import HttpTransport
from localworld.codec.export import export
from localworld.errors import Refused, Unavailable
from localworld.system import filesystem
from localworld.units import show_size

_EXPORT_PATIENCE_SECONDS = 3600.0  # the server may verify and convert gigabytes before it answers
_NAME = re.compile(r"""filename="([^"]*)"(?:; filename\*=UTF-8''(\S*))?""")


def save_result(payload: bytes, store: BlobStore, path: str) -> None:
    file = export(payload, store)
    _save(file.chunks(), file.name, path)


def download_result(transport: HttpTransport, run_id: str, path: str) -> None:
    """The server exports it, so that no library is needed here."""
    with transport.transfer("GET", {"result": run_id}, _EXPORT_PATIENCE_SECONDS) as answer:
        named = _NAME.search(answer.headers.get("content-disposition", ""))
        _save(answer.iter_bytes(CHUNK_BYTES), unquote(named[2] or named[1]) if named else "", path)


def _save(chunks: Iterable[bytes], name: str, path: str) -> None:
    if path == "-":
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
        return
    if in_folder := os.path.isdir(path):
        path = os.path.join(path, file_name(name, "result"))
    try:
        if not in_folder and os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as special:  # such as a pipe, which must not be replaced
                special.writelines(chunks)
        else:
            size = _write(chunks, path if in_folder else os.path.realpath(path), not in_folder)
            note(f"Saved {path} ({show_size(size)}).")
    except OSError as error:
        raise Unavailable(f"cannot write {path}: {error.strerror or error}") from None


def _write(chunks: Iterable[bytes], path: str, may_replace: bool) -> int:
    unfinished = os.path.join(os.path.dirname(path), f".localworld-{os.urandom(8).hex()}.tmp")
    try:
        with open(unfinished, "xb") as file:
            with suppress(OSError):  # a file that it replaces may be private
                os.fchmod(file.fileno(), os.stat(path).st_mode & 0o777)
            file.writelines(chunks)
            file.flush()
            filesystem.sync_file(file.fileno())
            size = file.tell()
        # The run chose this name, and must not thereby replace a file of the user's.
        taken = not may_replace and os.path.lexists(path)
        if taken and not filecmp.cmp(unfinished, path, shallow=False):
            raise Refused(f"{path} exists with other content; to replace it, give it as --output")
        os.replace(unfinished, path)
        return size
    finally:
        with suppress(OSError):
            os.unlink(unfinished)
