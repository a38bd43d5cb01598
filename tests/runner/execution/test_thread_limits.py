import os
import subprocess
import sys
import threading
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import dmrun
from dmrun.learning.numerics.threads import use_thread_budget
from dmrun.runner.execution import computation, local_executor
from dmrun.utils import system_resources
from tests.support.helpers import make_blobs

# Prints the largest native thread pool size in each fit of an estimator whose OpenMP library is
# loaded after dmrun has first inspected the pools.
LATE_IMPORT_SCRIPT = """
import dmrun, threadpoolctl
dmrun.measure("iris", only="n_samples")
from sklearn.ensemble import HistGradientBoostingClassifier

class ThreadCountingClassifier(HistGradientBoostingClassifier):
    def fit(self, X, y):
        print(max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
        return super().fit(X, y)

dmrun.evaluate("iris", classifiers=ThreadCountingClassifier(max_iter=1), folds=2)
"""


class ThreadRecordingClassifier(GaussianNB):
    fit_threads: ClassVar[set[threading.Thread]] = set()

    def fit(self, X, y):
        self.fit_threads.add(threading.current_thread())
        return super().fit(X, y)


@pytest.mark.extended
@pytest.mark.parametrize("level_count", [3, 60])
def test_results_are_independent_of_thread_count(level_count, monkeypatch):
    X_numeric, y = make_blobs(240, 5)
    towns = [f"t{index * 7 % level_count}x" for index in range(len(y))]
    X = pd.DataFrame(X_numeric).add_prefix("f").assign(town=towns)

    def compute_results(thread_count):
        monkeypatch.setattr(local_executor, "get_thread_count", lambda: thread_count)
        classifier = dmrun.Classifier(folds=5).fit(X, y)
        return classifier.scores_, classifier.predict_proba(X), dmrun.explain(X, y, folds=5)

    serial_scores, serial_probabilities, serial_explanation = compute_results(1)
    parallel_scores, parallel_probabilities, parallel_explanation = compute_results(5)
    assert serial_scores == parallel_scores
    assert np.array_equal(serial_probabilities, parallel_probabilities)
    pd.testing.assert_frame_equal(serial_explanation, parallel_explanation, check_exact=True)


def test_custom_estimator_is_fitted_in_calling_thread(monkeypatch):
    monkeypatch.setattr(local_executor, "get_thread_count", lambda: 4)
    dmrun.Classifier(ThreadRecordingClassifier()).fit(*make_blobs())
    assert ThreadRecordingClassifier.fit_threads == {threading.current_thread()}


@pytest.mark.slow
def test_estimator_imported_after_first_call_is_limited_to_one_native_thread():
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-P", "-c", LATE_IMPORT_SCRIPT]
    assert set(subprocess.check_output(command, env=environment).split()) == {b"1"}


@pytest.mark.parametrize(
    ("omp_num_threads", "expected_thread_count"), [("1", 1), ("3", 3), ("64", 8), ("", 8)]
)
def test_omp_num_threads_limits_thread_count(omp_num_threads, expected_thread_count, monkeypatch):
    monkeypatch.setattr(system_resources, "get_core_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", omp_num_threads)
    assert system_resources.get_thread_count() == expected_thread_count


@pytest.mark.slow
@pytest.mark.parametrize(("job_count", "expected_budget"), [(1, 1), (4, 2), (8, 8)])
def test_jobs_option_limits_total_threads_of_concurrent_jobs(
    job_count, expected_budget, monkeypatch, cli
):
    budgets = []

    def record_thread_budget(thread_count):
        budgets.append(thread_count)
        return use_thread_budget(thread_count)

    monkeypatch.setattr(local_executor, "get_core_count", lambda: 8)
    monkeypatch.setattr(local_executor, "get_thread_count", lambda: 8)
    monkeypatch.setattr(computation, "use_thread_budget", record_thread_budget)
    cli("evaluate", "vehicle", "--classifiers", "forest,boosting", "--jobs", job_count)
    assert budgets == [expected_budget, expected_budget]
