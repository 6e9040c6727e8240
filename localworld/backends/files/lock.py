"""The flock that gives a directory one owner."""

import os
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from localworld.errors import InUse

PATIENCE_SECONDS = 2.0
_RETRY_SECONDS = 0.01


class WorldLock:
    """A writer leaves its pid beside the lock. A holder without a pid file will soon let go."""

    def __init__(self, folder: str, shown_as: str) -> None:
        self._shown_as = shown_as
        self._pid_file = Path(folder, "world.pid")
        self._signed = False
        self._flock = FileLock(
            f"{folder}/world.lock", mode=0o600, thread_local=False, fallback_to_soft=False
        )

    def acquire(self, *, read_only: bool) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._try():
            pid = self._living_writer()
            if pid or time.monotonic() > deadline:
                holder = f"another World (pid {pid})" if pid else "another process"
                raise InUse(f"{self._shown_as} is in use by {holder}")
            time.sleep(_RETRY_SECONDS)
        if not read_only:
            self._signed = True
            with suppress(OSError):  # only messages need it, so a full disk is no reason to stop
                self._pid_file.touch(0o600)
                self._pid_file.write_text(f"{os.getpid()}\n")

    def release(self) -> None:
        if self._signed:
            with suppress(OSError):
                self._pid_file.unlink()
        self._flock.release()

    def _try(self) -> bool:
        with suppress(Timeout):
            self._flock.acquire(timeout=0)
        return self._flock.is_locked

    def _living_writer(self) -> int | None:
        import psutil

        with suppress(OSError, ValueError, psutil.Error):
            pid = int(self._pid_file.read_text())
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return pid
        return None
