"""The Linux calls that tie a process's life to another's, each with a portable path beside it.

The reaper loads this file on its own, so it imports nothing but the standard library.
"""

import ctypes
import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

_LINUX = sys.platform == "linux"
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

CLEANUP_SECONDS = 5.0  # for a cleaner (see `is_cleaner`), which may still be importing
_CLEANERS = (b"resource_tracker import main", b"torch_shm_manager\0")
_POLL_SECONDS = 0.005


def _prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), 0, 0, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies. Elsewhere, init does."""
    if _LINUX:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    """Be killed when the thread that forked this process ends. Holds across `exec`."""
    if _LINUX:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def kill_group_on_hangup(reader: int) -> None:
    """Have the kernel SIGKILL this process's group when the pipe loses its last writer.

    The kernel holds the group itself and not its number, so a reused number is never hit.
    """
    if _LINUX:
        fcntl.fcntl(reader, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
        os.set_inheritable(reader, True)


def watch_process(pid: int) -> int | None:
    """A descriptor that is readable once the process has died. None if one has to poll."""
    if hasattr(os, "pidfd_open"):
        with suppress(OSError):  # an old kernel, or a container that forbids the call
            return os.pidfd_open(pid)
    return None


def _children() -> Iterator[int]:
    own = os.getpid()
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == own:
                yield int(name)


def is_cleaner(pid: int) -> bool:
    """Whether `pid` is a helper of multiprocessing, joblib or PyTorch that frees shared memory.

    Such a process does its work and exits once all its clients are dead, so it is killed last.
    """
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        command = file.read()
        return any(mark in command for mark in _CLEANERS)
    return False


def kill_orphans(group: int) -> None:
    """Kill and reap what a dead child left. Without `adopt_orphans`, only its group is found."""
    if not _LINUX:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
        return
    # A generation at a time: only the pid of our own unreaped child cannot have been reused.
    deadline = time.monotonic() + CLEANUP_SECONDS
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # raises once there are none
            children = list(_children())
            doomed = [pid for pid in children if time.monotonic() > deadline or not is_cleaner(pid)]
            for pid in children:
                with suppress(PermissionError):  # a cleaner may have been frozen with its group
                    os.kill(pid, signal.SIGKILL if pid in doomed else signal.SIGCONT)
            for pid in doomed:
                os.waitpid(pid, 0)
            if not doomed:
                time.sleep(_POLL_SECONDS)
