"""The CPUs and memory that this process may use, within the limits of its cgroups."""

import os
from collections.abc import Iterator

from localworld import system
from localworld.system.procfs import read_numbers, read_text


def available_cpus(root: str = "/") -> int:
    """The CPUs that we may run on, or the lowest quota of our cgroups, rounded up."""
    counts = [len(os.sched_getaffinity(0)) if system.LINUX else os.cpu_count() or 1]
    for folder in _cgroups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            quota = [number for name in names for number in read_numbers(f"{folder}/{name}")]
            if len(quota) == 2:
                counts.append(-(-quota[0] // quota[1]))
    return min(counts)


def available_memory(root: str = "/") -> int:
    """The machine's memory in bytes, or the lowest limit of our cgroups."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += read_numbers(f"{folder}/{name}")
    return min(limits)


def _cgroups(root: str, controller: str) -> Iterator[str]:
    """The folders of our cgroup and of those above it, of version 1 and 2."""
    ours = {}
    for line in read_text(f"{root}/proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            ours["cgroup" if controllers else "cgroup2"] = path
    for line in read_text(f"{root}/proc/self/mountinfo").splitlines():
        mount, _, source = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or not source or source[0] not in ours:
            continue
        if source[0] == "cgroup" and controller not in source[-1].split(","):
            continue
        # A container is often given only a branch of the tree.
        below = os.path.relpath(ours[source[0]] or "/", mount[3]).split("/")
        for depth in range(1 if ".." in below else len(below) + 1):
            yield "/".join([root + mount[4], *below[:depth]])
