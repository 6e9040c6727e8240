import subprocess
import sys
import types
import uuid

import pytest

from localworld.codec import decode, encode, same
from localworld.errors import UndecodableValue

HEADS = ["@dataclass\nclass NAME:", "class NAME(NamedTuple):", "class NAME(BaseModel):"]
IMPORTS = "from dataclasses import *\nfrom typing import *\nfrom pydantic import BaseModel\n"


@pytest.fixture
def define(monkeypatch):
    """Defines a class, under one name for the whole test, in a new module."""
    name = f"C{uuid.uuid4().hex}"

    def define(module_name, source):
        module = types.ModuleType(module_name)
        monkeypatch.setitem(sys.modules, module_name, module)
        exec((IMPORTS + source).replace("NAME", name), vars(module))
        return getattr(module, name)

    return define


@pytest.mark.parametrize("head", HEADS)
def test_a_class_may_move_and_gain_fields(define, head):
    old = encode([define("before", f"{head}\n x: int")(x=1)])
    del sys.modules["before"]
    new = define("after", f"{head}\n x: int\n y: tuple = (2,)")
    assert repr(decode(old)) == repr([new(x=1)])
    assert same(old, encode([new(x=1)]))
    assert not same(old, encode([new(x=1, y=(3,))]))
    assert not same(old, encode([new(x=2)]))


@pytest.mark.parametrize("head", HEADS)
def test_a_field_is_never_invented_or_dropped(define, head):
    old = encode(define("app", f"{head}\n x: int")(x=1))
    define("app", f"{head}\n x: int\n y: int")
    with pytest.raises(UndecodableValue, match="lacks the field 'y'"):
        decode(old)
    define("app", f"{head}\n renamed: int = 0")
    with pytest.raises(UndecodableValue, match="has the field 'x'"):
        decode(old)


def test_a_name_that_is_not_unique(define):
    one, two = (define(module, f"{HEADS[0]}\n x: int") for module in ("one", "two"))
    assert type(decode(encode(two(1)))) is two
    with pytest.raises(UndecodableValue, match=r"any of one\..*, two\."):
        decode(encode(one(1)).replace(b"one:", b"gone:"))


def test_a_local_class_with_slots(define):
    source = "def f():\n @dataclass(frozen=True, slots=True)\n class NAME: x: int\n return NAME\n"
    local = define("app", source + "NAME = f()")
    assert decode(encode(local(1))) == local(1)
    assert decode(encode(local(1)).replace(b"app:", b"gone:")) == local(1)


def test_a_script_is_one_module_under_both_its_names(define):
    cls = define("__mp_main__", f"{HEADS[0]}\n x: int")
    assert b'"__main__:' in encode(cls(1))
    assert decode(encode(cls(1))) == cls(1)


def test_a_generic_model_that_this_process_has_not_spelled(define):
    box = define("app", "T = TypeVar('T')\nclass NAME(BaseModel, Generic[T]):\n x: T")
    back = decode(encode(box[int](x=1)).replace(b"[int]", b"[float]"))
    assert type(back) is box[float]


def test_stored_data_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "not_imported.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UndecodableValue, match="import the module"):
        decode(b'{"$lw":"dataclass","class":"not_imported:Absent","fields":{}}')
    assert "not_imported" not in sys.modules


def test_simple_values_load_no_heavy_library():
    script = """
import sys, pathlib
from localworld.codec import decode, encode, failures
from localworld.codec.typecheck.conform import conform
decode(encode(conform(dict[str, list[pathlib.Path | None]], {"a": ["b"]}, "it")))
print({"pydantic", "numpy"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
