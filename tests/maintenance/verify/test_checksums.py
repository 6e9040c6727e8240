"""A changed value that is still well formed is refused by every read, and named by `verify`."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest

import localworld as lw
from localworld.maintenance.verify.verification import verify
from localworld.store_url import parse_store
from tests.harness import PATIENCE, eventually
from tests.maintenance.stores import KINDS, everything

COLUMNS = {"runs": "context", "events": "body", "records": "body", "payloads": "body"}


@lw.step
def measure(padding: int) -> list:
    lw.emit("chunk-1000")
    return ["result-1000", "x" * padding]


@lw.workflow
async def report(padding: int) -> str:
    found = (await measure(padding))[0]
    await lw.sleep(3600)
    return found


runners = lw.Runners(report)


def change(config, old, new):
    """Wherever it is stored."""
    if not config.store:
        for file in config.dir.rglob("*.json"):
            file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
        return
    path = parse_store(config.store).path
    with closing(sqlite3.connect(path) if path else psycopg.connect(config.store)) as db:
        for table, column in COLUMNS.items():
            changed = f"replace({column}, '{old}', '{new}')"
            if not path and column == "body":
                changed = f"replace(convert_from(body, 'UTF8'), '{old}', '{new}')"
                changed = f"convert_to({changed}, 'UTF8')"
            db.execute(f"UPDATE localworld_{table} SET {column} = {changed}")
        db.commit()


@pytest.mark.parametrize("padding", [0, 300_000], ids=["small", "large"])
@pytest.mark.parametrize("kind", [*KINDS, "files"])
def test_a_changed_digit_is_named_and_never_reaches_the_workflow(place, kind, padding, caplog):
    config = replace(place("directory"), commit="files") if kind == "files" else place(kind)
    with lw.World.open(config, runners) as world:
        run = lw.Client(world).start(report, padding, id="r", attributes={"a": "attribute-1000"})
        eventually(lambda: "wait_created" in [event.type for event in run.events()])
    for what in ("result", "chunk", "attribute"):
        change(config, f"{what}-1000", f"{what}-1001")
        assert {each.problem for each in verify(config).damage} == {"does not match its checksum"}
        with pytest.raises(lw.CorruptRecord, match="does not match its checksum"):
            everything(config)
        change(config, f"{what}-1001", f"{what}-1000")
    assert verify(config).damage == []

    change(config, "result-1000", "result-1001")
    with lw.World.open(config, runners) as world:
        (run := lw.Client(world).get("r")).wake()
        eventually(lambda: "checksum" in f"{caplog.text} {run.info().stall_reason}")
        assert run.status() != "completed"
    change(config, "result-1001", "result-1000")
    with lw.World.open(config, runners) as world:
        assert lw.Client(world).get("r").result(PATIENCE) == "result-1000"
