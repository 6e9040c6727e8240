"""The package works when it is installed, away from this checkout.

Building it fetches the build backend from the package index.
"""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.harness import ROOT, snapshot

APP = """
    import localworld as lw

    @lw.step
    def locate(greeting: str) -> list[str]:
        return [greeting, lw.__file__]

    @lw.workflow
    async def where(greeting: str) -> list[str]:
        return await locate(greeting)

    runners = lw.Runners(where)
"""


def execute(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def wheel(source):
    execute(sys.executable, "-m", "pip", "wheel", "--no-deps", ".", cwd=source)
    return next(source.glob("*.whl"))


def git_url(source):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    execute(*git, "init", cwd=source)
    execute(*git, "add", ".", cwd=source)
    execute(*git, "commit", "--no-gpg-sign", "--message", "Snapshot", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(
    "package",
    [
        wheel,
        pytest.param(
            git_url,
            marks=[pytest.mark.slow, pytest.mark.skipif(not shutil.which("git"), reason="no git")],
        ),
    ],
)
def test_an_installed_command_serves_the_app_in_the_current_folder(project, tmp_path, package):
    source, env = tmp_path / "source", tmp_path / "env"
    shutil.copytree(ROOT / "localworld", source / "localworld")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    venv.create(env, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--python", env / "bin/python")
    execute(*pip, "install", "--no-deps", package(source), cwd=tmp_path)
    shutil.rmtree(source)
    # Lend it our dependencies. Python does not follow the .pth files there, to the checkout.
    (packages,) = env.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    project.command = (env / "bin/localworld",)
    project.serve("--workers", 8)
    greeting, location = project.json("start", "where", "hello", "--wait")
    assert greeting == "hello"
    assert Path(location).is_relative_to(packages)
    assert (packages / "localworld/py.typed").exists()
    for folder in ("localworld/http/ui/templates", "localworld/http/ui/static"):
        assert snapshot(packages / folder) == snapshot(ROOT / folder) != {}
    roles = [worker["role"] for worker in project.json("status", "--json")["workers"]]
    assert roles.count("step") == 8
