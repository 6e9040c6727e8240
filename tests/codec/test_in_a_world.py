"""What the codec decides, as it shows in runs of a real World."""

import pytest

import localworld as lw
from tests.harness import PATIENCE

APP = """
import asyncio
from dataclasses import dataclass

import localworld as lw


@dataclass
class Job:
    name: str


@lw.step
def scale(job: Job):
    return job.factor * 10


@lw.step(retries=0)
def fail(message: str):
    raise KeyError(message)


@lw.workflow
async def scaled():
    job = Job("a")
    job.factor = 2
    result = await scale(job)
    if job.factor == 2:
        await fail("not yet")
    return result


@lw.workflow
async def nest(depth: int, how: str):
    if not depth:
        await fail("the root " + "x" * 5000)
    elif how == "group":
        async with asyncio.TaskGroup() as group:
            group.create_task(nest(depth - 1, how))
    else:
        try:
            await nest(depth - 1, how)
        except lw.RunFailed as error:
            if how == "wrap":
                raise ValueError("wrapped") from error
            raise


@lw.workflow
async def total(rows: list[dict[str, int]]):
    return repr(sum(row["n"] for row in rows))


runners = lw.Runners(scaled, nest, total)
"""


def test_a_retry_reuses_no_step_whose_argument_has_other_attributes(project):
    assert project.cli("call", "app:runners", "scaled", "--id", "s").returncode == 1
    project.write(APP.replace("job.factor = 2", "job.factor = 3"))
    assert project.json("call", "app:runners", "scaled", "--id", "s") == 30


@pytest.mark.parametrize("how", ["pass", "wrap", "group"])
def test_a_failure_does_not_grow_on_its_way_up(project, how):
    project.serve()
    client = project.connect()
    with pytest.raises(lw.RunFailed) as raised:
        client.start("nest", 60, how).result(PATIENCE)
    sizes = {run.info().input["depth"]: len(repr(run.events()[-1].data)) for run in client.runs()}
    assert sizes[60] < 1.05 * sizes[20]
    assert sizes[60] < 70_000  # the message of 5 kB is there several times
    assert raised.value.caused_by(KeyError) and raised.value.caused_by(lw.StepFailed)
    if how == "pass":
        assert "the root" in raised.value.message[:300]
        assert "raise KeyError(message)" in raised.value.traceback


def test_whole_numbers_as_pandas_writes_them_fit_an_int(project):
    project.write('[{"n": 3.0}, {"n": 1e2}]', "rows.json")
    assert project.json("call", "app:runners", "total", "@rows.json") == "103"
    for number in ("3.5", "1e20", "NaN"):
        assert project.cli("call", "app:runners", "total", f'[{{"n": {number}}}]').returncode == 2
