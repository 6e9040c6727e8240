"""Until a reload, all workers run the app as it was first loaded."""

import pytest

import localworld as lw
from tests.harness import PATIENCE

APP = """
    import asyncio
    import multiprocessing

    import localworld as lw
    from helpers import early

    def versions(_=0):
        from helpers import late

        return ("one", early.VERSION, late.VERSION)

    @lw.step(retries=0)
    def report(how):
        if how == "spawn":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(versions)
        if how == "joblib":
            import joblib

            return joblib.Parallel(2)(joblib.delayed(versions)(n) for n in range(2))[0]
        if how == "raise":
            raise ValueError(f"{versions()[0]}")  # one
        return versions()

    @lw.workflow
    async def ask(how, times):
        return {"one", *(v for r in await asyncio.gather(*map(report, [how] * times)) for v in r)}

    runners = lw.Runners(ask)
"""


def write(project, version):
    """In place and at the same size, as a .pyc would not notice."""
    (project.path / "helpers").mkdir(exist_ok=True)
    (project.path / "helpers/__init__.py").touch()
    app = project.path / "app.py"
    app.write_text(app.read_text().replace("one", version))
    for name in ("early", "late"):
        (project.path / f"helpers/{name}.py").write_text(f"VERSION = {version!r}")


def test_new_workers_and_late_imports_keep_the_first_version_until_a_reload(project):
    write(project, "one")
    project.serve("--max-worker-steps", 1)  # so that nearly every step has a new worker
    client = project.connect()
    assert "newer code" not in project.cli("status").stdout

    write(project, "two")
    assert client.start("ask", "plain", 4).result(PATIENCE) == {"one"}
    with pytest.raises(lw.RunFailed) as failed:
        client.start("ask", "raise", 1).result(PATIENCE)
    assert "# one" in failed.value.__cause__.traceback
    assert "newer code (app.py, helpers/early.py, helpers/late.py)" in project.cli("status").stdout

    assert project.cli("reload").returncode == 0
    assert client.start("ask", "plain", 2).result(PATIENCE) == {"two"}
    assert project.json("status", "--json")["changed_files"] == []


def test_deleted_files_and_a_failed_reload_change_nothing(project):
    write(project, "one")
    project.serve("--max-worker-steps", 1)
    for name in ("app.py", "helpers/early.py", "helpers/late.py"):
        (project.path / name).unlink()
    assert project.cli("reload").returncode == 1
    assert project.connect().start("ask", "plain", 3).result(PATIENCE) == {"one"}


@pytest.mark.parametrize("how", ["spawn", "joblib"])
def test_the_pools_of_a_step_run_the_first_version_too(project, how):
    write(project, "one")
    project.serve()
    write(project, "two")
    assert project.connect().start("ask", how, 1).result(PATIENCE) == {"one"}


GENERATING = """
    import importlib
    from importlib import util
    from pathlib import Path

    import localworld as lw

    @lw.step(retries=0)
    def generate(number):
        Path("model.py").write_text(f"N = {number}")
        spec = util.spec_from_file_location("config", "config.py")
        spec.loader.exec_module(config := util.module_from_spec(spec))
        from moved import VERSION
        from space import far

        return importlib.import_module("model").N, config.N, far.VERSION, VERSION

    @lw.workflow
    async def build(number):
        return await generate(number)

    runners = lw.Runners(build)
"""


def test_generated_and_explicitly_loaded_files_are_read_from_the_disk(project):
    project.write(GENERATING)
    project.write("N = 0", "model.py")
    for name in ("space/far.py", "moved.py"):
        project.write("VERSION = 'one'", name)
    project.serve("--max-worker-steps", 1)
    (project.path / "moved.py").unlink()
    for name in ("space/far.py", "moved/__init__.py"):
        project.write("VERSION = 'two'", name)
    for number in (1, 2):
        project.write(f"N = {number}", "config.py")
        result = project.connect().start("build", number).result(PATIENCE)
        assert result == (number, number, "one", "one")
