import os

import pytest

from localworld.system import machine

V2 = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "31 1 0:27 /docker/a /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 1 0:28 /docker/a /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
)
MACHINE_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8))

    def tree(mounts, membership, limits):
        files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
        files |= {"proc/self/mountinfo": mounts, "proc/self/cgroup": membership}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return str(tmp_path)

    return tree


@pytest.mark.parametrize(
    ("outer", "inner", "cpus"),
    [
        ("200000 100000\n", "max 100000\n", 2),
        ("400000 100000", "250000 100000", 3),
        ("max 100000", "1000 100000", 1),
        ("6400000 100000", "max 100000", 8),
        ("", "", 8),
        ("200000", "1 0", 8),
        ("300000 100000", "a b c", 3),
    ],
)
def test_cpus_are_the_least_of_affinity_and_nested_quotas(tree, outer, inner, cpus):
    limits = {"a/cpu.max": outer, "a/b/cpu.max": inner, "other/cpu.max": "1 100000"}
    assert machine.available_cpus(tree(V2, "0::/a/b\n", limits)) == cpus


@pytest.mark.parametrize(("outer", "size"), [("1048576\n", 1 << 20), ("", MACHINE_BYTES)])
def test_memory_is_the_least_of_the_machine_and_nested_limits(tree, outer, size):
    limits = {"a/memory.max": outer, "a/b/memory.max": "max\n"}
    assert machine.available_memory(tree(V2, "0::/a/b\n", limits)) == size


def test_version_1_in_a_container_that_sees_one_branch(tree):
    limits = {
        "cpu,cpuacct/cpu.cfs_quota_us": "-1",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
        "cpu,cpuacct/b/cpu.cfs_quota_us": "150000",
        "cpu,cpuacct/b/cpu.cfs_period_us": "50000",
        "memory/memory.limit_in_bytes": "2097152",
        "memory/b/memory.limit_in_bytes": "9223372036854771712",
    }
    root = tree(V1, "5:cpuset:/\n4:cpu,cpuacct:/docker/a/b\n3:memory:/docker/a/b\n", limits)
    assert (machine.available_cpus(root), machine.available_memory(root)) == (3, 2 << 20)


def test_without_cgroups_the_machine_counts(tree):
    root = tree("nonsense\n", "", {})
    assert (machine.available_cpus(root), machine.available_memory(root)) == (8, MACHINE_BYTES)
