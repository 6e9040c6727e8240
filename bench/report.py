"""The figures as Markdown."""

from collections.abc import Iterable, Sequence

from bench.field import HUEY, TEMPORAL
from bench.measure import Figure
from bench.races import Result


def number(value: float, unit: str) -> str:
    return f"{value:,.{2 if not unit or value < 10 else 1 if value < 100 else 0}f}"


def median(figure: Figure) -> str:
    return f"{number(figure.median, figure.unit)} {figure.unit}".strip()


def markdown(results: list[Result], figures: list[Figure], notes: Iterable[str]) -> str:
    lanes = [(result.title, lane) for result in results for lane in result.lanes]
    notes = list(notes)
    if any(lane.contender is HUEY for _, lane in lanes):
        notes.append("Huey deletes a task as it takes it, so a crash loses the run that it was in.")
    if any(lane.contender is TEMPORAL for _, lane in lanes):
        notes.append("Temporal's dev server on a SQLite file is not its production setup.")
    if any("(only " in lane.figure.name for _, lane in lanes):
        notes.append('"only N": a slow peer ran N steps or runs, and its rate is compared.')
    compared = [
        (
            result.title + each.ours.figure.name.removeprefix("localworld"),
            median(each.ours.figure),
            f"{each.other.figure.name}, {median(each.other.figure)}",
            median(each.ratio),
            _spread(each.ratio),
            each.ratio.verdict,
        )
        for result in results
        for each in result.comparisons
    ]
    sections = [
        _table(
            "Every contender",
            ("Workload", "Contender", "Median", "Range"),
            [(title, lane.figure.name, *_cells(lane.figure)) for title, lane in lanes],
        ),
        _table(
            "Against the best peer, or the pool",
            ("Workload", "localworld", "Against", "Times as fast", "Range", "Target"),
            compared,
        ),
        _table(
            "Other figures",
            ("Figure", "Median", "Range", "Target"),
            [(figure.name, *_cells(figure), figure.verdict) for figure in figures],
        ),
        "\n".join(f"- {note}" for note in notes),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _cells(figure: Figure) -> tuple[str, str]:
    return median(figure), _spread(figure)


def _spread(figure: Figure) -> str:
    if len(figure.samples) == 1:
        return ""
    low, high = (number(end(figure.samples), figure.unit) for end in (min, max))
    return f"{low} to {high}"


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    lines = (" | ".join(map(str.ljust, row, widths)) for row in (header, rule, *rows))
    return f"## {title}\n\n" + "\n".join(f"| {line} |" for line in lines)
