from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from localworld.codec import same
from localworld.errors import UnsupportedValue

NATIVE = [
    ("BOOLEAN", True),
    ("BOOLEAN", False),
    ("BIGINT", 2**63 - 1),
    ("DOUBLE PRECISION", 0.1),
    ("NUMERIC", Decimal("12.5")),
    ("TEXT", "[1]"),
    ("VARCHAR(20)", "007"),
    ("BYTEA", b"\0\xff"),
    ("TIMESTAMP", datetime(9999, 1, 1, 0, 0, 0, 1)),
    ("DATE", date(2030, 1, 1)),
    ("UUID", UUID(int=5)),
    ("JSON", "[1]"),
    ("JSON", 1.0),
    ("JSON", 2**80 + 1),
    ("JSONB", {"long": (1, True), "b": None}),
]
CONVERTED = [
    ("INTEGER", True),
    ("DOUBLE PRECISION", 2**60 + 1),
    ("NUMERIC", 2**80 + 1),
    ("NUMERIC", 0.1),
    ("TEXT", [1]),
    ("TEXT", 2**80 + 1),
    ("TEXT", "a\0"),
    ("DATE", "2030-01-01"),
]


def fields_and_context(cases):
    fields = {f"k{n}": f"c{n} {sql}" for n, (sql, _) in enumerate(cases)}
    return fields, {f"k{n}": value for n, (_, value) in enumerate(cases)}


def test_values_keep_their_types(engine):
    aware = ("TIMESTAMPTZ", datetime(2030, 1, 1, tzinfo=UTC))
    long = ("NUMERIC", Decimal("0.12345678901234567890"))
    fields, context = fields_and_context([*NATIVE, *CONVERTED, aware, long, ("TEXT", None)])
    store = engine.store(custom_fields=fields)
    store.save_state("a", set(), context)
    assert repr(store.load_state("a")[1]) == repr(context)


def test_only_custom_fields_survive_without_the_context_column(engine):
    fields, context = fields_and_context(NATIVE)
    store = engine.store(custom_fields=fields, context_column=None)
    store.save_state("a", set(), context | {"dropped": 1})
    assert same(store.load_state("a")[1], context)


def test_a_value_that_would_change_is_refused_without_the_context_column(engine):
    fields, context = fields_and_context(CONVERTED)
    store = engine.store(custom_fields=fields, context_column="")
    for key, value in context.items():
        with pytest.raises(UnsupportedValue, match=f"'{key}'.*come back changed"):
            store.save_state("a", set(), {key: value})


def test_a_value_that_does_not_fit_is_refused(engine):
    fields, context = fields_and_context([("BIGINT", 2**63), ("INTEGER", "5"), ("BOOLEAN", 1)])
    store = engine.store(custom_fields=fields)
    for key, value in context.items():
        with pytest.raises(UnsupportedValue, match=f"'{key}'.*does not fit"):
            store.save_state("a", set(), {key: value})


def test_the_column_wins(engine):
    fields, context = fields_and_context([("TEXT", "old"), ("BOOLEAN", False), ("JSON", [1])])
    store = engine.store(custom_fields=fields)
    store.save_state("a", set(), context)
    assert engine.sql("SELECT c0 FROM workflow_states") == [("old",)]
    engine.sql("UPDATE workflow_states SET c0 = '[1]', c1 = TRUE, c2 = '[2]'")
    assert same(store.load_state("a")[1], {"k0": "[1]", "k1": True, "k2": [2]})


def test_a_column_added_by_hand_hides_nothing(engine, store):
    store.save_state("a", set(), {"title": "kept"})
    engine.sql("ALTER TABLE workflow_states ADD COLUMN title TEXT")
    wider = engine.store(custom_fields={"title": "title TEXT"})
    assert wider.load_state("a")[1] == {"title": "kept"}


def test_a_new_column_is_filled_from_the_contexts(engine, store):
    with store.transaction() as tx:
        for number in range(250):
            store.save_state(str(number), set(), {"n": number}, tx=tx)
        store.save_state("without", set(), {}, tx=tx)
    wider = engine.store(custom_fields={"n": "n INTEGER NOT NULL DEFAULT -1"})
    assert wider.load_versioned_state("99") == (set(), {"n": 99}, 1)
    assert engine.sql("SELECT n FROM workflow_states ORDER BY n") == [(n,) for n in range(-1, 250)]


def test_a_column_that_cannot_be_filled_is_not_added(engine, store):
    store.save_state("a", set(), {"n": "many"})
    with pytest.raises(UnsupportedValue, match="in the state 'a', the field 'n'"):
        engine.store(custom_fields={"n": "n INTEGER"})
    assert len(engine.sql("SELECT * FROM workflow_states")[0]) == 5


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
def test_a_column_of_32_bits_never_rounds_a_value(engine):
    fields = {"ratio": "ratio REAL"}
    store = engine.store(custom_fields=fields)
    store.save_state("a", [], {"ratio": 1 / 3})
    assert store.load_state("a")[1] == {"ratio": 1 / 3}
    alone = engine.store(table="alone", context_column=None, custom_fields=fields)
    alone.save_state("a", [], {"ratio": 0.1})
    assert alone.load_state("a")[1] == {"ratio": 0.1}
    with pytest.raises(UnsupportedValue, match="would come back changed"):
        alone.save_state("a", [], {"ratio": 1 / 3})
