"""Small datasets with fold tables, for tests of published protocols."""

import numpy as np
import pandas as pd

from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.progress import Progress
from tests.support.helpers import make_blobs

ROW_COUNT = 36
FOLD_COUNT = 3
TASK_EXPERIMENT = """
[experiment.tasks]
datasets = "tasks/*.csv"
splits = "{stem}.folds.csv"
"""


def write_task(directory, name, seed=0, class_count=2, repeat_count=2):
    """Write ``tasks/NAME.csv`` and ``tasks/NAME.folds.csv``, and return both tables."""
    X, y = make_blobs(ROW_COUNT, 2, class_count, seed, class_separation=0.8)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(label=[f"c{label}" for label in y])
    rng = np.random.default_rng(seed)
    folds = pd.DataFrame(
        {
            f"repeat{repeat}": rng.permutation(ROW_COUNT) % FOLD_COUNT
            for repeat in range(repeat_count)
        }
    )
    (directory / "tasks").mkdir(exist_ok=True)
    frame.to_csv(directory / f"tasks/{name}.csv", index=False)
    folds.to_csv(directory / f"tasks/{name}.folds.csv", index=False)
    return frame, folds


def write_sweep(directory, text, classifiers=("nb",)):
    """Write a sweep file without measures, and return its path."""
    path = directory / "sweep.toml"
    path.write_text(f"classifiers = {list(classifiers)}\nmeasures = []\n{text}")
    return path


def plan_sweep(directory, text, progress=None, repeats=None):
    """Return the plan of the sweep that `write_sweep` writes."""
    return build_plan(write_sweep(directory, text), progress or Progress(), repeats)
