import pickle
import shutil
import signal

import localworld as lw
from tests.harness import ROOT, eventually

CALL = ("call", "app:runners", "search", "5", "--id", "m", "--workers", "1", "--output", "best")


def test_a_search_survives_a_kill_and_gives_the_best_fitted_model(project):
    from sklearn.datasets import load_breast_cancer

    shutil.copy(ROOT / "examples/model_search.py", project.path / "app.py")
    first, run = project.spawn(*project.command, *CALL), project.connect().get("m")

    def finished():
        try:
            return {s.id for s in run.steps(payloads=False) if s.status == "completed"}
        except (lw.Unavailable, lw.RunNotFound):
            return set()

    before = eventually(lambda: len(ids := finished()) > 10 and ids)
    first.signal(signal.SIGKILL)
    assert first.wait() == -signal.SIGKILL and len(before) < 25
    again = project.cli(*CALL)
    assert again.returncode == 0, again.stderr

    events = project.json("show", "m", "--json", "--events")["events"]
    starts = [event["subject"] for event in events if event["type"] == "step_started"]
    assert len(set(starts)) == 25 and all(starts.count(id) == 1 for id in before)
    results = [e["payload"] for e in events if e["type"] == "step_completed"][1:]
    best = max(results, key=lambda result: result["accuracy"])
    model = pickle.loads((project.path / "best").read_bytes())
    assert repr(model) in {
        r["model"]["preview"] for r in results if r["accuracy"] == best["accuracy"]
    }
    assert model.score(*load_breast_cancer(return_X_y=True, as_frame=True)) > 0.95
