"""Stalls: why a run cannot go on, in words that say what the history and the code each have."""

import sys
from collections.abc import Mapping
from os.path import commonprefix
from typing import Any

from localworld.blobs.envelope import unwrap

# Raise this with any change that makes the same code and events give other commands.
# 2: `dispose` waits for its record, the arguments of children and continuations are checked, and
# a retry leaves out the payloads that do not fit their hook.
RULES = 2
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_SHOWN_CHARACTERS = 160
_LEAD_CHARACTERS = 40
_ACTIONS = {
    "step_cancel_requested": "the cancellation of a step",
    "wait_created": "a sleep or timeout",
    "wait_cancelled": "the cancellation of a sleep or timeout",
    "child_cancel_requested": "the cancellation of a child",
    "hook_disposed": "the disposal of a hook",
    "hook_responded": "a webhook's response",
    "rollback_started": "the start of rollbacks",
    "run_continued": "continue_as_new",
    "run_completed": "the workflow's return",
    "run_cancelled": "the end of the cancelled workflow",
}


class Stall(Exception):
    """Raised only between turns of the workflow's code, which therefore cannot catch it."""


def describe(type: str, data: Mapping[str, Any]) -> str:
    if type == "step_created":
        return f"step {data['name']}"
    if type == "child_created":
        how = "the start of" if data.get("detached") else "a call of"
        return f"{how} workflow {data['workflow']}"
    if type in ("hook_created", "hook_conflict"):
        if data.get("generated"):
            return "a webhook" if "webhook" in data else "a hook with a generated token"
        return f"the hook {_excerpt(data['token'], 0)!r}"
    if type == "patch_recorded":
        return f"the patch {data['name']!r}"
    if type == "attr_set":
        return f"the attributes {_excerpt(repr(data['attributes']), 0)}"
    if type == "run_failed":
        error = data["error"]
        return f"a failure ({_excerpt(error['type_name'] + ': ' + error['message'], 0)})"
    return _ACTIONS.get(type, type)


def contrast(recorded: bytes, asked: bytes) -> tuple[str, str]:
    """Both inputs, cut down to where they first differ."""
    texts = [unwrap(payload)[1].decode(errors="replace") for payload in (recorded, asked)]
    shared = len(commonprefix(texts))  # noqa: RUF071 (these are no paths)
    start = shared - _LEAD_CHARACTERS if shared > _SHOWN_CHARACTERS - _LEAD_CHARACTERS else 0
    return _excerpt(texts[0], start), _excerpt(texts[1], start)


def _excerpt(text: str, start: int) -> str:
    end = start + _SHOWN_CHARACTERS
    return ("..." if start else "") + text[start:end] + ("..." if end < len(text) else "")


def likely_cause(started: Mapping[str, Any]) -> str:
    """The likely cause of a divergence, given the data of run_started."""
    if (python := started.get("python", PYTHON)) != PYTHON:
        return f"The likely cause: the run started on Python {python}, and this is {PYTHON}"
    if (rules := started.get("rules", RULES)) != RULES:
        return (
            f"The likely cause: the run started under version {rules} of localworld's replay "
            f"rules, and this is version {RULES}"
        )
    return "The workflow's code has changed, or depends on something outside its history"
