"""The app behind the pool's tests. `call` runs any of its steps, with any options."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import localworld as lw

MB = 1_000_000
kept = []  # module globals outlive a step
warmed = []


def append(trace, line):
    with open(trace, "a") as file:
        file.write(f"{line}\n")


def wait_for(gate):
    while not os.path.exists(gate):
        time.sleep(0.01)


def resident(megabytes):
    return b"x" * (megabytes * MB)


def python(source):
    return subprocess.Popen([sys.executable, "-I", "-S", "-c", source], stdout=subprocess.PIPE)


def running(pids):
    import psutil

    from tests.harness import alive

    return [pid for pid in pids if psutil.pid_exists(pid) and alive(psutil.Process(pid))]


@lw.step
def pid():
    return os.getpid()


@lw.step
def survivors(trace):
    with open(trace) as file:
        return running(map(int, file.read().split()))


@lw.step
def hold(trace, gate, label="start"):
    append(trace, label)
    wait_for(gate)
    return os.getpid()


@lw.step
def nap(seconds):
    time.sleep(seconds)
    return "rested"


@lw.step
def stubborn(trace):
    """It and its child ignore SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    append(trace, f"{os.getpid()}\n{subprocess.Popen(['sleep', '600']).pid}")
    while True:
        time.sleep(600)


@lw.step
def tidy(trace):
    def leave(*_):
        append(trace, "tidied")
        os._exit(0)

    signal.signal(signal.SIGTERM, leave)
    append(trace, "ready")
    time.sleep(600)


@lw.step
def slow_at_first():
    if lw.step_info().attempt == 1:
        lw.checkpoint("halfway")
        time.sleep(600)
    return lw.step_info().checkpoint


@lw.step
def eat(megabytes, seconds=600):
    meal = resident(megabytes)
    time.sleep(seconds)
    return len(meal) // MB


@lw.step
def eat_in_children(trace, megabytes, count):
    source = f"import time; meal = b'x' * {megabytes * MB}; time.sleep(600)"
    for _ in range(count):
        append(trace, python(source).pid)
    time.sleep(600)


@lw.step
def share_with_forks(megabytes, count):
    meal, forks = resident(megabytes), []
    for _ in range(count):
        if not (fork := os.fork()):
            time.sleep(0.4)
            os._exit(0)
        forks.append(fork)
    for fork in forks:
        os.waitpid(fork, 0)
    return len(meal) // MB


@lw.step
def leak(megabytes):
    kept.append(resident(megabytes))
    return os.getpid()


@lw.step
def burn(cpu_seconds, megabytes, then):
    """Only its first attempt is expensive."""
    if lw.step_info().attempt > 1:
        return
    meal, until = resident(megabytes), time.process_time() + cpu_seconds
    while time.process_time() < until:
        pass
    if then == "raise":
        raise ValueError(len(meal))
    if then == "segfault":
        time.sleep(0.2)
        signal.raise_signal(signal.SIGSEGV)


@lw.step
def resume_counting(trace, to):
    """Dies or raises after each checkpoint."""
    done = lw.step_info().checkpoint or 0
    append(trace, done)
    if done == to:
        return done
    lw.checkpoint(done + 1)
    if done % 2:
        raise ValueError("again")
    os.kill(os.getpid(), signal.SIGKILL)


@lw.step
def hold_with_checkpoint(trace, gate):
    seen = lw.step_info().checkpoint
    lw.checkpoint({"offset": (1, 2)})
    append(trace, "saved")
    if seen is None:
        wait_for(gate)
    return seen


@lw.step
def warmth():
    return os.getpid(), list(warmed)


arrived = set()


@lw.step(cpus=0)
async def meet(trace, gate, count):
    """Notes the moment when `count` of them are in this process at once."""
    arrived.add(lw.step_info().id)
    if len(arrived) == count:
        append(trace, count)
    try:
        while not os.path.exists(gate):
            await asyncio.sleep(0.1)
    finally:
        arrived.discard(lw.step_info().id)
    return os.getpid()


@lw.step(cpus=0)
async def listen(trace, gate, deaf=False):
    append(trace, os.getpid())
    while not os.path.exists(gate):
        try:
            await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            if not deaf:
                append(trace, "cancelled")
                raise
    return os.getpid(), lw.step_info().attempt


@lw.step(cpus=0)
async def block_the_loop():
    time.sleep(600)


@lw.step(cpus=0)
async def crash_async():
    os.kill(os.getpid(), signal.SIGKILL)


@lw.step(cpus=0)
async def eat_async(megabytes):
    meal = resident(megabytes)
    await asyncio.sleep(600)
    return len(meal)


@lw.workflow
async def call(step, args=(), options=None):
    """The step's result, or the `StepFailed` as a dict."""
    options = {"retries": 0, "backoff": (0, 0)} | (options or {})
    try:
        return await globals()[step].options(**options)(*args)
    except lw.StepFailed as error:
        return {"class": type(error).__name__, "attempts": error.attempts, "text": error.message}


@lw.workflow
async def crowd(trace, gate, count):
    return await asyncio.gather(*(meet(trace, gate, count) for _ in range(count)))


@lw.workflow
async def impatient(trace):
    """Its timer ends when the test wakes it."""
    try:
        async with asyncio.timeout(None) as limit:
            step = asyncio.ensure_future(stubborn(trace))
            await lw.sleep(600)
            limit.reschedule(asyncio.get_running_loop().time() + 0.01)
            await step
    except TimeoutError:
        return await survivors(trace)


@lw.workflow
async def in_a_row(step, calls):
    return [await globals()[step](*args) for args in calls]


@lw.workflow(concurrency=1)
async def one_at_a_time(trace, gate, label):
    await hold(trace, gate, label)


@lw.workflow(concurrency=1)
async def asleep_alone():
    await lw.sleep(600)


@lw.workflow
async def spinner():
    await pid()
    go_round_for_ever()


def go_round_for_ever():
    while True:
        pass


@lw.workflow
async def killer():
    await pid()
    signal.raise_signal(signal.SIGSEGV)


@lw.workflow
async def bystander():
    first = await pid()
    await lw.sleep(600)
    return first


def warm_up():
    time.sleep(1.2)  # longer than the timeout of the step that waits for it
    warmed.append(os.getpid())
    kept.append(resident(100))


WORKFLOWS = (call, crowd, impatient, in_a_row, one_at_a_time, spinner, killer, bystander)
runners = lw.Runners(*WORKFLOWS, asleep_alone)
warm_runners = lw.Runners(*WORKFLOWS, on_worker_start=warm_up)
