"""No output, and no reader of the log, holds up a timeout or another run."""

import logging
import threading

import pytest

from tests.coordinator.steps.driving import opened
from tests.harness import PATIENCE, eventually

APP = """
    import logging, subprocess
    import localworld as lw

    @lw.step(retries=0)
    async def execute(code):
        exec(code)

    @lw.workflow
    async def in_step(code: str, cpus: int = 1, timeout: float | None = None):
        try:
            await execute.options(cpus=cpus, timeout=timeout)(code)
        except lw.StepTimedOut:
            return "timed out"

    @lw.workflow
    async def in_workflow(code: str):
        exec(code)

    runners = lw.Runners(in_step, in_workflow)
"""
ENDLESS = [
    "subprocess.run(['yes'])",
    "subprocess.run(['cat', '/dev/zero'])",
    "while True: print('y'); lw.progress(1, 2)",
    "while True: logging.warning('y')",
]


class Reader(logging.Handler):
    def __init__(self):
        super().__init__()
        self.reading = threading.Event()
        self.texts = []

    def emit(self, record):
        self.reading.wait()
        self.texts.append(getattr(record, "text", "")[:100])


@pytest.fixture
def reader(monkeypatch):
    """The log's only handler. It is blocked until `reading` is set."""
    reader, logger = Reader(), logging.getLogger("localworld")
    monkeypatch.setattr(logger, "handlers", [reader])
    monkeypatch.setattr(logger, "propagate", False)
    logger.setLevel(logging.INFO)
    yield reader
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def client(project, reader):
    with opened(project.path, f"{project.path}/app.py:runners", workers=2) as pool:
        yield pool.client
        reader.reading.set()


def test_a_timeout_ends_a_flood_to_stderr(project):
    project.serve()
    client = project.connect()
    assert client.start("in_step", ENDLESS[0], 1, 1).result(10) == "timed out"


@pytest.mark.slow
def test_a_blocked_log_stops_only_the_step_that_floods_it(client, reader):
    for code in ENDLESS:
        flood = client.start("in_step", code, 1, 0.5)
        assert client.start("in_step", "print('hello')").result(PATIENCE) is None
        assert flood.result(PATIENCE) == "timed out"
    reader.reading.set()
    eventually(lambda: reader.texts.count("hello") == len(ENDLESS))
    assert not any("left out" in text for text in reader.texts)


@pytest.mark.parametrize("say", ["print", "logging.warning"])
def test_a_step_waits_for_the_log_and_loses_nothing(client, reader, say):
    run = client.start("in_step", f"for n in range(40_000): {say}(f'line {{n}}')")
    with pytest.raises(TimeoutError):
        run.result(1)
    reader.reading.set()
    run.result(PATIENCE)
    eventually(lambda: "line 39999" in reader.texts)
    said = [text for text in reader.texts if text.startswith("line")]
    assert said == [f"line {n}" for n in range(40_000)]


@pytest.mark.parametrize("where", [("in_workflow",), ("in_step", 0)])
def test_a_shared_worker_never_waits_and_its_dropped_lines_are_counted(
    client, reader, where, monkeypatch
):
    monkeypatch.setattr("localworld.coordinator.log_writer._MOST_WEIGHT", 1 << 21)
    workflow, *cpus = where
    client.start(workflow, "print('y\\n' * 2_000_000, end='')", *cpus).result(PATIENCE)
    reader.reading.set()
    note = eventually(lambda: "left out" in "".join(reader.texts[-1:]) and reader.texts[-1])
    assert reader.texts.count("y") + int(note.split()[0].replace(",", "")) == 2_000_000
