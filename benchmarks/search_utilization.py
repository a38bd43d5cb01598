"""Measure how busy the workers are when one dataset has 200 trials and the others are done.

python -m benchmarks.search_utilization [WORKER_COUNT]

Use at most one worker for each core, or their start-up dominates.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from tests.support.process_timing import DMRUN_COMMAND

TRIAL_COUNT = 200
FOLD_COUNT = 3
SWEEP_TOML = f"""
classifiers = ["searched"]
measures = []
keep_rows = false
folds = {FOLD_COUNT}
experiment.done = {{ datasets = ["sonar", "heart"], classifiers = ["nb"] }}
experiment.search.datasets = ["iris"]

[classifier.searched]
n_trials = {TRIAL_COUNT}
import = "sklearn.ensemble:RandomForestClassifier"
search_space.n_estimators.randint = [20, 200]
search_space.max_features.uniform = [0.1, 1]
"""


def run_sweep(directory, *arguments):
    """Run the sweep in `directory`, and return the rows that it added to the store."""
    command = [*DMRUN_COMMAND, "sweep", "search.toml", *map(str, arguments)]
    subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    results = pd.read_parquet(directory / "results" / "parts")
    return results[results.run_id == results.run_id[results.finished.idxmax()]]


def main(worker_count=2):
    """Print the busy fraction, from the start of the first trial to the assembled result."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "search.toml").write_text(SWEEP_TOML)
        run_sweep(directory, "--only", "done", "--jobs", 1)
        results = run_sweep(directory, "--jobs", worker_count)

    trials = results[results.trial_output.notna()]
    assert len(trials) == TRIAL_COUNT == len(results) - 1
    # The results of one task have the same timestamp.
    task_seconds = trials.groupby("finished").seconds.sum()
    start_time = (task_seconds.index - pd.to_timedelta(task_seconds.to_numpy(), "s")).min()
    print(
        f"{worker_count} workers, {len(task_seconds)} tasks, {task_seconds.sum():.0f} s of trials"
    )
    for label, rows in (("last trial", trials), ("assembled result", results)):
        wall_seconds = (rows.finished.max() - start_time).total_seconds()
        busy_fraction = task_seconds.sum() / (worker_count * wall_seconds)
        print(f"until the {label}: {wall_seconds:.1f} s, {busy_fraction:.1%} busy")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
