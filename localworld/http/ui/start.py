"""The form that starts a run, made from the workflow's parameters.

The ID of the run that a form starts is in the form's address. Back and a reload return to that
address, where a hidden field would be made anew, so no second sending starts a second run.
"""

from typing import Any

from starlette.responses import Response

from localworld.codec.typed_text import DECIMAL, as_text, json_or_text
from localworld.errors import InvalidInput, LocalWorldError, RunExists, WorkflowNotFound
from localworld.http.ui.page_request import PageRequest
from localworld.http.ui.rendering import redirect, render, url
from localworld.ipc.frames import Message
from localworld.model.names import new_id
from localworld.units import seconds


async def _workflows(request: PageRequest) -> dict[str, Message]:
    return {spec["name"]: spec for spec in (await request.call("workflows.list"))["items"]}


def _chosen(workflows: dict[str, Message], name: str) -> Message:
    if name not in workflows:
        raise WorkflowNotFound(f"there is no workflow {name[:200]!r}")
    return workflows[name]


async def show(request: PageRequest) -> Response:
    if run_id := request.option("form"):
        return await _form(request, run_id)
    return redirect(url("start", workflow=request.option("workflow"), form=new_id("wrun")))


async def _form(
    request: PageRequest, run_id: str, error: LocalWorldError | None = None
) -> Response:
    workflows = await _workflows(request)
    name = request.option("workflow") or min(workflows, default=None)
    return render(
        "start",
        error.status if error else 200,
        workflows=sorted(workflows),
        spec=name and _chosen(workflows, name),
        form=request.form,
        form_id=run_id,
        problem=error and str(error),
    )


async def submit(request: PageRequest) -> Response:
    form, run_id = request.form, request.option("form") or new_id("wrun")
    typed_id = form.get("run_id", "").strip()
    try:
        spec = _chosen(await _workflows(request), request.need("workflow"))
        args, kwargs = _arguments(spec["parameters"], form)
        run = await request.call(
            "runs.create",
            workflow=spec["name"],
            args=await request.encode(args, "the arguments", wrapped=True),
            kwargs=await request.encode(kwargs, "the arguments", wrapped=True),
            id=typed_id or run_id,
            attributes=_attributes(form.get("run_attributes", "")),
            delay=seconds("the delay", form.get("delay", "").strip() or 0),
        )
    except LocalWorldError as error:
        if isinstance(error, RunExists) and not typed_id:
            used = RunExists(
                f"This form has already started the run {run_id}, with other input. "
                "Press Start run again to start another."
            )
            return await _form(request, new_id("wrun"), used)
        return await _form(request, run_id, error)
    return redirect(url("run", id=run["id"], done=None if run["created"] else "existed"))


def _arguments(parameters: list[Message], form: dict[str, str]) -> tuple[list[Any], dict[str, Any]]:
    """An empty field is left out, so that the default applies."""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    gap = None
    for parameter in parameters:
        name, kind = parameter["name"], parameter["kind"]
        typed = form.get(f"arg:{name}", "")
        if not (typed if parameter["text"] else typed.strip()):
            if parameter["required"]:
                raise InvalidInput(f"{name} is required")
            gap = gap or name
        elif kind == "VAR_KEYWORD":
            more = _gathered(name, typed, dict, "object")
            if twice := kwargs.keys() & more.keys():
                raise InvalidInput(f"{min(twice)} is given twice")
            kwargs |= more
        elif kind == "KEYWORD_ONLY" or (gap and kind == "POSITIONAL_OR_KEYWORD"):
            kwargs[name] = _value(parameter, typed)
        elif gap:
            raise InvalidInput(f"{name} is passed by position, so {gap} needs a value too")
        elif kind == "VAR_POSITIONAL":
            args += _gathered(name, typed, list, "array")
        else:
            args.append(_value(parameter, typed))
    return args, kwargs


def _gathered(name: str, typed: str, kind: type, called: str) -> Any:
    if not isinstance(value := json_or_text(typed.strip(), name), kind):
        raise InvalidInput(f"{name} must be a JSON {called}")
    return value


def _value(parameter: Message, typed: str) -> Any:
    """As the command line reads a word, except that @ names no file."""
    if DECIMAL.fullmatch(parameter["annotation"]):
        typed = typed.strip()
    elif not parameter["text"]:
        return json_or_text(typed.strip(), parameter["name"])
    return as_text(typed, parameter["annotation"])


def _attributes(typed: str) -> dict[str, str]:
    attributes = {}
    for line in filter(str.strip, typed.split("\n")):
        name, equals, value = map(str.strip, line.partition("="))
        if not equals:
            raise InvalidInput(f"write an attribute as name=value, not {line[:100]!r}")
        if name in attributes:
            raise InvalidInput(f"the attribute {name[:100]!r} is given twice")
        attributes[name] = value
    return attributes
