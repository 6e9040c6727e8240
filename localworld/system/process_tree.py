"""Finding, measuring and killing a process's descendants."""

import os
import re
import sys
from contextlib import suppress

from localworld import system
from localworld.system.procfs import read_numbers, read_text

MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_MEMORY_FILE = re.compile(r" /(dev/|memfd:|SYSV)")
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


def private_bytes(pids: list[int], limit: int | None) -> int:
    """Without the pages of mapped files, such as blobs, which the kernel can drop at any time.

    Past `limit`, pages that the processes share are counted once, which is slower.
    """
    if not system.LINUX:
        return sum(map(_private_elsewhere, pids))
    status = "".join(read_text(f"/proc/{pid}/status") for pid in pids)
    anonymous, shared = (_sum_of(name, status) for name in ("RssAnon", "RssShmem"))
    if limit is None or anonymous + shared <= limit or (len(pids) == 1 and not shared):
        return anonymous + shared
    return sum(map(_own_share, pids))


def _sum_of(name: str, text: str) -> int:
    return sum(map(int, re.findall(rf"^{name}:\s*(\d+) kB", text, re.MULTILINE))) << 10


def _own_share(pid: int) -> int:
    """A private mapping of a file on tmpfs is in `RssShmem` too, but is only read."""
    mappings = re.split(r"^[0-9a-f]+-[0-9a-f]+ ", read_text(f"/proc/{pid}/smaps"), flags=re.M)
    if len(mappings) == 1:  # it is closed to us, or gone
        return private_bytes([pid], None)
    size_bytes = 0
    for mapping in mappings[1:]:
        share = _sum_of("Pss", mapping)
        in_memory = mapping[3] == "s" and _MEMORY_FILE.search(mapping.partition("\n")[0])
        size_bytes += share if in_memory else min(share, _sum_of("Anonymous", mapping))
    return size_bytes


def _private_elsewhere(pid: int) -> int:
    import psutil

    with suppress(psutil.Error):
        return int(psutil.Process(pid).memory_info().rss)
    return 0


class PeakMemory:
    """Resets this process's `ru_maxrss`. Where that is impossible, it stays the lifetime's peak."""

    def __init__(self) -> None:
        self._fd: int | None = None
        with suppress(OSError):
            self._fd = os.open("/proc/self/clear_refs", os.O_WRONLY)

    def reset(self) -> None:
        if self._fd is not None:
            os.write(self._fd, b"5")
