"""Calls that only Linux has, each with a portable POSIX path beside it.

Those that a reaper needs are in `workers/launch/parent_death.py`.
"""

import ctypes
import errno
import fcntl
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

LINUX = sys.platform == "linux"
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

KERNEL = tuple(map(int, re.findall("[0-9]+", os.uname().release)[:2])) if LINUX else ()

_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")  # an option of the kernel
_NETWORK = {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav"} | {
    f"fuse.{name}" for name in ("sshfs", "s3fs", "gcsfuse", "rclone", "goofys")
}


def path_of(dir_fd: int) -> str:
    """A path to an open directory, for this process. On Linux it is short and survives a move."""
    if LINUX:
        return f"/proc/{os.getpid()}/fd/{dir_fd}"
    found = fcntl.fcntl(dir_fd, getattr(fcntl, "F_GETPATH"), bytes(1024))  # noqa: B009
    return os.fsdecode(found.rstrip(b"\0"))


@contextmanager
def socket_address(dir_fd: int, name: str) -> Iterator[str]:
    """An address for a socket in this directory that fits the limit of about 100 bytes."""
    if LINUX:
        yield f"{path_of(dir_fd)}/{name}"
        return
    import tempfile  # slow to load, and every worker would pay for it

    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        os.symlink(path_of(dir_fd), f"{short}/to")
        yield f"{short}/to/{name}"


def sync_file(fd: int, *, data_only: bool = False) -> None:
    """Make a file's content or a folder's names durable. `os.fsync` alone does not on macOS."""
    if not flush_drive(fd):
        (getattr(os, "fdatasync", os.fsync) if data_only else os.fsync)(fd)


def has_full_fsync() -> bool:
    """Whether what `os.fsync` wrote may stay in the drive's cache until `flush_drive`."""
    return hasattr(fcntl, "F_FULLFSYNC")


def flush_drive(fd: int) -> bool:
    """Sync the file, and empty its drive's cache. False where there is no such call."""
    if not has_full_fsync():
        return False
    try:
        fcntl.fcntl(fd, getattr(fcntl, "F_FULLFSYNC"))  # noqa: B009
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
            raise
        return False
    return True


def can_sync_filesystem() -> bool:
    """Before Linux 5.8, `syncfs` succeeds even if a file could not be written."""
    return LINUX and KERNEL >= (5, 8)


def sync_filesystem(fd: int) -> bool:
    """Sync the whole file system that holds `fd`. False if files must be synced one by one."""
    if not can_sync_filesystem():
        return False
    if ctypes.CDLL(None, use_errno=True).syncfs(fd):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if KERNEL < (5, 17):  # there it drops a failure of the file system's own journal
        os.fsync(fd)
    return True


def network_filesystem(path: str) -> str | None:
    """The type of the file system that holds `path`, if it is known to be on another machine."""
    import psutil

    with suppress(OSError):
        path = os.path.realpath(path)
        mounts = {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
        above = [point for point in mounts if f"{path}/".startswith(f"{point.rstrip('/')}/")]
        point = max(above, key=len, default="")
        # The devices differ if a later mount has covered that one.
        if mounts.get(point) in _NETWORK and os.stat(point).st_dev == os.stat(path).st_dev:
            return str(mounts[point])
    return None


def available_cpus(root: str = "/") -> int:
    """The CPUs that we may run on, or the lowest quota of our cgroups, rounded up."""
    counts = [len(os.sched_getaffinity(0)) if LINUX else os.cpu_count() or 1]
    for folder in _cgroups(root, "cpu"):
        old = _numbers(f"{folder}/cpu.cfs_quota_us") + _numbers(f"{folder}/cpu.cfs_period_us")
        for quota in (_numbers(f"{folder}/cpu.max"), old):
            if len(quota) == 2:
                counts.append(-(-quota[0] // quota[1]))
    return min(counts)


def available_memory(root: str = "/") -> int:
    """The machine's memory in bytes, or the lowest limit of our cgroups."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups(root, "memory"):
        limits += _numbers(f"{folder}/memory.max") + _numbers(f"{folder}/memory.limit_in_bytes")
    return min(limits)


def _text(path: str) -> str:
    """Empty if it is not there, as when its process has just died."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _numbers(path: str) -> list[int]:
    """Empty unless all are positive: "max" and -1 mean that there is no limit."""
    with suppress(ValueError):
        numbers = [int(word) for word in _text(path).split()]
        if all(number > 0 for number in numbers):
            return numbers
    return []


def _cgroups(root: str, controller: str) -> Iterator[str]:
    """The folders of our cgroup and of those above it, of version 1 and 2."""
    ours = {}
    for line in _text(f"{root}/proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            ours["cgroup" if controllers else "cgroup2"] = path
    for line in _text(f"{root}/proc/self/mountinfo").splitlines():
        mount, _, source = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or not source or source[0] not in ours:
            continue
        if source[0] == "cgroup" and controller not in source[-1].split(","):
            continue
        # A container is often given only a branch of the tree.
        below = os.path.relpath(ours[source[0]] or "/", mount[3]).split("/")
        for depth in range(1 if ".." in below else len(below) + 1):
            yield "/".join([root + mount[4], *below[:depth]])


def children_of(pid: int) -> list[int]:
    if not _LISTS_CHILDREN:
        import psutil

        with suppress(psutil.Error):
            return [child.pid for child in psutil.Process(pid).children()]
        return []
    with suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
        return [child for id in threads for child in _numbers(f"/proc/{pid}/task/{id}/children")]
    return []


class Children:
    """`children_of` for a process with one thread, cheap enough to ask after every step."""

    def __init__(self, pid: int) -> None:
        self._fd = None
        if _LISTS_CHILDREN:
            self._fd = os.open(f"/proc/{pid}/task/{pid}/children", os.O_RDONLY)

    def read(self) -> list[int]:
        """Empty where only a scan of all processes could tell."""
        listed = b"" if self._fd is None else os.pread(self._fd, 1 << 16, 0)
        return [int(pid) for pid in listed.split()]


def run_as_batch() -> None:
    """Keep this process's share of CPU, but have it not push its waker off the CPU."""
    with suppress(OSError):
        if LINUX and os.sched_getscheduler(0) == os.SCHED_OTHER:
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
    if LINUX and limit is not None and len(sizes) > 1 and sum(sizes.values()) > limit:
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
