"""Arrays, references and files in the steps and workflows of a real World."""

import os

import numpy as np
import pytest

import localworld as lw

APP = """
import asyncio

import numpy as np

import localworld as lw


@lw.step
def ones(length):
    return np.ones(length)


@lw.step(retries=0)
def total(array):
    result, array[0] = float(array.sum()), -1
    return result


@lw.workflow
async def shared():
    array = await ones(100_000)
    before = await asyncio.gather(*(total(array) for _ in range(5)))
    array[-1] = 2
    return [*before, await total(array)]


@lw.step(retries=0)
def overwrite(array):
    array[:] = 0


@lw.workflow
async def limited():
    array = await ones(15_000_000)
    read = await total.options(memory="80MB")(array)
    try:
        await overwrite.options(memory="80MB")(array)
    except lw.StepOutOfMemory:
        return read


@lw.step
def rewrite(file, ref):
    file.path.write_text(file.path.read_text() * len(ref.get()))
    return lw.put(lw.File(file.path)), file.path


@lw.workflow
async def handles(file: lw.File, ref: lw.Ref[list]):
    refused = []
    for call in (ref.get, lambda: file.path, lambda: lw.put(1), lambda: lw.File("app.py")):
        try:
            call()
        except lw.UsageError as error:
            refused.append(str(error).split()[0])
    return refused, file, *await rewrite(file, ref)


runners = lw.Runners(shared, limited, handles)
"""


def test_data_in_a_world(project):
    project.write(APP)
    project.serve()
    client = project.connect()

    assert client.start("shared").result() == [100_000] * 5 + [100_001]
    assert project.json("status", "--json")["blobs"] == {"count": 2, "bytes": 1_600_000}

    assert client.start("limited").result() == 15_000_000  # only written pages count as memory

    (project.path / "in.txt").write_text("ab")
    run = client.start("handles", lw.File(project.path / "in.txt"), lw.put(np.zeros(3)))
    refused, file, ref, copy = run.result()
    assert refused == ["Ref.get()", "File.path", "put()", "File()"]
    assert (file.path.read_text(), ref.get().path.read_text()) == ("ab", "ababab")
    assert not os.path.exists(copy)
    with pytest.raises(lw.InvalidInput, match="File"):
        client.start("handles", "/etc/hostname", ref)  # text never names a file of the server's
