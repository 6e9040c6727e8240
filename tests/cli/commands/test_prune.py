import json
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

import localworld as lw
from localworld.cli.group import localworld
from localworld.model.events import Event
from localworld.model.records import Delivery, DeliveryKind
from tests.backends.story import Author
from tests.maintenance.stores import filled


@lw.workflow
async def brief():
    return 1


@pytest.mark.parametrize("where", [("--dir", "world"), ("--store", "sqlite:///world.db")])
def test_prune_works_served_or_not(project, where):
    config = lw.Config(workers=0, **{where[0][2:]: where[1]})
    with lw.World.open(config, lw.Runners(brief)) as world:
        lw.Client(world).start(brief).result()
        served = project.cli("prune", "--older-than", "0", "--json", *where)
        assert json.loads(served.stdout)["workflows"] == {"brief": 1}
        lw.Client(world).start(brief).result()
    for words, said in [
        (["30d"], "Removed 0 runs"),
        (["0", "--dry-run"], "Would remove 1 run "),
        (["0"], "Removed 1 run "),
        (["0"], "Removed 0 runs"),
    ]:
        assert project.cli("prune", *where, "--older-than", *words).stdout.startswith(said)


def test_a_run_that_has_yet_to_report_its_end_stays(project):
    by, report = Author(), Delivery("a", "msg_1", DeliveryKind.REPORT, 2, 0, 1)
    changes = [[by.create("a")], [by.commit("a", Event("run_cancelled"), put=[report])]]
    filled(lw.Config(dir=project.dir), changes)
    done = project.json("prune", "--older-than", "0", "--json")
    assert (done["removed"], done["spared"]) == (0, {"deliveries": 1})


def test_prune_needs_an_age_and_a_world(project):
    assert project.cli("prune").returncode == 2
    missing = project.cli("prune", "--older-than", "1d", "--dir", "nowhere")
    assert missing.returncode == 1 and "no World" in missing.stderr
    assert not (project.path / "nowhere").exists()


def test_prune_makes_no_world_of_something_else(tmp_path):
    (tmp_path / "empty").mkdir()
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE mine (x)")
    before = (tmp_path / "other.db").read_bytes()
    for where in (["--dir", f"{tmp_path}/empty"], ["--store", f"sqlite:///{tmp_path}/other.db"]):
        done = CliRunner().invoke(localworld, ["prune", "--older-than", "1d", *where])
        assert (done.exit_code, "there is no World" in done.stderr) == (1, True)
    assert not list((tmp_path / "empty").iterdir())
    assert (tmp_path / "other.db").read_bytes() == before
