import logging

import pytest

from localworld.workers.launch.output import LONGEST_LINE, LineBuffer, split_lines

APP = """
runners = Runners()

@step
def talk():
    print("caf\\xe9")
    print("error", file=sys.stderr)
    os.write(1, b"bad \\xff\\r\\n")
    subprocess.run(["echo", "child"])
    ctypes.CDLL(None).printf(b"unfinished, from C")

@step
def flood():
    for n in range(20_000): print(n)

@step
def log():
    logger = logging.getLogger("mine")
    logger.debug("detail")
    logger.info("lone \\ud800 %d", 1)
    threads = [threading.Thread(target=logger.warning, args=["x" * 30_000]) for _ in range(20)]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
"""


def test_all_that_a_step_prints_comes_before_its_outcome(rig):
    seat = rig.ready(APP)
    seat.run("talk")
    printed = ["café", "error", "bad \\xff", "child", "unfinished, from C"]
    assert seat.heard == ["ready", *printed, "outcome"]
    seat.heard.clear()
    seat.run("flood")
    assert seat.heard == [*map(str, range(20_000)), "outcome"]


@pytest.mark.parametrize("arguments", [None, "", "level='DEBUG'", "filename='own.log'"])
def test_log_records_arrive_once_with_their_task(rig, arguments):
    seat = rig.ready(APP if arguments is None else f"{APP}\nlogging.basicConfig({arguments})")
    seat.run("log")
    expected = [(logging.DEBUG, "detail")] if arguments == "level='DEBUG'" else []
    expected += [(logging.INFO, "lone \\ud800 1"), *[(logging.WARNING, "x" * 30_000)] * 20]
    assert [(log["level"], log["message"]) for log in seat.logs] == expected
    assert {(log["logger"], log["task"]) for log in seat.logs} == {("mine", 7)}
    if arguments == "filename='own.log'":
        assert "xxx" in (rig.folder / "own.log").read_text()
    else:
        assert seat.lines == []


@pytest.mark.parametrize("size", [1000, LONGEST_LINE, 100_000])
def test_lines_are_bounded_however_they_arrive(size):
    text = "a" * (2 * LONGEST_LINE) + "\n\n" + "b" * (LONGEST_LINE + 1)
    found = []
    lines = LineBuffer(lambda whole: found.extend(split_lines(whole)))
    for start in range(0, len(text), size):
        lines.feed(text[start : start + size])
    lines.flush()
    assert found == ["a" * LONGEST_LINE] * 2 + ["", "b" * LONGEST_LINE, "b"]
