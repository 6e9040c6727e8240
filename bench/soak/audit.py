"""Compares what callers and steps saw with what the World has stored."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import localworld as lw
from bench.soak import app
from bench.soak.load import Acknowledged
from localworld.maintenance.verify.verification import verify

Diary = dict[tuple[str, str], list[dict]]
_STEPS = {"job": 4, "branch": 4}


def read_diary(folder: Path) -> Diary:
    """Each step's notes, in order."""
    diary = defaultdict(list)
    for line in (folder / app.DIARY).read_text().splitlines():
        note = json.loads(line)
        diary[note["run"], note["step"]].append(note)
    return diary


def records(client: lw.Client, acknowledged: list[Acknowledged], diary: Diary) -> Iterator[str]:
    runs = {run.id: run for run in client.runs()}
    if len(runs) != 2 * len(acknowledged):
        yield f"{len(acknowledged)} jobs with a child each have left {len(runs)} runs"
    recorded = set()
    for run in runs.values():
        info, steps = run.info(), run.steps()
        if info.status != "completed" or len(steps) != _STEPS[info.workflow]:
            yield f"run {run.id} is {info.status}, with {len(steps)} steps"
            continue
        recorded |= {_mark(step) for step in steps}
        events = Counter((event.type, event.subject) for event in run.events(payloads=False))
        streamed = set(run.stream())
        for step in steps:
            problems = list(_step(step, events, diary.get((run.id, step.id), [])))
            if step.name == "compute" and step.output not in streamed:
                problems.append("lost the chunk that it wrote")
            yield from (f"step {step.id} of {run.id} {problem}" for problem in problems)
    for seen in acknowledged:
        if seen.run_id not in runs or runs[seen.run_id].info().output != seen.result:
            yield f"run {seen.run_id} no longer has the result that its caller got"
        if seen.result["received"] != seen.payloads:
            yield f"run {seen.run_id} was sent {seen.payloads}, and got {seen.result['received']}"
    for (run_id, step_id), notes in diary.items():
        if not {mark for note in notes for mark in note.get("after", [])} <= recorded:
            yield f"step {step_id} of {run_id} was given a result that was later lost"


def _mark(step: lw.StepDetails) -> str:
    return step.output[0] if step.name == "pack" else step.output


def _step(step: lw.StepDetails, events: Counter, notes: list[dict]) -> Iterator[str]:
    marks = [note["mark"] for note in notes if note["kind"] == "began"]
    if marks[-1:] != [_mark(step)] or events["step_completed", step.id] != 1:
        yield "ran again after its result was recorded"
    if len(marks) > events["step_started", step.id]:
        yield "ran more often than its log says"
    saved = 0
    for note in notes:
        if note["kind"] == "overlap":
            yield "ran while a process of an earlier execution was alive"
        elif note["kind"] == "damaged":
            yield "was handed a blob with the wrong bytes"
        elif note["kind"] == "saved":
            saved = note["part"]
        elif note["kind"] == "resumed" and note["part"] < saved:
            yield f"resumed from checkpoint {note['part']}, though it had saved {saved}"


def blobs(dir: Path) -> Iterator[str]:
    """A closed World has each blob that its runs need, whole, and no other."""
    checked = verify(lw.Config(dir=dir))
    yield from (f"{each.where} {each.problem}" for each in checked.damage)
    if (stored := len(list(dir.glob(f"blobs/{'?' * 64}")))) != checked.blobs:
        yield f"{stored} blobs are stored, and the runs need {checked.blobs}"


def files(dir: Path, temp: Path) -> Iterator[str]:
    """What a closed World whose runs have all ended should not hold."""
    for pattern in (
        "**/*.tmp",
        "journal/*",
        "queue/*",
        "checkpoints/*/*",
        "unclosed",
        "blobs/tmp/*",
    ):
        yield from (f"{path} is left" for path in dir.glob(pattern))
    yield from (f"{path} is left" for path in temp.iterdir())
