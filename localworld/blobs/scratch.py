"""Blobs that belong to no World yet, or are on their way to or from one by its URL."""

import atexit
import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache

from localworld.blobs.local import LocalBlobStore


def cache_folder() -> str:
    """On a disk, which the temporary folder may not be."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for folder in (os.environ.get("LOCALWORLD_CACHE"), f"{home}/localworld"):
        with suppress(OSError):
            if folder:
                os.makedirs(folder, 0o700, exist_ok=True)
                if os.access(folder, os.W_OK):
                    return os.path.abspath(folder)
    return tempfile.gettempdir()  # as for a service that has no home


@cache
def scratch_folder() -> str:
    """This process's own. It goes when the process ends, or after a kill with the next one's."""
    parent = cache_folder()
    for name in os.listdir(parent):
        if name.startswith("localworld-scratch-"):
            with suppress(OSError), open(f"{parent}/{name}/owner") as owner:
                fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(f"{parent}/{name}")
    folder, pid = tempfile.mkdtemp(prefix="localworld-scratch-", dir=parent), os.getpid()
    fcntl.flock(os.open(f"{folder}/new", os.O_CREAT | os.O_RDONLY, 0o600), fcntl.LOCK_EX)
    os.rename(f"{folder}/new", f"{folder}/owner")  # so that nobody finds it unlocked
    atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == pid else None)
    return folder


@cache
def scratch_store() -> LocalBlobStore:
    return LocalBlobStore(f"{scratch_folder()}/blobs")
