"""Arrays, tables, models and other objects: each comes back equal, of its type, and writable."""

import asyncio
import base64
import collections
import datetime as dt
import json
import os
import subprocess
import sys
import threading
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import localworld as lw
from localworld.blobs.envelope import envelope_of
from localworld.blobs.local import LocalBlobStore
from localworld.codec import ValueContext, decode, encode, same, to_plain

N = 20_000
WIDE = np.arange(N * 3.0).reshape(N, 3)


class Tagged(np.ndarray):
    pass


class Thing:
    def __init__(self, item):
        self.item = item


class Seasonal(dt.tzinfo):
    def utcoffset(self, moment):
        return moment and dt.timedelta(hours=1)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def frame(rows):
    columns = {
        "f": np.arange(rows) / 3,
        "s": [f"row {n}" for n in range(rows)],
        "c": pd.Categorical(["a", "b"] * (rows // 2)),
        "n": pd.array([1, None] * (rows // 2), "Int64"),
        "t": pd.date_range("2030", periods=rows, freq="h", tz="Europe/Paris"),
    }
    return pd.DataFrame(columns, pd.date_range("2020", periods=rows, freq="min"))


def through(value, values):
    return decode(encode(value, context=values), values)


ARRAYS = {
    "plain": WIDE,
    "fortran": np.asfortranarray(WIDE),
    "strided": WIDE[::-2, 1:],
    "read-only": read_only(WIDE),
    "broadcast": np.broadcast_to(1.5, (N, 2)),
    "dates": np.arange(N).astype("datetime64[s]"),
    "big-endian": WIDE.astype(">f4"),
    "records": np.ones(N, np.dtype([("a", "i1"), ("b", "f8", 2)], align=True)),
    "text": np.array(["ab", "c"] * N),
    "variable text": np.array(["ab", "c"] * N, np.dtypes.StringDType()),
    "objects in records": np.ones(3, [("a", object)]),
    "masked": np.ma.masked_greater(WIDE, 5),
    "record array": np.rec.fromarrays(WIDE.T, names="a,b,c"),
    "subclass": WIDE.view(Tagged)[::2],
}


@pytest.mark.parametrize("held", [False, True], ids=["alone", "in an object"])
@pytest.mark.parametrize("name", ARRAYS)
def test_any_array(values, name, held):
    array = ARRAYS[name]
    payload = encode(Thing(array) if held else array, context=values)
    first, second = (decode(payload, values) for _ in range(2))
    first, second = (first.item, second.item) if held else (first, second)
    assert (type(first), first.dtype, first.shape) == (type(array), array.dtype, array.shape)
    first[0] = first[-1]
    assert repr(second.tolist()) == repr(array.tolist())
    assert len(payload) < 70_000 or name == "variable text"


def test_a_slice_of_a_mapped_file_stores_only_itself(values, tmp_path):
    np.save(tmp_path / "a.npy", WIDE)
    rows = np.load(tmp_path / "a.npy", mmap_mode="r")[: N // 2]
    back = through(rows, values)
    assert type(back) is np.memmap and (back == rows).all()
    back[0] = 7
    assert values.store.usage().bytes == rows.nbytes


@pytest.mark.parametrize("rows", [4, N])
def test_pandas(values, rows):
    odd = pd.DataFrame([[1, {"a": 1}, 2.0]] * rows, columns=["a", 1, "a"])
    odd.attrs["source"] = "x"
    for table in (frame(rows), odd):
        back = through(table, values)
        pd.testing.assert_frame_equal(back, table)
        assert back.attrs == table.attrs
        back.iloc[0, 0] = 99
        pd.testing.assert_frame_equal(through(table, values), table)
    pd.testing.assert_series_equal(through(frame(rows).t, values), frame(rows).t)


@pytest.mark.parametrize("rows", [0, 4, N])
def test_arrow_and_polars_need_no_pickle(values, rows, monkeypatch):
    monkeypatch.setattr("localworld.codec.libraries.arrow._PIECE_BYTES", 200_000)
    values.allow_pickle = False
    table = pa.Table.from_pandas(frame(N)).slice(0, rows)
    batch = pa.RecordBatch.from_pandas(frame(N)).slice(0, rows)
    for value in (table, batch, table["s"], batch["c"]):
        back = through(value, values)
        assert type(back) is type(value) and back.equals(value)
    assert through(table, values).schema.metadata == table.schema.metadata
    polars = pl.from_arrow(table)
    back = through(polars, values)
    assert back.equals(polars) and back.schema == polars.schema
    assert through(polars["s"], values).equals(polars["s"], check_names=True)
    if rows:
        back[0, "f"] = 5.0
        assert through(polars, values).equals(polars) and not back.equals(polars)


def test_a_slice_of_a_table_leaves_its_parent_behind(values):
    table = pa.table({"n": np.arange(N * 10), "s": [f"{n:030}" for n in range(N * 10)]})
    for head in (table.slice(5, 10), pl.from_arrow(table).slice(5, 10)):
        assert len(encode(head, context=values)) < 5000
    assert values.store.usage().blobs == 0


def test_sparse_matrices_and_models(values):
    from sklearn.ensemble import RandomForestClassifier

    matrix = scipy.sparse.random(N, 20, 0.1, "csr", rng=0)
    back = through(matrix, values)
    assert type(back) is type(matrix) and not (back != matrix).nnz
    back.data[0] = 1
    model = RandomForestClassifier(3).fit(WIDE[:50], np.arange(50) % 3)
    assert (through(model, values).predict_proba(WIDE[:9]) == model.predict_proba(WIDE[:9])).all()


@pytest.mark.parametrize(
    ("value", "pickled"),
    [
        (collections.Counter("aab"), False),
        (collections.OrderedDict(b=1, a=2), False),
        (collections.defaultdict(list, a=[1]), False),
        (collections.deque([1], 3), False),
        (range(1, 10**30, 7), False),
        (Fraction(1, 3), False),
        ("é\ud800" * N * 4, False),
        (bytes(N * 4), False),
        ([{"n": n, "at": (n,)} for n in range(N)], False),
        (pd.Timestamp("2030-01-01 00:00:00.000000001"), True),
        (collections.ChainMap({1: 2}), True),
        (dt.datetime(2030, 1, 1, tzinfo=Seasonal()), True),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_values(values, value, pickled):
    payload = encode(value, context=values)
    back = decode(payload, values)
    assert type(back) is type(value) and back == value
    assert envelope_of(payload).has_pickle == pickled and len(payload) < 1000


def test_what_only_a_pickle_can_hold(values):
    cycle, factor = [], 3
    cycle.append(cycle)
    assert (back := through(cycle, values))[0] is back
    assert through(lambda n: n * factor, values)(2) == 6
    with pytest.raises(lw.UnsupportedValue, match=r"at \['a'\]: .*lock cannot be pickled"):
        encode({"a": threading.Lock()}, context=values)


def test_what_plain_pickle_refuses_keeps_its_type_or_is_refused(values):
    assert through(Thing(np), values).item is np
    assert through({1: 2}.keys(), values) == {1: 2}.keys()
    with open(__file__) as file, pytest.raises(lw.UnsupportedValue, match="TextIOWrapper"):
        encode(Thing([lambda: 1, file]), context=values)
    with pytest.raises(lw.UnsupportedValue, match="await it first"):
        encode(forgotten := asyncio.sleep(0), context=values)
    forgotten.close()


def test_a_class_of_the_script_stays_that_class_beside_a_lambda(values, monkeypatch):
    sent, workers = (type("Scaler", (), {"__module__": "__main__"}) for _ in range(2))
    monkeypatch.setattr(sys.modules["__main__"], "Scaler", sent, raising=False)
    payload = encode(Thing([sent(), lambda: 1]), context=values)
    monkeypatch.setattr(sys.modules["__main__"], "Scaler", workers)
    assert type(decode(payload, values).item[0]) is workers


def test_a_row_of_a_record_array_keeps_its_attributes(values):
    assert through(np.rec.array([(1, 2.0)], names="a,b")[0], values).b == 2.0


def test_polars_under_a_path_that_looks_like_a_pattern(tmp_path):
    values = ValueContext(LocalBlobStore(str(tmp_path / "run[1]")), False, "coordinator-test")
    table = pl.DataFrame({"a": np.arange(N)})
    assert through(table, values).equals(table)


def test_a_lazy_frame_is_not_asked_for_its_columns(values, recwarn):
    assert through(pl.LazyFrame({"a": [1]}), values).collect().shape == (1, 1)
    assert not recwarn.list


@pytest.mark.parametrize("length", [5_700, 6_100, 8_000])
def test_data_that_base64_would_make_large_still_has_a_summary(values, length):
    array = np.arange(float(length))
    for value in (array, pd.Series(array)):
        assert to_plain(encode(value, context=values))["shape"] == [length]
    for value in ({"a": array}, {"a": array.tobytes()}):
        for store in (values.store, None):
            assert same(encode(value), encode(value, context=values, wrapped=True), store)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant != 63, reason="a long double has no padding here")
@pytest.mark.parametrize("length", [3, N])
def test_equal_long_doubles_are_the_same_input(values, length):
    first, second = (np.arange(length).astype(np.longdouble) / 3 for _ in range(2))
    first.view(np.uint8)[15], second.view(np.uint8)[15] = 1, 2
    payload = encode(first, context=values)
    assert payload == encode(second, context=values) and (decode(payload, values) == first).all()
    released = json.loads(encode(second)) | {"value": base64.b64encode(second.tobytes()).decode()}
    assert same(json.dumps(released).encode(), payload, values.store)
    assert not same(payload, encode(first + 1, context=values), values.store)


def test_pickles_can_be_turned_off(values):
    payload = encode(Thing(1), context=values)
    strict = ValueContext(values.store, False, values.pin)
    with pytest.raises(lw.UnsupportedValue, match="would need a pickle"):
        encode(Thing(1), context=strict)
    with pytest.raises(lw.UndecodableValue, match="allow_pickle=True"):
        decode(payload, strict)


def test_a_pickle_that_does_not_load_names_the_versions(values, monkeypatch):
    payload = encode(frame(4), context=values)
    stored_with = pd.__version__
    monkeypatch.setattr(pd, "__version__", "9.0")
    monkeypatch.delattr(sys.modules[pd.DataFrame.__module__], "DataFrame")
    with pytest.raises(lw.UndecodableValue, match=rf"pandas {stored_with} \(here 9.0\)"):
        decode(payload, values)


def test_a_summary_is_shown_without_loading(values):
    shown = to_plain(encode(frame(N), context=values), values.store)
    assert shown["type"].endswith("DataFrame") and "row 0" in shown["preview"]
    assert (shown["shape"], shown["columns"]) == ([N, 5], list("fscnt"))


def change_array(array):
    array[N - 1, 2] = -1


def change_pandas(table):
    table.iloc[N - 1, 0] = -1


def change_polars(table):
    table[N - 1, "f"] = -1.0


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: WIDE, change_array),
        (lambda: frame(N), change_pandas),
        (lambda: pl.from_pandas(frame(N)), change_polars),
        (lambda: Thing({"a", "b", bytes(N * 4)}), lambda thing: thing.item.add(1)),
    ],
)
def test_passing_on_writes_nothing_and_a_change_is_passed_as_changed(values, make, change):
    workflow = values.under(values.pin, tracks_objects=True)
    given = decode(encode(make(), context=values), workflow)
    stored = values.store.usage()
    passed = encode(given, context=workflow)
    assert values.store.usage() == stored
    change(given)
    changed = encode(given, context=workflow)
    assert values.store.usage().blobs > stored.blobs and not same(passed, changed)


def test_replay_compares_what_was_passed_on_by_hash_and_what_was_built_by_type(values):
    workflow = values.under(values.pin, tracks_objects=True)
    built = [encode(Thing(n), context=workflow) for n in (1, 2)]
    assert same(*built, replaying=True) and not same(*built)
    assert not same(built[0], encode(Seasonal(), context=workflow), replaying=True)
    passed = [encode(decode(each, workflow), context=workflow) for each in built]
    assert not same(*passed, replaying=True)


def test_many_live_arrays_hold_no_descriptors(values):
    payload = encode(WIDE, context=values)
    before = len(os.listdir("/dev/fd"))
    arrays = [decode(payload, values) for _ in range(10_000)]
    assert len(os.listdir("/dev/fd")) < before + 100  # other tests' threads may open a few
    assert all(array.ctypes.data % 64 == 0 for array in arrays)


def test_no_library_is_imported_before_a_value_needs_it(tmp_path):
    script = (
        "import sys, localworld.cli, localworld.world, localworld.workers.runtime.main\n"
        "import localworld as lw, collections\n"
        "assert lw.put([bytes(100_000), collections.ChainMap()]).get()\n"
        "print({'numpy', 'pandas', 'polars', 'pyarrow', 'scipy', 'cloudpickle'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


class Slotted(np.ndarray):
    __slots__ = ("unit",)


def test_what_equality_overlooks_is_kept_too(values):
    inner = np.dtype([("a", "i1"), ("b", "f8")], align=True)
    noisy = [np.full(32, n, "u1").view([("in", inner)]) for n in (0, 255)]
    for array in noisy:
        array["in"]["a"] = array["in"]["b"] = 1
    assert encode(noisy[0]) == encode(noisy[1])
    noted = np.ones(2, np.dtype(float, metadata={"unit": "m"}))
    assert through(noted, values).dtype.metadata == {"unit": "m"}
    pair = encode(noted), encode(np.ones(2))
    assert same(*pair, replaying=True) and not same(*pair)
    (slotted := np.ones(2).view(Slotted)).unit = "m"
    assert through(slotted, values).unit == "m"
