"""From a template to a reply, with users' text escaped."""

import time
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from starlette.responses import Response

from localworld.errors import Failure
from localworld.http.exchange import HEADERS
from localworld.text import printable
from localworld.units import moment, show_duration, show_size

if TYPE_CHECKING:
    from jinja2 import Environment

PAGE_HEADERS = HEADERS | {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "same-origin",  # with no-referrer, a form's Origin would be "null"
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
}


def url(page: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"./{page}?{urlencode(given, errors='replace')}" if given else f"./{page}"


def redirect(to: str) -> Response:
    return Response(status_code=303, headers=PAGE_HEADERS | {"location": to})


def render(template: str, code: int = 200, /, **context: Any) -> Response:
    page = _environment().get_template(f"{template}.html").render(context, now=time.time())
    return Response(page.encode(errors="backslashreplace"), code, PAGE_HEADERS, "text/html")


def _shown(value: object) -> object:
    """What is marked up already passes, as does `typed|e`, which must come back unchanged."""
    if type(value) is str:
        return printable(value, indent="")
    return "" if value is None else value


def _causes(failure: Failure) -> list[Failure]:
    """The error and its causes, except those whose traceback an earlier one quotes."""
    chain = [failure]
    while "cause" in failure:
        failure = failure["cause"]
        own = failure.get("traceback", "").strip()
        if not own or not any(own in earlier.get("traceback", "") for earlier in chain):
            chain.append(failure)
    return chain


@cache
def _environment() -> "Environment":
    import jinja2  # here, since many a World is never looked at

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("localworld.http.ui"),
        autoescape=True,
        finalize=_shown,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["url"] = url
    environment.filters |= {
        "causes": _causes,
        "duration": lambda seconds: "" if seconds is None else show_duration(max(seconds, 0)),
        "size": lambda size: "" if size is None else show_size(size),
        "number": lambda number: f"{number:,.10g}",
        "moment": moment,
    }
    return environment
