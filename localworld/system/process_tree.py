"""Finding, measuring and killing a process's descendants."""

import os
import sys
from contextlib import suppress

from localworld import system
from localworld.system.procfs import read_numbers

MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")  # an option of the kernel


def children_of(pid: int) -> list[int]:
    if not _LISTS_CHILDREN:
        import psutil

        with suppress(psutil.Error):
            return [child.pid for child in psutil.Process(pid).children()]
        return []
    with suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
        return [
            child for id in threads for child in read_numbers(f"/proc/{pid}/task/{id}/children")
        ]
    return []


class ChildPids:
    """`children_of` for a process with one thread, cheap enough to ask after every step."""

    def __init__(self, pid: int) -> None:
        self._fd = None
        if _LISTS_CHILDREN:
            self._fd = os.open(f"/proc/{pid}/task/{pid}/children", os.O_RDONLY)

    def read(self) -> list[int]:
        """The children's pids. Empty where the kernel does not list a process's children."""
        listed = b"" if self._fd is None else os.pread(self._fd, 1 << 16, 0)
        return [int(pid) for pid in listed.split()]


def run_as_batch() -> None:
    """Keep this process's share of CPU, but stop it from preempting the process that wakes it."""
    with suppress(OSError):
        if system.LINUX and os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def kill_session(leader: int) -> bool:
    """SIGKILL the session of our dead but unreaped child. False once none of it is left alive.

    Until we reap the leader, no other session can have its number.
    """
    import psutil

    found = False
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if pid != leader and os.getsid(pid) == leader:
                process = psutil.Process(pid)  # pinned by its start time from here on
                if os.getsid(pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    found = True
    return found


def descendants_of(pid: int) -> list[int]:
    found = children_of(pid)
    for parent in found:
        found += children_of(parent)
    return found


def resident_bytes(pids: list[int], limit: int | None) -> int:
    """Past `limit`, pages that the processes share are counted once, which is slower."""
    import psutil

    sizes = {}
    for pid in pids:
        with suppress(psutil.Error):
            sizes[pid] = int(psutil.Process(pid).memory_info().rss)
    if system.LINUX and limit is not None and len(sizes) > 1 and sum(sizes.values()) > limit:
        for pid in sizes:
            with suppress(psutil.AccessDenied):
                try:
                    sizes[pid] = psutil.Process(pid).memory_full_info().pss
                except psutil.NoSuchProcess:
                    sizes[pid] = 0
    return sum(sizes.values())


class PeakMemory:
    """Resets this process's `ru_maxrss`. Where that is impossible, it stays the lifetime's peak."""

    def __init__(self) -> None:
        self._fd: int | None = None
        with suppress(OSError):
            self._fd = os.open("/proc/self/clear_refs", os.O_WRONLY)

    def reset(self) -> None:
        if self._fd is not None:
            os.write(self._fd, b"5")
