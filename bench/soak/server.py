"""The coordinator under test, and the processes below it. Nothing else is ever signalled."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import psutil

import localworld as lw
from bench.soak import app
from localworld.client.transports.blocking import DirectorySocket

T = TypeVar("T")

PATIENCE_SECONDS = 60
_ROOT = Path(__file__).resolve().parents[2]


class Broken(Exception):
    """A guarantee did not hold."""


def until(condition: Callable[[], T], what: str) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Broken(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.02)
    return value


def living(processes: list[psutil.Process]) -> list[psutil.Process]:
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


class Server:
    def __init__(self, folder: Path, commit: str, workers: int) -> None:
        self.folder = folder
        self.dir = folder / "world"
        self.temp = folder / "temp"
        self._flags = ["--dir", str(self.dir), "--commit", commit, "--workers", str(workers)]
        self.temp.mkdir()
        (folder / app.LOCKS).mkdir()
        (folder / app.DIARY).touch()

    def start(self) -> None:
        command = [sys.executable, "-m", "localworld", "run", "bench.soak.app:runners"]
        env = {k: v for k, v in os.environ.items() if not k.startswith("LOCALWORLD_")}
        with (self.folder / "coordinator.log").open("ab") as log:
            self.process = psutil.Popen(
                [*command, *self._flags, "--listen", "none"],
                cwd=self.folder,
                env=env | {"PYTHONPATH": str(_ROOT), "TMPDIR": str(self.temp)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        until(self.status, "the coordinator to serve")

    def status(self) -> dict | None:
        if (code := self.process.poll()) is not None:
            raise Broken(f"the coordinator exited by itself, with {code}")
        with closing(DirectorySocket(self.dir)) as socket, suppress(lw.Unavailable):
            return socket.call("world.status", {})
        return None

    def workers(self, wanted: Callable[[dict], object]) -> list[psutil.Process]:
        """A pid in `status` only chooses among the coordinator's own descendants."""
        below = self.process.children(recursive=True)
        status = self.status() or {"workers": []}
        pids = {worker["pid"] for worker in status["workers"] if wanted(worker)}
        return [process for process in living(below) if process.pid in pids]

    def crash(self) -> None:
        """Starts again at once, while the old workers may still be dying."""
        self.process.kill()
        self.process.wait()
        self.start()

    def stop(self) -> None:
        self.process.terminate()
        if code := self.process.wait(PATIENCE_SECONDS):
            raise Broken(f"the coordinator exited with {code} on SIGTERM")
