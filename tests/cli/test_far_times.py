import pytest

from tests.harness import eventually

APP = """
import asyncio
from datetime import UTC, datetime, timedelta, timezone
import localworld as lw

@lw.workflow
async def sleeps():
    east, west = timezone(timedelta(hours=14)), timezone(timedelta(hours=-12))
    ends = [(datetime.min, east), (datetime.max, UTC), (datetime.max, west)]
    await asyncio.gather(*(lw.sleep(end.replace(tzinfo=zone)) for end, zone in ends))

runners = lw.Runners(sleeps)
"""


@pytest.mark.parametrize("where", [(), ("--store", "sqlite:///w.db")])
def test_sleeps_until_the_ends_of_time_are_shown(project, where):
    server = project.launch("--workers", 0, *where)
    eventually(lambda: "serving" in server.log)
    project.cli("start", "sleeps", "--id", "s", *where)
    eventually(lambda: "wait_completed" in project.cli("events", "s", *where).stdout)
    for zone in ("UTC0", "EAST-14", "WEST12"):
        shown = project.execute(*project.command, "show", "s", *where, env={"TZ": zone})
        assert "9999-12-31" in shown.stdout, shown.stderr
    waits = project.json("show", "s", "--json", *where)["waits"]
    assert [wait["until"][:10] for wait in waits] == ["0001-01-01", "9999-12-31", "9999-12-31"]
