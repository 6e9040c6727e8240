"""Reading annotations at run time, where a name may be a string, an alias or missing."""

import builtins
import inspect
import sys
import typing
from dataclasses import InitVar
from functools import lru_cache
from types import CodeType
from typing import Any, ForwardRef, TypeVar, get_args, get_origin

_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")


class Scope(dict[Any, Any]):
    """What names and type variables mean where an annotation was written."""

    def __init__(self, names: dict[str, Any]) -> None:
        super().__init__()
        self._names = names

    def __missing__(self, name: str) -> Any:
        # A name imported only under TYPE_CHECKING allows anything.
        return self._names.get(name, vars(builtins).get(name, Any))

    @classmethod
    def of_module(cls, name: str | None) -> "Scope":
        return cls(getattr(sys.modules.get(name or ""), "__dict__", {}))

    def inside(self, owner: Any, arguments: tuple[Any, ...]) -> "Scope":
        """The scope of a class or alias, to which this scope gave the type arguments."""
        scope = Scope.of_module(owner.__module__)
        if isinstance(owner, type):
            scope.update({k: v for k, v in vars(owner).items() if isinstance(v, type)})
            scope[owner.__name__] = owner
        scope.update({p.__name__: p for p in getattr(owner, "__type_params__", ())})
        variables = getattr(owner, "__parameters__", ())
        scope.update({v: (given, self) for v, given in zip(variables, arguments, strict=False)})
        return scope


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(text, "<annotation>", "eval")


def resolve(annotation: Any, scope: Scope) -> tuple[Any, Scope]:
    """See through everything that only stands for another annotation."""
    for _ in range(32):  # names may stand for each other in a circle
        origin = get_origin(annotation)
        if isinstance(annotation, str):
            try:
                annotation = eval(_compiled(annotation), {}, scope)
            except Exception:  # free text, or an attribute of a missing name
                break
        elif isinstance(annotation, ForwardRef):
            annotation = annotation.__forward_arg__
        elif isinstance(annotation, TypeVar):
            annotation, scope = scope.get(annotation, (annotation.__bound__ or Any, scope))
        elif isinstance(annotation, InitVar):
            annotation = annotation.type
        elif isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        elif type(alias := origin or annotation).__name__ == "TypeAliasType":
            scope = scope.inside(alias, get_args(annotation))
            try:
                annotation = alias.__value__
            except NameError:
                break
        elif getattr(origin, "_name", None) in _QUALIFIERS:
            annotation = get_args(annotation)[0]
        else:
            return type(None) if annotation is None else annotation, scope
    return Any, scope


def field_annotations(
    cls: type, arguments: tuple[Any, ...], scope: Scope
) -> dict[str, tuple[Any, Scope]]:
    """Each field's annotation, with the scope of the class that declared it."""
    found = {}
    for base in reversed(cls.__mro__):
        if declared := inspect.get_annotations(base):
            inner = scope.inside(base, arguments if base is cls else ())
            found.update({name: (annotation, inner) for name, annotation in declared.items()})
    return found


def show(annotation: Any) -> str:
    if isinstance(annotation, type):
        return "None" if annotation is type(None) else annotation.__name__
    return repr(annotation).replace("typing.", "").replace("collections.abc.", "")
