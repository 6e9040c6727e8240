"""The real commands in processes of their own, and what those processes use."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import localworld as lw
from bench.contenders import WORKERS
from bench.measure import Settings

APP = "bench.growth.app:runners"
MB = 1_000_000

_ROOT = Path(__file__).resolve().parents[2]
_COMMAND = (sys.executable, "-m", "localworld")
_SAMPLE_SECONDS = 0.25


@contextmanager
def new_directory(settings: Settings) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=settings.folder) as folder:
        yield Path(folder).resolve()


def environment() -> dict[str, str]:
    """Default settings, and bytecode that is cached as it is in an installed package."""
    unwanted = ("LOCALWORLD_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}


def command(directory: Path, *words: str) -> str:
    """What `localworld WORDS` prints."""
    argv = (*_COMMAND, *words, "--dir", directory)
    done = subprocess.run(argv, cwd=_ROOT, env=environment(), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"localworld {words[0]} failed: {done.stderr}")
    return done.stdout


class Server:
    """A `localworld run` that has said that it serves."""

    def __init__(self, process: subprocess.Popen, client: lw.Client, start_seconds: float) -> None:
        self.client = client
        self.start_seconds = start_seconds
        self._process = process

    def memory_mb(self) -> float:
        """The PSS of all its processes, so that a page which they share counts once."""
        total = 0
        for process in self._family():
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total / MB

    def coordinator_peak_mb(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / MB

    @contextmanager
    def watching_memory(self) -> Iterator[list[float]]:
        samples = [self.memory_mb()]
        over = threading.Event()

        def watch() -> None:
            while not over.wait(_SAMPLE_SECONDS):
                samples.append(self.memory_mb())

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield samples
        finally:
            over.set()
            watcher.join()

    def cpu_percent(self, seconds: float) -> float:
        """Of one core, for all its processes, over the next `seconds`."""
        before = self._cpu_seconds()
        time.sleep(seconds)
        return 100 * (self._cpu_seconds() - before) / seconds

    def stop(self) -> None:
        """Returns once the journal's write-out is written."""
        self._process.terminate()
        if self._process.wait():
            raise SystemExit(f"localworld run exited with {self._process.returncode}")

    def kill(self) -> None:
        """The coordinator alone. Its workers end with it."""
        self._process.kill()
        self._process.wait()

    def _cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    def _family(self) -> list[psutil.Process]:
        coordinator = psutil.Process(self._process.pid)
        return [coordinator, *coordinator.children(recursive=True)]


@contextmanager
def serving(directory: Path, app: str = APP) -> Iterator[Server]:
    flags = ("--dir", directory, "--workers", str(WORKERS), "--listen", "127.0.0.1:0")
    with tempfile.NamedTemporaryFile() as log, lw.connect(directory) as client:
        began = time.perf_counter()
        process = subprocess.Popen(
            (*_COMMAND, "run", app, *flags),
            cwd=_ROOT,
            env=environment(),
            stdin=subprocess.DEVNULL,
            stderr=log,
        )
        try:
            while f"serving {app}" not in (said := Path(log.name).read_text()):
                if process.poll() is not None:
                    raise SystemExit(f"localworld run did not start: {said}")
                time.sleep(0.005)
            server = Server(process, client, time.perf_counter() - began)
            yield server
            if process.returncode is None:
                server.stop()
        finally:
            process.kill()
            process.wait()
