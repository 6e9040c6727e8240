"""A worker process that lives for one job: to write a stored table as Parquet.

A pandas table is stored as a pickle. Only the classes that pandas builds its tables of are loaded
here, so one that holds objects of other kinds is not converted.
"""

import sys
from importlib import import_module
from pickle import UnpicklingError
from typing import Any
from zoneinfo import ZoneInfo

import orjson

from localworld.blobs.opening import open_store
from localworld.codec import ValueContext, decode

_PACKAGES = ("numpy", "pandas", "pyarrow")
_OTHERS = {
    "builtins": ("slice", "complex", "range"),
    "datetime": ("date", "time", "datetime", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "pytz": ("_p", "_UTC"),
    "zoneinfo": ("ZoneInfo",),
}
_CLASSES = ("Index", "Array", "Dtype", "DType", "Manager", "DataFrame", "Series", "Categorical")
_NAMES = {"ndarray", "dtype", "scalar", "_reconstruct", "NA", "NaT", "py_buffer", "type_for_alias"}
_NAMES |= {
    "_restore_array",
    "chunked_array",
    "_new_Index",
    "_new_DatetimeIndex",
    "_new_IntervalIndex",
}


def _find(module: str, name: str) -> Any:
    if (module, name) == ("builtins", "getattr"):
        return _zone_loader
    if name in _OTHERS.get(module, ()):
        return getattr(import_module(module), name)
    if module.partition(".")[0] in _PACKAGES and "." not in name:
        found = getattr(import_module(module), name)
        is_time = module.startswith("pandas._libs.tslibs") and isinstance(found, type)
        if is_time or name in _NAMES or "_unpickle" in name or name.endswith(_CLASSES):
            return found
    raise UnpicklingError(f"{module}.{name} is no part of a table")


def _zone_loader(owner: object, name: str) -> Any:
    """A time zone's pickle asks for `getattr`."""
    if owner is not ZoneInfo or name != "_unpickle":
        raise UnpicklingError(f"the attribute {name} is no part of a table")
    return getattr(owner, name)


def main() -> None:
    location, _, payload = sys.stdin.buffer.read().partition(b"\n")
    context = ValueContext(open_store(orjson.loads(location)), True, find_class=_find)
    table, file = decode(payload, context), sys.stdout.buffer
    package = type(table).__module__.partition(".")[0]
    if package == "pyarrow":
        import pyarrow.parquet

        columns = table if hasattr(table, "schema") else {"values": table}
        pyarrow.parquet.write_table(pyarrow.table(columns), file)
        return
    if type(table).__name__ == "Series":
        table = table.to_frame("values" if table.name is None else table.name)
    if package == "polars":
        table.write_parquet(file)
    else:
        table.to_parquet(file)
