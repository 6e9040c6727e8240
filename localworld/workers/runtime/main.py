"""Sets up a worker process: its signals, descriptors, output and path."""

import ctypes
import faulthandler
import io
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from localworld.system import process_tree
from localworld.workers.launch.reaper import DUMP_SIGNAL, SHUTDOWN_SIGNALS
from localworld.workers.protocol import Role
from localworld.workers.runtime import app, roles, source_snapshot
from localworld.workers.runtime.link import Link, Stopped
from localworld.workers.runtime.logs import OwnedPrints, forward_records
from localworld.workers.step.attempt_scope import ProcessHost
from localworld.workers.step.isolation import file_changes

_fflush = ctypes.CDLL(None).fflush


def main(setup: dict[str, Any]) -> None:
    role, stop_flag = Role(sys.argv[1]), int(sys.argv[2])
    pipe = socket.socket(fileno=setup["pipe"])
    link = Link(pipe)
    for fd in (setup["pipe"], setup["stack"], setup["snapshot"], stop_flag):
        os.set_inheritable(fd, False)
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    if not role.runs_workflows:
        file_changes.prepare_process(wrap_calls=role is Role.STEP)
    faulthandler.enable(setup["stack"])
    faulthandler.register(DUMP_SIGNAL, setup["stack"])
    _disown_in_forks(link, pipe, (setup["stack"], stop_flag))
    worker = os.getpid()
    try:
        with roles.lifetime(link):
            link.send({"pid": worker})
            _work(role, link, stop_flag, setup)
    finally:
        if link.cut and os.getpid() == worker:
            # Stopped. An orderly exit would wait for the threads and pools of the step.
            _flush()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)


def _work(role: Role, link: Link, stop_flag: int, setup: dict[str, Any]) -> None:
    duty: roles.Duty | None = None

    def note_awaiting() -> None:
        if duty and (stack := duty.awaiting()):
            os.write(setup["stack"], f"\n\n{stack}".encode())

    _handle_signals(link, stop_flag, note_awaiting)
    with suppress(ValueError, OSError):
        # The coordinator has raised its own, and programs that use select() rely on a low one. But
        # the sockets of I/O steps would pass the usual 1,024.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        soft = hard if role is Role.IO else setup["descriptors"]
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    if role is Role.STEP:
        process_tree.run_as_batch()  # the coordinator has other workers to feed
    logging.getLogger().setLevel(logging.INFO)
    new_duty = roles.duty_of(role)
    sys.path[:], sys.argv[:] = setup["path"], setup["argv"]
    snapshot = source_snapshot.install(setup["snapshot"])
    with app.worker_import():
        runners = app.load(setup["source"])
    if role is Role.WORKFLOW:
        snapshot.add_neighbours()
    host = ProcessHost(setup["pools"])
    duty = new_duty(link, runners, host)
    forward_records(link, duty.owner, may_wait=role is Role.STEP)
    prints: list[OwnedPrints] = []
    if role is not Role.STEP:
        for name in ("stdout", "stderr"):
            prints.append(OwnedPrints(getattr(sys, name), name, link, duty.owner))
            setattr(sys, name, prints[-1])

    def flush() -> None:
        for stream in prints:
            stream.finish_line()
        _flush()

    roles.work(role, link, duty, host, flush)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # a step may have closed or replaced it
            stream.flush()
    _fflush(None)


def _handle_signals(link: Link, stop_flag: int, on_stop: Callable[[], None]) -> None:
    """Only the reaper's SIGTERM stops a step: one sent to every process means "drain"."""

    def on_signal(*_: object) -> None:
        with suppress(BlockingIOError):
            if os.read(stop_flag, 1):
                link.cut = True
                on_stop()
                raise Stopped

    os.set_blocking(stop_flag, False)
    for number in SHUTDOWN_SIGNALS:
        signal.signal(number, on_signal)  # not SIG_IGN, which subprocesses would inherit
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _disown_in_forks(link: Link, pipe: socket.socket, others: tuple[int, ...]) -> None:
    """Make a step's forked child an ordinary process, which `Pool.terminate` can end."""
    masks: list[set[int | signal.Signals]] = []

    # Blocked across the fork: our handler would swallow a SIGTERM sent to a newborn child.
    def block() -> None:
        masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, SHUTDOWN_SIGNALS))

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop())

    def in_child() -> None:
        if pipe.fileno() >= 0:  # not in the fork of a fork
            link.cut = True
            faulthandler.disable()
            faulthandler.unregister(DUMP_SIGNAL)
            pipe.close()
            for fd in others:
                os.close(fd)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=in_child)
