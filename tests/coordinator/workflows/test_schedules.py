"""Schedules under a clock that the test moves, and then in real processes."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import localworld as lw
from localworld import testing
from localworld.backends.files.records.writer import RecordWriter
from localworld.maintenance.verify.verification import verify
from localworld.system.clock import Clock
from localworld.world import open_for_call
from tests.harness import PATIENCE, eventually

HOUR, DAY = 3600, 86400
START = datetime(2027, 1, 1, 0, 30, tzinfo=UTC)


def app(expression="0 * * * *", body=None, **options):
    @lw.workflow(schedule=lw.Cron(expression, **options) if expression else None)
    async def job(*args):
        return await body(*args) if body else args

    return lw.Runners(job)


def started(world):
    """The day and time of each tick that has a run, oldest first."""
    ids = [run.id for run in lw.Client(world).runs() if run.id.startswith("job@")]
    return [name[len("job@2027-01-") : -len(":00Z")] for name in reversed(ids)]


def listed(world):
    return world.request("schedules.list", {}).result()["items"]


def skipping(runners):
    return testing.World(runners, schedules=True, start=START)


class Site(Clock):
    """A World's storage, which is served now and then, and the clock on the wall."""

    def __init__(self, config):
        self.config = config
        self.time = START.timestamp()

    def now(self):
        return self.time

    @contextmanager
    def serving(self, runners, opener=lw.World.open):
        self.world = opener(self.config, runners)
        self.world._clock = self
        with self.world:
            self.jump(0)
            yield self.world

    def jump(self, seconds):
        self.time += seconds
        schedules = self.world._service._coordinator.parts.schedules

        def settled():
            listed(self.world)  # wakes the coordinator
            due = schedules.next_due()
            return not schedules._busy and (due is None or due > self.time)

        eventually(settled)
        eventually(settled)
        for run in lw.Client(self.world).runs():
            run.result(PATIENCE)
        return started(self.world)

    def visit(self, runners, after=0):
        self.time += after
        with self.serving(runners) as world:
            return started(world)


@pytest.fixture
def site(request, tmp_path):
    kind = getattr(request, "param", "journal")
    where = {"store": f"sqlite:///{tmp_path}/w.db"} if kind == "sqlite" else {"commit": kind}
    return Site(lw.Config(dir=tmp_path / "w", workers=0, **where))


def test_each_tick_starts_a_run_with_the_args_at_its_time():
    async def body(*args):
        return lw.now(), args

    args = (b"\xff\0", Decimal("1.5"), "\0é\ud800")
    with skipping(app("0 2 * * *", body, tz="Europe/Berlin", args=args)) as world:
        world.advance(timedelta(days=2))
        assert started(world) == ["01T01:00", "02T01:00"]
        tick = datetime(2027, 1, 2, 1, tzinfo=UTC)
        assert world.client.get("job@2027-01-02T01:00:00Z").result() == (tick, args)
        assert listed(world) == [
            {
                "workflow": "job",
                "cron": "0 2 * * *",
                "tz": "Europe/Berlin",
                "next_at": tick.timestamp() + DAY,
                "last_at": tick.timestamp(),
                "last_run_id": "job@2027-01-02T01:00:00Z",
            }
        ]


def test_a_test_world_fires_none_unless_asked():
    with testing.World(app()) as world:
        world.advance(DAY)
        assert started(world) == []


async def sleeps():
    await lw.sleep(1.5 * HOUR)


async def continues(left=2):
    await lw.sleep(0.5 * HOUR)
    if left:
        lw.continue_as_new(left - 1)


@pytest.mark.parametrize(
    ("body", "overlap", "hours"),
    [(sleeps, False, "13"), (continues, False, "13"), (sleeps, True, "1234")],
)
def test_overlap(body, overlap, hours):
    with skipping(app(body=body, overlap=overlap)) as world:
        world.advance(4 * HOUR)
        assert started(world) == [f"01T0{hour}:00" for hour in hours]


def test_a_timeout_frees_the_schedule_and_a_concurrency_queues_its_runs():
    @lw.workflow(schedule=lw.Cron("0 * * * *"), timeout=1.5 * HOUR)
    async def job():
        await lw.sleep(DAY)

    @lw.workflow(schedule=lw.Cron("0 * * * *", overlap=True), concurrency=1)
    async def queued():
        await lw.sleep(DAY)

    with skipping(lw.Runners(job, queued)) as world:
        world.advance(3 * HOUR)
        assert started(world) == ["01T01:00", "01T03:00"]
        statuses = [run.info().status for run in world.client.runs(workflow="queued")]
        assert statuses == ["pending", "pending", "running"]


def test_a_retry_of_any_earlier_tick_holds_ticks_back_and_a_run_by_hand_does_not():
    async def body():
        await (await lw.hook()).receive()

    with skipping(app(body=body)) as world:
        world.client.start("job")
        for _ in range(2):
            world.advance(HOUR)
            world.client.get(listed(world)[0]["last_run_id"]).cancel(force=True)
        retry = world.client.get("job@2027-01-01T01:00:00Z").retry()
        world.advance(HOUR)
        retry.cancel(force=True)
        world.advance(HOUR)
        assert started(world) == ["01T01:00", "01T02:00", "01T04:00"]


@pytest.mark.parametrize("site", ["journal", "files", "sqlite"], indirect=True)
def test_the_latest_missed_tick_fires_once_and_none_at_a_first_deployment(site):
    assert site.visit(app()) == []
    assert site.visit(app(), after=2 * DAY) == ["03T00:00"]
    assert site.visit(app(), after=60) == ["03T00:00"]


def test_without_catch_up_missed_ticks_are_dropped(site):
    runners = app(catch_up=False)
    site.visit(runners)
    site.time += HOUR / 2 + 1
    with site.serving(runners):
        assert site.jump(HOUR + 120) == []
        assert site.jump(HOUR - 120) == ["01T03:00"]


@pytest.mark.parametrize("between", [app(None), app("0 * * * *", tz="Asia/Tokyo")])
def test_a_schedule_that_is_changed_or_comes_back_has_missed_nothing(site, between):
    site.visit(app())
    assert site.visit(between, after=DAY) == []
    assert site.visit(app(), after=DAY) == []
    assert site.visit(app(args=(1,)), after=HOUR) == ["03T01:00"]


def test_a_call_and_a_world_without_runners_neither_fire_nor_forget(site):
    site.visit(app())
    site.time += HOUR
    for runners, opener in ((app(), open_for_call), (None, lw.World.open)):
        with site.serving(runners, opener) as world:
            assert started(world) == []
    assert site.visit(app()) == ["01T01:00"]


def test_clock_jumps(site):
    with site.serving(app()):
        assert site.jump(5 * HOUR) == ["01T05:00"]
        assert site.jump(-3 * HOUR) == site.jump(HOUR) == site.jump(2 * HOUR) == ["01T05:00"]
        assert site.jump(HOUR) == ["01T05:00", "01T06:00"]
        assert site.jump(20 * DAY)[2:] == site.jump(-20 * DAY)[2:] == ["21T06:00"]
        assert site.jump(HOUR)[2:] == ["21T06:00", "01T07:00"]


def test_a_tick_whose_run_is_gone_does_not_fire_again(site):
    site.visit(app())
    assert site.visit(app(), after=HOUR) == ["01T01:00"]
    [record] = (site.config.dir / "runs").glob("*.json")
    record.unlink()
    assert site.visit(app()) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [("{", "["), ('"through"', '"thorough"'), ('"cron"', '"crow"'), ('"UTC"', "7")],
)
def test_a_damaged_note_stops_its_schedule_alone_until_it_is_deleted(site, caplog, old, new):
    site.visit(app())
    [note] = (site.config.dir / "notes").glob("*.json")
    note.write_text(note.read_text().replace(old, new))
    assert site.visit(app(None)) == []
    site.time += HOUR
    world = lw.World.open(site.config, app())
    world._clock = site
    with world:
        eventually(lambda: "the schedule of job cannot fire" in caplog.text)
        assert lw.Client(world).start("job", 1).result(PATIENCE) == (1,)
    assert [damage.where for damage in verify(site.config).damage] == [str(note)]
    note.unlink()
    assert site.visit(app()) == []
    assert site.visit(app(), after=HOUR) == ["01T02:00"]


def test_a_tick_outlasts_a_failed_commit(site, monkeypatch):
    def fail_once(_):
        monkeypatch.undo()
        raise lw.Unavailable("the disk is full")

    with site.serving(app()):
        monkeypatch.setattr(site.world._backend, "commit", fail_once)
        assert site.jump(HOUR) == ["01T01:00"]


@pytest.mark.parametrize("site", ["files"], indirect=True)
@pytest.mark.parametrize("folder", ["runs", "notes"])
def test_a_tick_has_one_run_whichever_file_is_the_first_not_written(site, folder, monkeypatch):
    put, failed = RecordWriter._put, []

    def fail_from_then_on(self, into, *rest):
        if failed or into == folder:
            failed.append(into)
            raise OSError(5, "Input/output error")
        put(self, into, *rest)

    with site.serving(app()) as world:
        monkeypatch.setattr(RecordWriter, "_put", fail_from_then_on)
        site.time += HOUR
        eventually(lambda: world.request("world.status", {}).result() and failed)
    monkeypatch.undo()
    with site.serving(app()) as world:
        assert started(world) == ["01T01:00"]
        assert listed(world)[0]["last_run_id"] == "job@2027-01-01T01:00:00Z"


SOURCE = """
import localworld as lw

@lw.workflow(schedule={})
async def job(word: str = ""):
    return word

runners = lw.Runners(job)
"""


def every_second(word):
    return SOURCE.format(f"lw.Cron('* * * * * *', args=({word!r},), overlap=True)")


def test_a_kill_a_restart_and_reloads(project):
    def newest():
        return next((run.result(PATIENCE) for run in client.runs()), None)

    project.write(every_second("first"))
    server, client = project.serve("--workers", "1"), project.connect()
    eventually(lambda: newest() == "first")
    server.kill()
    project.write(every_second("second"))
    server = project.serve("--workers", "1")
    eventually(lambda: newest() == "second")
    ids = [run.id for run in client.runs()]
    assert ids == sorted(set(ids), reverse=True)

    project.write(SOURCE.format("lw.Cron('0 0 29 2 *', args=(1, 2))"))
    refused = project.cli("reload")
    assert refused.returncode == 1 and "schedule of workflow job" in refused.stderr
    project.write(SOURCE.format("lw.Cron('0 0 29 2 *')"))
    assert project.cli("reload").returncode == 0
    [shown] = json.loads(project.cli("status", "--json").stdout)["schedules"]
    assert shown["next_at"].endswith("-02-29T00:00:00+00:00")
    assert shown["last_run_id"] == next(iter(client.runs())).id
    assert "Traceback" not in server.log


def test_two_hosts_share_the_ticks_and_either_goes_on_alone(postgres_url, caplog):
    def host(word):
        runners = app("* * * * * *", args=(word,), overlap=True)
        return lw.World.open(lw.Config(store=postgres_url, workers=0), runners)

    with lw.World.open(lw.Config(store=postgres_url)) as visitor, host("stays"):
        client = lw.Client(visitor)
        with host("leaves"):
            before = len(started(visitor))
            eventually(lambda: len(started(visitor)) >= before + 2)
        before = len(started(visitor))
        eventually(lambda: len(started(visitor)) > before)
        runs = list(client.runs())
        assert runs[0].result(PATIENCE) == ("stays",)
        assert [run.id for run in runs] == sorted({run.id for run in runs}, reverse=True)
        assert listed(visitor)[0]["last_run_id"] >= runs[0].id
    assert "storage fails" not in caplog.text  # as it would, had both made the same run
