"""The World's log, on stderr: lines for people, or one JSON object a line."""

import io
import json
import logging
import os
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TextIO

import click

from localworld.cli import options

_LONGEST_UNFINISHED_LINE = 1 << 15  # characters

format_option = options.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    expose_value=False,  # `Logged` reads it
    help="Log lines for people, or one JSON object a line.",
)


class Logged(click.Command):
    """Looks for --log-format before it parses, so that wrong usage is reported in that format."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        chosen = os.environ.get("LOCALWORLD_LOG_FORMAT")
        for word, following in zip(args, [*args[1:], None], strict=False):
            flag, equals, value = word.partition("=")
            if flag == "--log-format":
                chosen = value if equals else following
        if chosen == "json" and "--help" not in args and not ctx.resilient_parsing:
            _log_everything_as_json()
        return super().parse_args(ctx, args)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        record.mark = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # the log's reader has gone, which must not stop the work
            # Looked up each time: a progress bar replaces it, to keep lines above itself.
            sys.stderr.write(f"{self.format(record)}\n")


class _Json(logging.Handler):
    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = json.dumps(_fields(record), default=str)  # ASCII, so safe for a terminal too
        except Exception:
            return self.handleError(record)
        with suppress(OSError):
            self._stream.write(f"{line}\n")
            self._stream.flush()


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    ours = vars(record) if record.name.partition(".")[0] == "localworld" else {}
    fields = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": ours["text"] if "text" in ours else record.getMessage().rstrip("\n"),
        "run": ours.get("run_id"),
        "step": ours.get("step"),
        "step_id": ours.get("step_id"),
    }
    if record.exc_info:
        fields["traceback"] = logging.Formatter().formatException(record.exc_info)
    return fields


class _Printed(io.TextIOBase):
    """Stands in for stdout or stderr, and makes a record of what is written outside logging."""

    encoding = "utf-8"
    errors = "backslashreplace"

    def __init__(self, name: str, original: TextIO, handler: logging.Handler) -> None:
        self.name = name
        self._original = original
        self._handler = handler
        self._unfinished = threading.local()

    def write(self, text: str) -> int:
        held: str = getattr(self._unfinished, "text", "") + text
        whole, _, rest = held.rpartition("\n")
        if len(rest) > _LONGEST_UNFINISHED_LINE:
            whole, rest = held, ""
        self._unfinished.text = rest
        if whole := whole.strip("\n"):
            # The main thread prints only why it gives up. With --workers 0 the others run the app.
            fatal = self.name == "stderr" and threading.current_thread() is threading.main_thread()
            level = logging.ERROR if fatal else logging.INFO
            self._handler.handle(logging.LogRecord(self.name, level, "", 0, whole, None, None))
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._original.fileno()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def _log_everything_as_json() -> None:
    # The last resort takes the records of uvicorn and the like, and leaves the root to the app.
    handler = logging.lastResort = _Json(sys.stderr)
    sys.stdout = _Printed("stdout", sys.stdout, handler)
    sys.stderr = _Printed("stderr", sys.stderr, handler)
    for name in ("uvicorn", "py.warnings"):
        logging.getLogger(name).addHandler(handler)
        logging.getLogger(name).propagate = False
    logging.captureWarnings(True)

    def uncaught(*error: Any) -> None:
        if error[0] is not SystemExit:
            text = f"uncaught {error[0].__name__}"
            handler.handle(logging.LogRecord("stderr", logging.ERROR, "", 0, text, None, error))

    sys.excepthook = uncaught
    threading.excepthook = lambda why: uncaught(why.exc_type, why.exc_value, why.exc_traceback)


def log_to_stderr(*, level: int, time_format: str) -> None:
    """What steps print or log is always shown; `level` applies to the World's own messages."""
    handler = logging.lastResort
    if not isinstance(handler, _Json):
        handler = _Stderr()
        handler.setFormatter(logging.Formatter("%(asctime)s %(mark)s%(message)s", time_format))
    logger = logging.getLogger("localworld")
    logger.addHandler(handler)
    logger.setLevel(level)
    logger.propagate = False  # with --workers 0, the app may give the root logger a handler too
    logging.getLogger("localworld.step").setLevel(logging.DEBUG)
