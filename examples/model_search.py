"""Fit 24 models to the Wisconsin breast cancer data in scikit-learn, and return the best.

    pip install pandas scikit-learn
    localworld call examples.model_search:runners search --id models --output best.pickle

Kill the command and run it again: the models that were finished are not fitted twice.
"""

import asyncio
import itertools
from dataclasses import dataclass

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

import localworld as lw

GRID = {"max_depth": (2, 4, 8, None), "max_features": (3, 6, 12), "min_samples_leaf": (1, 5)}


@dataclass
class Fitted:
    accuracy: float
    model: RandomForestClassifier


@lw.step
def load() -> pd.DataFrame:
    return load_breast_cancer(as_frame=True).frame


@lw.step
def fit(frame: pd.DataFrame, model: RandomForestClassifier) -> Fitted:
    target = frame.pop("target")  # the frame is this step's own to change
    accuracy = cross_val_score(model, frame, target, cv=3).mean()
    print(f"{accuracy:.3f} for {model}")
    return Fitted(accuracy, model.fit(frame, target))


@lw.workflow
async def search(trees: int = 100) -> RandomForestClassifier:
    frame = await load()
    models = [
        RandomForestClassifier(trees, random_state=0, **dict(zip(GRID, chosen, strict=True)))
        for chosen in itertools.product(*GRID.values())
    ]
    fitted = await asyncio.gather(*(fit(frame, model) for model in models))
    return max(fitted, key=lambda each: each.accuracy).model


runners = lw.Runners(search)
