"""Each exported file is read by the library that its format belongs to."""

import io
import json
import pickle
import tarfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import localworld as lw
from localworld.codec import encode
from localworld.codec.export import export
from tests.codec.test_any_object import ARRAYS, WIDE, N, Thing, frame


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture
def exported(values):
    def run(value, name):
        file = export(encode(value, context=values), values.store)
        data = b"".join(file.chunks())
        assert (file.name, file.size) == (name, len(data))
        return io.BytesIO(data)

    return run


def test_arrays(exported):
    names = ("plain", "fortran", "strided", "dates", "big-endian", "records", "text")
    for array in (*map(ARRAYS.get, names), np.ones(2, [("é", "q")]), np.array(1)):
        back = np.load(exported(array, ".npy"))
        assert repr(back.tolist()) == repr(array.tolist()) and back.shape == array.shape
    assert (np.load(exported(lw.put(WIDE), ".npy")) == WIDE).all()


def test_tables(exported):
    table = frame(N)
    back = pd.read_parquet(exported(table, ".parquet"))
    pd.testing.assert_frame_equal(back, table, check_freq=False)
    assert pl.read_parquet(exported(pl.Series("a", [1]), ".parquet"))["a"].to_list() == [1]
    assert pl.read_parquet(exported(pa.table({"a": [2]}), ".parquet"))["a"].to_list() == [2]


def test_a_table_of_other_objects_runs_no_code(exported, tmp_path):
    exported(pd.DataFrame({"a": [Toucher(tmp_path / "touched")]}), ".pickle")
    assert not (tmp_path / "touched").exists()


def test_a_pickle_stands_alone(exported):
    back = pickle.load(exported(Thing([WIDE, "x" * 100_000, WIDE.T[0], 1]), ".pickle")).item
    assert (back[0] == WIDE).all() and (back[2] == WIDE.T[0]).all() and back[3] == 1


def test_text_bytes_json_and_files(exported, tmp_path):
    for size in (1, N * 4):
        assert exported("é" * size, ".txt").read() == "é".encode() * size
        assert exported(b"\0" * size, ".bin").read() == b"\0" * size
        assert json.load(exported([[1]] * size, ".json")) == [[1]] * size
        assert json.load(exported([(1,)] * size, ".json")) == [[1]] * size
    (tmp_path / "d").mkdir()
    (tmp_path / "d" / "a.csv").write_text("a,b")
    assert exported(lw.File(tmp_path / "d" / "a.csv"), "a.csv").read() == b"a,b"
    with tarfile.open(fileobj=exported(lw.Folder(tmp_path / "d"), "d.tar")) as tar:
        assert tar.getnames() == ["a.csv"]


def test_a_value_of_several_parts_is_an_archive(exported):
    value = {"score": 0.5, "weights": WIDE, "model": Thing(3)}
    with tarfile.open(fileobj=exported(value, ".tar")) as tar:
        files = {name: io.BytesIO(tar.extractfile(name).read()) for name in tar.getnames()}
    index = json.load(files["value.json"])
    assert index == {"score": 0.5, "weights": {"file": "1.npy"}, "model": {"file": "2.pickle"}}
    assert (np.load(files["1.npy"]) == WIDE).all() and pickle.load(files["2.pickle"]).item == 3
