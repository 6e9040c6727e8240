"""Taking dataclasses, named tuples and pydantic models apart, and putting them together.

No constructor or validator runs on the way back: it has run once, and its result is what is stored.
"""

import dataclasses
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

from localworld.codec.tags import Node, brief, part, type_name
from localworld.errors import UndecodableValue

Fields = dict[str, Any]
Defaults = dict[str, Callable[[Fields], Any] | None]  # from the fields before it; None if required


def fields_of(kind: str, value: Any) -> Fields:
    if kind == "namedtuple":
        return dict(zip(value._fields, value, strict=True))
    if kind == "dataclass":
        names = defaults_of(kind, value.__class__)
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    state = vars(value)
    declared = {name: state[name] for name in type(value).model_fields if name in state}
    return declared | (value.__pydantic_private__ or {})


def attributes_of(value: Any, fields: Fields) -> Fields:
    """What an instance holds beside its fields, such as what `__post_init__` worked out."""
    return {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name not in fields
        and name != "__orig_class__"
        and not isinstance(getattr(type(value), name, None), cached_property)
    }


@lru_cache(maxsize=1024)
def defaults_of(kind: str, cls: Any) -> Defaults:
    """Every field of the class, in order."""
    if kind == "namedtuple":
        given = getattr(cls, "_field_defaults", {})
        return {name: _constant(given[name]) if name in given else None for name in cls._fields}
    if hasattr(cls, "__pydantic_fields__"):  # pydantic's dataclasses too
        fields = cls.__pydantic_fields__.items()
        defaults: Defaults = {
            name: None if field.is_required() else partial(_model_default, field)
            for name, field in fields
            if not field.init_var
        }
        for name, private in getattr(cls, "__private_attributes__", {}).items():
            defaults[name] = _private_default(private)
        return defaults
    return {field.name: _dataclass_default(field) for field in dataclasses.fields(cls)}


def _constant(value: object) -> Callable[[Fields], Any]:
    return lambda _: value


def _dataclass_default(field: dataclasses.Field[Any]) -> Callable[[Fields], Any] | None:
    if (factory := field.default_factory) is not dataclasses.MISSING:
        return lambda _: factory()
    return None if field.default is dataclasses.MISSING else _constant(field.default)


def _model_default(field: Any, earlier: Fields) -> Any:
    return field.get_default(call_default_factory=True, validated_data=earlier)


def _private_default(private: Any) -> Callable[[Fields], Any] | None:
    from pydantic_core import PydanticUndefined

    if private.default_factory is not None:
        return lambda _: private.default_factory()
    return None if private.default is PydanticUndefined else lambda _: private.get_default()


@lru_cache(maxsize=1024)
def _adapter(cls: Any, name: str) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(cls.model_fields[name].annotation)


def dump_field(cls: Any, name: str, value: object) -> Any:
    """pydantic's JSON for a field such as a URL, or None unless that gives the value back."""
    try:
        adapter = _adapter(cls, name)
        dumped = adapter.dump_python(value, mode="json", warnings=False)
        back = adapter.validate_python(dumped)
        return dumped if back == value and repr(back) == repr(value) else None
    except Exception:  # the caller reports the value as unsupported
        return None


def rebuild(kind: str, cls: Any, node: Node, walk: Callable[[Any], Any]) -> Any:
    stored = {name: walk(item) for name, item in part(node, "fields", dict).items()}
    for name in _optional(node, "dumped", list):
        stored[name] = _adapter(cls, name).validate_python(stored[name])
    fields = _complete(kind, cls, stored, _optional(node, "unset", list))
    if kind == "model":
        return _rebuild_model(cls, fields, node, walk)
    value = tuple.__new__(cls, fields.values()) if kind == "namedtuple" else _blank(cls)
    if kind == "dataclass":
        for name, item in fields.items():
            object.__setattr__(value, name, item)
    if attributes := stored_attributes(node):
        vars(value).update(walk(attributes))
    return value


def stored_attributes(node: Node) -> Node:
    """Version 0.1.0 wrote them under "attributes"."""
    attributes: Node = _optional(node, "vars" if "vars" in node else "attributes", dict)
    return attributes


def _optional(node: Node, key: str, kind: type) -> Any:
    return part(node, key, kind) if key in node else kind()


def _blank(cls: Any) -> Any:
    return BaseException.__new__(cls) if issubclass(cls, BaseException) else object.__new__(cls)


def _complete(kind: str, cls: Any, stored: Fields, unset: list[str]) -> Fields:
    defaults = defaults_of(kind, cls)
    if gone := sorted(stored.keys() - defaults.keys()):
        raise UndecodableValue(
            f"the stored {type_name(cls)} has the field {brief(gone[0])}, which the class lacks"
        )
    fields: Fields = {}
    for name, default in defaults.items():
        if name in stored:
            fields[name] = stored[name]
        elif name in unset and kind != "namedtuple":
            continue
        elif default is not None:
            fields[name] = default(fields)
        else:
            raise UndecodableValue(
                f"the stored {type_name(cls)} lacks the field {name!r}; give that field a default"
            )
    return fields


def _rebuild_model(cls: Any, fields: Fields, node: Node, walk: Callable[[Any], Any]) -> Any:
    private = {name: fields.pop(name) for name in cls.__private_attributes__ if name in fields}
    extra = dict(walk(_optional(node, "extra", dict)))
    given = (fields.keys() & node["fields"].keys()) | extra.keys()
    value = object.__new__(cls)
    object.__setattr__(value, "__dict__", fields)
    state = {
        "__pydantic_fields_set__": given - set(_optional(node, "defaulted", list)),
        "__pydantic_extra__": extra if extra or cls.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": private if cls.__private_attributes__ else None,
    }
    for name, item in state.items():
        # A RootModel has the last two as class attributes, which must not enter its __dict__.
        if item is not None or not cls.__pydantic_root_model__:
            object.__setattr__(value, name, item)
    return value
