"""A call's arguments by parameter name: the form in which inputs are stored and compared.

What `*paths` gathers is a list under "*paths". What `**options` gathers keeps its own names, except
those that could be mistaken for a parameter, which are a dict under "**options".
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from inspect import Parameter
from typing import Any

from localworld.errors import InvalidInput
from localworld.text import printable


@dataclass(frozen=True, slots=True)
class Parameters:
    signature: inspect.Signature
    positional: tuple[str, ...]
    positional_only: frozenset[str]
    named: frozenset[str]  # all but the two that gather
    required: frozenset[str]
    rest: str | None  # "*args"
    rest_keywords: str | None  # "**kwargs"


@lru_cache(maxsize=4096)
def parameters_of(fn: Callable[..., Any]) -> Parameters:
    signature = inspect.signature(fn)

    def names(*kinds: object) -> list[str]:
        return [name for name, found in signature.parameters.items() if found.kind in kinds]

    positional = names(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    named = frozenset(positional + names(Parameter.KEYWORD_ONLY))
    return Parameters(
        signature=signature,
        positional=tuple(positional),
        positional_only=frozenset(names(Parameter.POSITIONAL_ONLY)),
        named=named,
        required=frozenset(n for n in named if signature.parameters[n].default is Parameter.empty),
        rest=next((f"*{name}" for name in names(Parameter.VAR_POSITIONAL)), None),
        rest_keywords=next((f"**{name}" for name in names(Parameter.VAR_KEYWORD)), None),
    )


def by_name(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments as passed, without defaults, in the order of the signature."""
    parameters = parameters_of(fn)
    named = dict(zip(parameters.positional, args, strict=False))
    if len(args) > len(named):
        if parameters.rest is None:
            raise _misfit(fn, f"too many arguments: {len(args)} for {len(named)} positional")
        named[parameters.rest] = list(args[len(named) :])
    if kwargs:
        _add_keywords(fn, parameters, named, kwargs)
    _check_required(fn, parameters, named)
    return named


def _add_keywords(
    fn: Callable[..., Any], parameters: Parameters, named: dict[str, Any], kwargs: Mapping[str, Any]
) -> None:
    left = dict(kwargs)
    for name in parameters.signature.parameters:
        if name in left and name in parameters.named and name not in parameters.positional_only:
            if name in named:
                raise _misfit(fn, f"the argument {name!r} is given twice")
            named[name] = left.pop(name)
    for name, value in left.items():
        if parameters.rest_keywords is None or not isinstance(name, str):
            raise _misfit(fn, f"unexpected keyword argument {name!r}")
        if name in parameters.named or name.startswith("*"):
            named.setdefault(parameters.rest_keywords, {})[name] = value
        else:
            named[name] = value


def spread(
    fn: Callable[..., Any], named: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The inverse of `by_name`, for a function that may have changed since."""
    parameters = parameters_of(fn)
    _check_required(fn, parameters, named)
    kwargs = dict(named)
    rest = kwargs.pop(parameters.rest, ()) if parameters.rest else ()
    args = []
    for name in parameters.positional:
        if name in kwargs:
            args.append(kwargs.pop(name))
        elif rest or not parameters.positional_only.isdisjoint(kwargs):
            args.append(parameters.signature.parameters[name].default)  # holds the place
        else:
            break
    for name in kwargs:
        gathered = parameters.rest_keywords and (
            name[:1] != "*" or name == parameters.rest_keywords
        )
        if name not in parameters.named and not gathered:
            raise _misfit(fn, f"unexpected argument {name!r}")
    if parameters.rest_keywords:
        kwargs.update(kwargs.pop(parameters.rest_keywords, {}))
    return (*args, *rest), kwargs


def _check_required(
    fn: Callable[..., Any], parameters: Parameters, named: Mapping[str, Any]
) -> None:
    if not named.keys() >= parameters.required:
        absent = parameters.required - named.keys()
        missing = ", ".join(repr(n) for n in parameters.signature.parameters if n in absent)
        raise _misfit(fn, f"missing a required argument: {missing}")


def function_name(fn: Callable[..., Any]) -> str:
    return getattr(fn, "__name__", type(fn).__name__)


def _misfit(fn: Callable[..., Any], problem: str) -> InvalidInput:
    listed = parameters_of(fn).signature.parameters.values()
    bare = inspect.Signature([Parameter(found.name, found.kind) for found in listed])
    return InvalidInput(printable(f"{function_name(fn)}{bare}: {problem[:200]}"))
