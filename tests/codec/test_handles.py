"""`Ref`, `File` and `Folder`, apart from any World."""

import gc
import io
import os
import pickle
import tarfile

import numpy as np
import pytest

import localworld as lw
from localworld.blobs.envelope import Envelope, envelope_of, unwrap
from localworld.codec import decode, encode, handles, same


class Thing:
    def __init__(self, item):
        self.item = item


def test_a_ref_is_passed_on_without_its_value_and_gives_fresh_copies(values):
    payload = encode({"data": lw.put([np.arange(20_000), Thing(lw.put("inner"))])}, context=values)
    envelope = envelope_of(payload)
    assert not envelope.loaded and len(envelope.referenced) == values.store.usage().blobs == 3
    ref = decode(payload, values)["data"]
    assert encode({"data": ref}, context=values) == payload
    ref.get()[0][:] = 0
    assert ref.get()[0].sum() == 199_990_000 and ref.get()[1].item.get() == "inner"
    assert pickle.loads(pickle.dumps(ref)).get()[0][5] == 5  # as for a step's subprocess
    assert lw.put(1) == lw.put(1) != lw.put(2)


def test_a_ref_gets_no_pickle_past_a_list_that_has_none(values):
    envelope, node = unwrap(encode(lw.put(Thing(1)), context=values))
    harmless = Envelope({}, envelope.referenced, False)
    with pytest.raises(lw.UndecodableValue, match="may not send one"):
        decode(harmless.around(node), values)
    disguised = decode(harmless.around(node.replace(b'"pickle":true', b'"pickle":false')), values)
    beside_a_pickle = decode(encode([disguised, Thing(2)], context=values), values)[0]
    for ref in (disguised, beside_a_pickle):
        with pytest.raises(lw.UndecodableValue, match="may not send one"):
            ref.get()


def test_what_a_client_has_put_goes_when_it_is_dropped():
    kept = lw.put(b"kept" * 50_000)
    for number in range(5):
        lw.put(bytes([number]) * 10_000_000)
    gc.collect()
    lw.put(0)
    assert handles._waiting_store().usage().bytes < 10_000_000
    assert kept.get() == b"kept" * 50_000


@pytest.mark.parametrize("name", ["a b.csv", "-é\n<b>", ".hidden"])
def test_a_file_is_a_snapshot(values, tmp_path, name):
    (original := tmp_path / name).write_text("one")
    original.chmod(0o755)
    snapshot = lw.File(original)
    original.write_text("two")
    payload = encode(snapshot, context=values)
    file = decode(payload, values)
    assert (file.name, file.size, file.path.name) == (name, 3, name)
    assert os.access(file.path, os.X_OK)
    with open(file) as text:
        assert text.read() == "one"
    file.path.write_text("three")
    saved = file.save(tmp_path / "new" / "other")
    assert saved.read_text() == file.save(tmp_path).read_text() == original.read_text() == "one"
    saved.write_text("four")
    assert decode(payload, values).path.read_text() == "one"
    assert not same(payload, encode(lw.File(saved), context=values), replaying=True)


def test_a_folder_is_a_snapshot_whatever_its_times(values, tmp_path):
    (top := tmp_path / "data" / "deep" / "empty").mkdir(parents=True)
    top = tmp_path / "data"
    (top / "deep" / os.fsdecode(b"\xff" + b"x" * 200)).write_text("odd")
    (tmp_path / "outside").write_text("linked")
    (top / "link").symlink_to(tmp_path / "outside")
    folder = decode(encode(lw.Folder(f"{top}/"), context=values), values)
    assert (folder.name, folder.size) == ("data", 9)
    assert lw.Folder(folder.path) == folder and not (folder.path / "link").is_symlink()
    (tmp_path / "outside").write_text("changed")
    for _ in range(2):  # as a step does that is tried again
        assert (folder.save(top) / "link").read_text() == "linked"
    assert (tmp_path / "outside").read_text() == "changed" and lw.Folder(top) == folder


def test_what_cannot_be_a_snapshot_is_named(tmp_path):
    with pytest.raises(lw.InvalidInput, match="missing: No such file"):
        lw.File(tmp_path / "missing")
    with pytest.raises(lw.InvalidInput, match=r"use lw\.Folder"):
        lw.File(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(lw.InvalidInput, match="pipe is not a regular file"):
        lw.Folder(tmp_path)
    (tmp_path / "loop").symlink_to(tmp_path)
    with pytest.raises(lw.InvalidInput, match="loop is a link to a folder that contains it"):
        lw.Folder(tmp_path)


def test_stored_names_lead_nowhere_else(values, tmp_path):
    with tarfile.open(tmp_path / "x.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../out"), io.BytesIO())
    payload = encode(lw.File(tmp_path / "x.tar"), context=values)
    with pytest.raises(lw.UndecodableValue, match="has the name"):
        decode(payload.replace(b"x.tar", b"../x"), values)
    with pytest.raises(lw.UndecodableValue, match=r"has the entry '\.\./out'"):
        decode(payload.replace(b'"file"', b'"folder"'), values).save(tmp_path / "in")
    assert not (tmp_path / "out").exists()
