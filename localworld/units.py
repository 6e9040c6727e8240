"""Durations and sizes, as people type and read them."""

import math
import re
from datetime import UTC, datetime, timedelta

from localworld.errors import InvalidInput

Duration = float | timedelta

_QUANTITY = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", re.IGNORECASE | re.ASCII)
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
LONGEST_SECONDS = 1000 * 365 * 86400


def seconds(what: str, duration: Duration | str) -> float:
    """From seconds, a `timedelta`, or text such as "90", "15m" or "30d"."""
    value: object = duration
    if isinstance(duration, timedelta):
        value = duration.total_seconds()
    elif isinstance(duration, str) and (found := _QUANTITY.fullmatch(duration)):
        value = float(found[1]) * _SECONDS.get(found[2], math.nan)
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise InvalidInput(
            f"{what} must be a duration such as 90, '15m', '2h' or '30d', not {duration!r}"
        )
    if not 0 <= value <= LONGEST_SECONDS:
        raise InvalidInput(f"{what} must be between 0 and 1,000 years, not {duration!r}")
    return float(value)


def size_in_bytes(what: str, size: float | str) -> int:
    """From bytes, or text such as "512MB" or "2 GiB"."""
    value: object = size
    if isinstance(size, str) and (found := _QUANTITY.fullmatch(size)):
        value = float(found[1]) * _BYTES.get(found[2].lower(), math.nan)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1 <= value < 2**63:
        raise InvalidInput(f"{what} must be a size such as '512MB' or '2 GiB', not {size!r}")
    return int(value)


def moment(epoch_seconds: float) -> datetime:
    """In UTC, and within `datetime`'s range, which even `datetime.max` leaves as a float."""
    try:
        return datetime.fromtimestamp(epoch_seconds, UTC)
    except (ValueError, OverflowError, OSError):
        return (datetime.max if epoch_seconds > 0 else datetime.min).replace(tzinfo=UTC)


def show_duration(duration: float) -> str:
    if duration < 1:
        return f"{duration * 1000:.0f} ms"
    if duration < 60:
        return f"{duration:.3g} s"
    minutes, second = divmod(round(duration), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    if day:
        return f"{day} d {hour} h"
    return f"{hour} h {minute} min" if hour else f"{minute} min {second} s"


def show_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
