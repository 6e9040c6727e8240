import pickle
import shutil
import signal

import localworld as lw
from localworld.codec import to_plain
from tests.harness import ROOT, eventually

CALL = ("call", "app:runners", "search", "8", "--id", "m", "--workers", "1", "--output", "best")


def test_a_search_survives_a_kill_and_gives_the_best_fitted_model(project):
    from sklearn.datasets import load_breast_cancer

    shutil.copy(ROOT / "examples/model_search.py", project.path / "app.py")
    first, client = project.spawn(*project.command, *CALL), project.connect()

    def finished():
        try:
            return {s.id for s in client.get("m").steps(payloads=False) if s.status == "completed"}
        except (lw.Unavailable, lw.RunNotFound):
            return set()

    before = eventually(lambda: len(ids := finished()) > 10 and ids)
    assert first.kill() == -signal.SIGKILL and len(before) < 25
    again = project.cli(*CALL)
    assert again.returncode == 0, again.stderr

    with lw.World.open(lw.Config(dir=project.dir)) as world, lw.Client(world) as reader:
        events = reader.get("m").events()
    starts = [event.subject for event in events if event.type == "step_started"]
    results = [to_plain(event._payload) for event in events if event.type == "step_completed"][1:]
    assert len(set(starts)) == 25 and all(starts.count(id) == 1 for id in before)
    best = max(results, key=lambda result: result["accuracy"])
    model = pickle.loads((project.path / "best").read_bytes())
    assert repr(model) == best["model"]["preview"]
    assert model.score(*load_breast_cancer(return_X_y=True, as_frame=True)) > 0.95
