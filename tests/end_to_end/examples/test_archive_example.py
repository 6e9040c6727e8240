import hashlib
import json
import lzma
import os
import random
import shutil

import pytest

from tests.harness import ROOT, snapshot

FILES = {
    "empty": b"",
    "deep/er/large.bin": random.Random(1).randbytes(1000) * 2500,
    "-a name\nwith é 雪": b"odd",
    os.fsdecode(b"latin-\xe9"): b"not UTF-8",
    "manifest.json": b"{}",
}


@pytest.fixture
def source(project):
    shutil.copy(ROOT / "examples/archive.py", project.path / "app.py")
    (project.path / "in").mkdir()
    return project.path / "in"


def test_every_file_is_archived_and_the_target_inside_is_left_out(project, source):
    for name, content in FILES.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    (source / "loop").symlink_to(source)
    os.mkfifo(source / "pipe")

    for _ in range(2):  # the second time, the target is there to be found
        summary = project.json("call", "app:runners", "archive", "in", "in/out")
        assert (summary["files"], summary["size"]) == (len(FILES), sum(map(len, FILES.values())))

    stored = snapshot(source / "out/files")
    assert {name[:-3]: lzma.decompress(data) for name, data in stored.items()} == FILES
    manifest = json.loads((source / "out/manifest.json").read_text())
    assert manifest["skipped"] == ["loop", "out", "pipe"]
    assert {entry["name"]: entry["sha256"] for entry in manifest["files"]} == {
        name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()
    }


def test_an_empty_folder_gives_an_empty_manifest(project, source):
    assert project.json("call", "app:runners", "archive", source, "out")["files"] == 0
    assert json.loads((project.path / "out/manifest.json").read_text())["files"] == []


@pytest.mark.parametrize(
    ("folders", "said"), [(["missing", "out"], "not a folder"), (["in", "in"], "holds the source")]
)
def test_folders_that_cannot_work_are_refused(project, source, folders, said):
    done = project.cli("call", "app:runners", "archive", *folders)
    assert done.returncode == 1
    assert said in done.stderr
    assert list(source.iterdir()) == []
