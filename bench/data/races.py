"""One array for many steps, a chain of arrays, and many arrays gathered, beside the peers."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial

from bench.field import ROOT
from bench.growth.server import MB, environment
from bench.measure import Figure, Settings, in_turn, ratios

_LENGTH = 4_000_000  # 32 MB
_LABELS = {"pool": "the pool", "dask": "Dask", "ray": "Ray", "disk": "writing and syncing alone"}
_PEERS = {"dask": "distributed", "ray": "ray"}
_TARGETS = {  # how many times as fast localworld is to be
    "shared": {"pool": 15, "dask": 1, "ray": None},
    "relay": {"pool": 3, "disk": round(1 / 1.5, 2), "dask": None, "ray": None},
    "collect": {"pool": 1.3, "disk": None, "dask": 1, "ray": None},
}


def measure(shape: str, settings: Settings) -> list[Figure]:
    others = [who for who in _TARGETS[shape] if who not in _PEERS or _has(settings, _PEERS[who])]
    samplers = (partial(_sample, settings, who, shape) for who in ("localworld", *others))
    ours, *theirs = in_turn(settings, *samplers)
    seconds = [sample["seconds"] for sample in ours]
    figures = [Figure(f"{shape}, localworld", seconds, "s")]
    for who, samples in zip(others, theirs, strict=True):
        times = [sample["seconds"] for sample in samples]
        figures.append(Figure(f"{shape}, {_LABELS[who]}", times, "s"))
        name = f"{shape}, times as fast as {_LABELS[who]}"
        figures.append(Figure(name, ratios(times, seconds), at_least=_TARGETS[shape][who]))
    stored = [sample["stored_bytes"] / MB for sample in ours]
    most = 33 if shape == "shared" else None
    return [*figures, Figure(f"{shape}, stored", stored, "MB", at_most=most)]


def _has(settings: Settings, module: str) -> bool:
    python = settings.peers_python
    check = f"import importlib.util as u; raise SystemExit(not u.find_spec({module!r}))"
    return bool(python and python.exists() and not subprocess.call([python, "-c", check]))


def _sample(settings: Settings, who: str, shape: str) -> dict[str, float]:
    python = settings.peers_python if who in _PEERS else sys.executable
    with tempfile.TemporaryDirectory(dir=settings.folder.resolve()) as folder:
        os.sync()  # so that no sample pays for the files that the one before removed
        argv = [
            python,
            "-m",
            "bench.data.sample",
            who,
            shape,
            str(settings.scaled(_LENGTH)),
            folder,
        ]
        done = subprocess.run(argv, cwd=ROOT, env=environment(), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{who} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])
