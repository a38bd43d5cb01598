"""Shared test helpers: small datasets, and running dmrun as a user would."""

import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil

import dmrun
from dmrun.datasets.dataset import Dataset
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.options import EvaluationOptions
from dmrun.measures import MeasureContext
from dmrun.utils.notices import NoticeCode

DMRUN_COMMAND = [sys.executable, "-P", "-m", "dmrun"]
COMMAND_TIMEOUT_SECONDS = 400
MAX_POLL_INTERVAL_SECONDS = 1


def make_blobs(row_count=90, feature_count=4, class_count=3, seed=0, class_separation=1.5):
    """Return ``(X, y)`` for overlapping Gaussian classes, with correlated features and no ties."""
    rng = np.random.default_rng(seed)
    y = np.arange(row_count) % class_count
    mixing_matrix = np.eye(feature_count) + 0.4 * rng.normal(size=(feature_count, feature_count))
    directions = rng.normal(size=(class_count, feature_count))
    class_means = class_separation * directions / np.sqrt(feature_count) * 1.5
    return rng.normal(size=(row_count, feature_count)) @ mixing_matrix + class_means[y], y


def standardize_columns(X):
    """Scale each column of `X` to mean 0 and standard deviation 1."""
    return (X - X.mean(axis=0)) / X.std(axis=0)


def compute_measure_values(X, y=None, only="all", **options):
    """Return the values of `dmrun.measure` as a Series indexed by measure."""
    return dmrun.measure(X, y, only=only, **options).set_index("measure").value


def make_measure_context(X, y, **options):
    """Return the `MeasureContext` of the standardized `X` and of `y`."""
    encoded_dataset, _ = Dataset.from_arrays("test", X, y).encode_features()
    return MeasureContext(encoded_dataset, **options)


def make_problem(X, y, groups=None, **options):
    """Return a `CrossValidationProblem`; `options` are fields of `EvaluationOptions`."""
    dataset = replace(Dataset.from_arrays("test", X, y), groups=groups)
    return CrossValidationProblem(dataset, EvaluationOptions(**options))


def evaluate_errors(*arguments, column="error", **options):
    """Return one `column` of `dmrun.evaluate` as a Series indexed by classifier."""
    return dmrun.evaluate(*arguments, **options).set_index("classifier")[column]


def get_notice_codes(source):
    """Return the notice codes of a result frame, or of an object with a list of `notices`."""
    if isinstance(source, pd.DataFrame):
        return [NoticeCode(code) for code in source.attrs["notice_codes"]]
    return [notice.code for notice in source.notices]


def run_dmrun(*arguments, cwd, env=None, expected_returncode=0):
    """Run a command in a subprocess, check how it exited, and return the `CompletedProcess`."""
    process = subprocess.run(
        [*DMRUN_COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )
    assert process.returncode == expected_returncode, process.stderr
    assert "Traceback" not in process.stderr
    return process


def start_dmrun(*arguments, cwd, env=None):
    """Start a command in a subprocess with piped output, and return the `psutil.Popen`."""
    return psutil.Popen(
        [*DMRUN_COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores SIGINT, and the subprocess would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def copy_package(directory):
    """Copy the package into `directory`, and return a path whose parent can go on PYTHONPATH."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(dmrun.__path__[0], directory / "site" / "dmrun", ignore=ignore)


def wait_until(condition, timeout_seconds=180):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        start_cpu_seconds = time.process_time()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"condition is still false after {timeout_seconds} s"
        # A costly condition, such as a query, must leave the cores to the awaited processes.
        condition_seconds = time.process_time() - start_cpu_seconds
        time.sleep(min(0.05 + 3 * condition_seconds, MAX_POLL_INTERVAL_SECONDS))


def read_store_values(store):
    """Return every measure value and error of a store, sorted so that stores can be compared."""
    return dmrun.open_store(store).sql(
        """SELECT experiment, dataset, measure AS name, value, NULL AS best FROM measures UNION ALL
           SELECT experiment, dataset, classifier, error, best_cv_error FROM errors ORDER BY ALL"""
    )


def count_completed_results(store):
    """Return the number of completed results, or 0 if the store does not exist yet."""
    try:
        return int(dmrun.open_store(store).status().done.sum())
    except dmrun.InputError:
        return 0
