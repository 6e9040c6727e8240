"""Old kernels, macOS and network file systems, each imitated at the system call."""

import errno
import fcntl
import os
from types import SimpleNamespace

import psutil
import pytest

import localworld as lw
from localworld import system
from localworld.maintenance.backups import back_up
from localworld.maintenance.verify.verification import verify
from tests.backends.story import Author, state_after, state_of, story

F_FULLFSYNC = 51


def name_of(fd):
    return os.readlink(f"/proc/self/fd/{fd}")


def test_on_an_old_kernel_a_failed_write_keeps_the_journal(open_files, tmp_path, monkeypatch):
    monkeypatch.setattr(system, "KERNEL", (5, 4))
    backend, by, fsync = open_files(), Author(), os.fsync
    backend.commit([[by.create(f"run{number}", number)] for number in range(1, 100)])

    def failing(fd):
        if "/events/" in name_of(fd):
            raise OSError(errno.EIO, "Input/output error")
        fsync(fd)

    with monkeypatch.context() as patch, pytest.raises(lw.Unavailable, match="Input/output"):
        patch.setattr(os, "fsync", failing)
        backend.close()
    assert os.listdir(tmp_path / "journal")
    monkeypatch.setattr(os, "sync", lambda: None)  # it would wait for the whole machine's writes
    assert open_files().run("run99") == by.runs["run99"]


@pytest.mark.parametrize("commit", ["journal", "files"])
def test_on_macos_nothing_counts_until_the_drive_is_flushed(open_files, monkeypatch, commit):
    calls, control = [], fcntl.fcntl
    monkeypatch.setattr(system, "KERNEL", ())
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(
        fcntl,
        "fcntl",
        lambda fd, op, *rest: (
            calls.append("flush") if op == F_FULLFSYNC else control(fd, op, *rest)
        ),
    )
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, lambda fd: calls.append("cached"))
    backend = open_files(commit)
    calls.clear()
    backend.commit(story())
    assert set(calls) == {"flush"}
    backend.close()
    assert calls[-1] == "flush"
    assert state_of(open_files(commit)) == state_after(story())


@pytest.mark.parametrize("kind", ["nfs4", "cifs"])
def test_a_network_file_system_is_not_served_but_takes_a_backup(tmp_path, monkeypatch, kind):
    (share := tmp_path / "share").mkdir()
    mounts = [*psutil.disk_partitions(True), SimpleNamespace(mountpoint=str(share), fstype=kind)]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    (tmp_path / "link").symlink_to(share)
    for where in ({"dir": tmp_path / "link/world"}, {"store": f"sqlite:///{share}/world.db"}):
        with (
            pytest.raises(lw.InvalidInput, match=rf"network file system \({kind}\)"),
            lw.World.open(lw.Config(**where)),
        ):
            pass
    with lw.World.open(local := lw.Config(dir=tmp_path / "shared")):
        pass
    assert verify(lw.Config(dir=back_up(local, str(share / "backup")).path)).ok
