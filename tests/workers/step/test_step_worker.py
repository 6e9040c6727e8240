from datetime import UTC, datetime

import pytest

from localworld import codec

APP = """
from concurrent.futures import ThreadPoolExecutor

starts, loops = [], set()
runners = Runners(on_worker_start=lambda: starts.append(1))

@step
def add(a, b=1): return a + b, len(starts)

@step
async def count_loops():
    loops.add(asyncio.get_running_loop())
    asyncio.create_task(asyncio.sleep(600))
    return len(loops), len(asyncio.all_tasks())

@step
def fail(how): raise eval(how)

@step
async def fail_async(how): raise eval(how)

@step
def unstorable(): return {"lock": threading.Lock()}

@step
def who():
    def ask():
        step, run = step_info(), run_info()
        return step.id, step.run_id, step.attempt, step.checkpoint, run.id, run.started_at
    with ThreadPoolExecutor(1) as pool:
        return ask(), pool.submit(ask).result()

@step
def spin():
    try:
        Path("began").touch()
        while True: time.sleep(0.01)
    finally:
        Path("cleaned").touch()

@step
async def wait():
    try:
        asyncio.get_running_loop().call_soon(Path("began").touch)
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0)
        Path("cleaned").touch()

@step
def count(wait):
    for done in range(20_001): progress(done, 20_000)
    while wait and not Path("release").exists(): time.sleep(0.01)

@step
def report(done): progress(eval(done), 1)

@step
def swallow():
    try:
        spin.fn()
    except BaseException:
        return "half done"

@step
def stubborn():
    while not Path("release").exists():
        try:
            Path("began").touch()
            while not Path("release").exists(): time.sleep(0.01)
        except BaseException:
            pass
"""


@pytest.fixture(params=["process", "thread"])
def seat(request, rig):
    return rig.ready(APP, threads=request.param == "thread")


def test_steps_return_results_with_usage(seat):
    outcome = seat.run("add", a=2)
    assert (outcome["task"], codec.decode(outcome["result"])) == (7, (3, 1))
    assert outcome["usage"]["wall_seconds"] > 0
    assert seat.result("add", a=b"x" * 3_000_000, b=b"y") == (b"x" * 3_000_000 + b"y", 1)
    assert [seat.result("count_loops") for _ in range(2)] == [(1, 2), (1, 2)]
    seat.worker.retire()
    assert seat.ended().cause in ("exited with code 0", "ended")


def test_whatever_a_step_raises_is_an_outcome(seat):
    for name in ("fail", "fail_async"):
        for how in ("ValueError", "SystemExit", "KeyboardInterrupt", "asyncio.CancelledError"):
            outcome = seat.run(name, how=how)
            assert outcome["error"]["type_name"] == how.rpartition(".")[2]
            assert "fatal" not in outcome
    assert seat.run("fail", how="FatalError('no')")["fatal"]
    assert seat.run("fail", how="RetryableError('later', after=3)")["retry_after"] == 3
    outcome = seat.run("unstorable")
    assert outcome["fatal"] and "lock" in outcome["error"]["message"]


def test_a_step_is_found_by_hint_or_else_stalls(seat, rig):
    lazy = f"lazy_{rig.module}"
    rig.write(f"@step(name='{lazy}')\ndef late(): return 'late'", f"{lazy}.py")
    rig.write("raise OSError('no model')", "broken_steps.py")
    assert seat.result(lazy, module=lazy) == "late"
    assert seat.result(lazy, module="moved.away") == "late"
    assert "missing" in seat.run("missing")["stall"]
    assert "no model" in seat.run("missing", module="broken_steps")["stall"]
    assert "renamed" in seat.run("add", a=1, renamed=2)["stall"]


def test_step_and_run_info_work_in_a_step_and_its_threads(seat):
    expected = ("step-1", "run-2", 2, (4, 5), "run-1", datetime(1970, 1, 2, tzinfo=UTC))
    assert seat.result("who", checkpoint=codec.encode((4, 5))) == (expected, expected)
    assert seat.result("who")[0][3] is None


@pytest.mark.parametrize("name", ["spin", "wait", "swallow"])
def test_stop_runs_finally_blocks_and_gives_no_outcome(seat, rig, name):
    seat.begin(name)
    rig.until((rig.folder / "began").exists)
    seat.worker.stop()
    exit = seat.ended()
    assert exit.cause in ("killed by SIGTERM", "stopped")
    assert ("await asyncio.sleep(600)" if name == "wait" else "in spin") in exit.stack
    assert (rig.folder / "cleaned").exists()
    assert seat.answers == []


def test_a_step_that_will_not_stop_still_exits(seat, rig):
    seat.begin("stubborn")
    rig.until((rig.folder / "began").exists)
    seat.worker.stop()
    assert seat.ended().cause.startswith(("killed by SIGKILL", "left behind"))
    (rig.folder / "release").touch()


@pytest.mark.parametrize("wait", [False, True])
def test_progress_is_throttled_and_its_last_value_arrives(seat, rig, wait):
    seat.begin("count", wait=wait)
    rig.until(lambda: any(message.get("done") == 20_000 for message in seat.answers))
    (rig.folder / "release").touch()
    rig.until(lambda: seat.answers[-1]["op"] == "outcome")
    *reports, outcome = seat.answers
    assert reports[0] == {"op": "progress", "task": 7, "done": 0, "total": 20_000}
    assert len(reports) <= 3 + outcome["usage"]["wall_seconds"] * 10


def test_progress_refuses_what_is_no_count(seat):
    for done in ("'1'", "None", "-1", "float('nan')", "10 ** 30"):
        assert seat.run("report", done=done)["error"]["type_name"] == "InvalidInput"
