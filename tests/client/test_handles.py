import asyncio
import dataclasses
import enum
import inspect
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import localworld as lw
from tests.harness import PATIENCE


@lw.step(retries=1, backoff=(0.001, 0.001))
def halve(amount: Decimal) -> Decimal:
    if lw.step_info().attempt == 1:
        raise ValueError("once") from KeyError("why")
    return amount / 2


@lw.step
def keep(n: int) -> int:
    return n


@lw.workflow
async def share(amount: Decimal, *, note: str = "") -> tuple[Decimal, str]:
    return await halve(amount), note


@lw.workflow
async def fan(n: int) -> int:
    return sum(await asyncio.gather(*map(keep, range(n))))


@lw.workflow
async def nap() -> None:
    await lw.sleep(3600)


@lw.workflow
async def doomed() -> None:
    await halve.options(retries=0)(Decimal(1))


@pytest.fixture
def client(tmp_path):
    config = lw.Config(dir=tmp_path / "world", workers=0)
    with lw.World.open(config, lw.Runners(share, fan, nap, doomed)) as world:
        yield lw.Client(world)


def test_a_workflow_its_binding_and_its_name_start_the_same_run(client):
    runs = [
        client.start(share, Decimal(3), kwargs={"note": "n"}, id="one"),
        client.start(share.bind(Decimal(3), note="n"), id="one"),
        client.start("share", kwargs={"amount": Decimal(3), "note": "n"}, id="one"),
    ]
    assert [run.result(PATIENCE) for run in runs] == [(Decimal("1.5"), "n")] * 3
    assert [run.id for run in client.runs(workflow=share)] == ["one"]


def test_mistakes_are_named_and_store_nothing(client):
    for message, mistake in {
        "@workflow": lambda: client.start(keep, 1),
        "not to both": lambda: client.start(fan.bind(1), 2),
        "must not be empty": lambda: client.start(fan, 1, id=""),
        "kwargs must be a dict": lambda: client.start(fan, kwargs=["n"]),
        "delay": lambda: client.start(fan, 1, delay=-1),
        "must be a string": lambda: client.get(7),
        "use connect": lambda: lw.Client(".workflows"),
    }.items():
        with pytest.raises(lw.InvalidInput, match=message):
            mistake()
    assert list(client.runs()) == []


def test_details_are_frozen_and_hold_times_statuses_and_values(client):
    before = datetime.now(UTC) - timedelta(seconds=1)
    run = client.start(share, Decimal(3), attributes={"team": "a"}, priority=2)
    run.result(PATIENCE)

    info = run.info()
    assert info.status is lw.RunStatus.COMPLETED
    assert before <= info.created_at <= info.started_at <= info.ended_at
    assert (info.workflow, info.attributes, info.priority) == ("share", {"team": "a"}, 2)
    assert (info.input, info.output) == ({"amount": Decimal(3)}, (Decimal("1.5"), ""))
    with pytest.raises(dataclasses.FrozenInstanceError):
        info.status = "failed"

    (step,) = run.steps()
    assert (step.name, step.status, step.attempt) == ("halve", "completed", 2)
    assert (step.input, step.output) == ({"amount": Decimal(3)}, Decimal("1.5"))
    assert run.steps(payloads=False)[0].output is None

    (completed,) = [event for event in run.events() if event.type == "step_completed"]
    assert (completed.subject, completed.value) == (step.id, Decimal("1.5"))
    assert completed.at == step.ended_at


def test_an_error_keeps_its_cause(client):
    run = client.start(doomed)
    with pytest.raises(lw.RunFailed, match="once"):
        run.result(PATIENCE)
    assert run.info().error.type_name == "StepFailed"
    error = run.steps()[0].error
    assert (error.type_name, error.message) == ("ValueError", "once")
    assert error.cause.type_name == "KeyError"


def test_a_timeout_leaves_the_run_going(client):
    run = client.start(nap)
    for timeout in (0, -1, timedelta(milliseconds=20)):
        with pytest.raises(TimeoutError, match=run.id):
            run.result(timeout)
    run.cancel()
    with pytest.raises(lw.RunCancelled):
        run.result(float("inf"))


@pytest.mark.slow
def test_lists_go_past_a_page(client):
    wide = client.start(fan, 340)
    wide.result(PATIENCE)
    assert [int(event.id.removeprefix("evnt_")) for event in wide.events()] == [*range(1, 1024)]
    ids = [client.start(nap).id for _ in range(105)]
    assert [run.id for run in client.runs(status=["pending", "running"])] == ids[::-1]


def test_options_are_keyword_only():
    options = {"force", "from_start", "key", "kwargs", "attributes", "priority", "delay", "status"}
    for kind in (lw.Client, lw.Run, lw.AsyncClient, lw.AsyncRun):
        for name in {"cancel", "retry", "resume", "start", "runs"} & set(dir(kind)):
            parameters = inspect.signature(getattr(kind, name)).parameters
            kinds = {parameters[option].kind for option in options & set(parameters)}
            assert kinds == {inspect.Parameter.KEYWORD_ONLY}, (kind, name)


def test_public_errors_have_one_base_records_are_frozen_and_statuses_are_strings():
    public = [getattr(lw, name) for name in lw.__all__]
    for kind in filter(inspect.isclass, public):
        assert issubclass(kind, BaseException) == issubclass(kind, lw.LocalWorldError), kind
        assert issubclass(kind, enum.Enum) == issubclass(kind, enum.StrEnum), kind
        assert not dataclasses.is_dataclass(kind) or kind.__dataclass_params__.frozen, kind
    assert " ".join(sorted(lw.RunStatus)) == "cancelled completed failed pending running stalled"
