"""A workflow's arguments, from the words of a command line."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from localworld.cli.output.terminal import clip
from localworld.codec import MAX_BYTES
from localworld.codec.typed_text import DECIMAL, as_text, json_or_text, load_json
from localworld.errors import InvalidInput, TooLarge

if TYPE_CHECKING:
    from localworld.workers.protocol import Parameter

_NEGATIVE = re.compile(r"-(\.?\d|Infinity$)")
_NOT_AN_OPTION = "\0"  # no real word contains it
_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_KEYWORD = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


class WithArguments(click.Command):
    """A command among whose arguments -5 is a number, while a mistyped option is still refused."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with_value = {
            flag
            for param in self.params
            if isinstance(param, click.Option) and not param.is_flag
            for flag in param.opts
        }
        marked = [
            _NOT_AN_OPTION + word if _NEGATIVE.match(word) and before not in with_value else word
            for before, word in zip(["", *args], args, strict=False)
        ]
        rest = super().parse_args(ctx, marked)
        for param in self.params:
            if isinstance(param, click.Argument) and (
                given := ctx.params.get(name := str(param.name))
            ):
                ctx.params[name] = _unmark(given) if param.nargs == 1 else [*map(_unmark, given)]
        return rest


def _unmark(word: str) -> str:
    return word.removeprefix(_NOT_AN_OPTION)


def parse_arguments(
    parameters: Sequence[Parameter], args: Sequence[str], kwargs: Mapping[str, str]
) -> tuple[list[Any], dict[str, Any]]:
    """Plain JSON values, files and folders. Whether they fit is for the World to say."""
    by_kind = {parameter["kind"]: parameter for parameter in parameters}
    by_index = dict(enumerate(p for p in parameters if p["kind"] in _POSITIONAL))
    by_name = {p["name"]: p for p in parameters if p["kind"] in _KEYWORD}
    return (
        [
            parse_word(word, by_index.get(index, by_kind.get("VAR_POSITIONAL")))
            for index, word in enumerate(args)
        ],
        {
            name: parse_word(word, by_name.get(name, by_kind.get("VAR_KEYWORD")))
            for name, word in kwargs.items()
        },
    )


def parse_word(word: str, parameter: Parameter | None = None) -> Any:
    """A hook's payload has no `parameter`: only the workflow knows its type."""
    if parameter is not None and (kinds := parameter.get("snapshots")):
        from localworld.codec.files import File, Folder

        if (path := as_text(word, parameter["annotation"])) is None:
            return None
        path = os.path.expanduser(path)
        is_folder = "File" not in kinds or ("Folder" in kinds and os.path.isdir(path))
        return Folder(path) if is_folder else File(path)
    if parameter is not None and (parameter["text"] or DECIMAL.fullmatch(parameter["annotation"])):
        is_file = word.startswith("@") and word.lower().endswith(".json")
        return _read(word[1:]) if is_file else as_text(word, parameter["annotation"])
    if word.startswith("@"):
        return _read(word[1:])
    return json_or_text(word, f"the argument {clip(word, 60)}")


def _read(path: str) -> Any:
    try:
        with open(os.path.expanduser(path), "rb") as file:  # the shell leaves a ~ after @
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(
            f"cannot read @{path}: {error.strerror}. "
            f"If you mean the text itself, write '\"@{path}\"'"
        ) from None
    if len(data) > MAX_BYTES:
        raise TooLarge(
            f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a value; "
            "give the parameter the type lw.File, and read it in a step"
        )
    if not data.strip():
        raise InvalidInput(f"{path} is empty; it must hold one JSON value")
    return load_json(data, path)
