"""The cost of a classifier includes the work that it reuses, and nothing else."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

from dmrun.datasets.dataset import Dataset
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.models.gaussian import GaussianFitter
from dmrun.learning.numerics import cost
from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.preprocessing.input_formats import Preprocessor
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import ClassifierUnit
from dmrun.runner.plugins.plugin import Plugin
from tests.support.helpers import make_blobs

OPTIONS = EvaluationOptions(folds=5)
ALLOCATED_BYTES = 100_000_000


class FakeClockClassifier(DummyClassifier):
    """Advances a fake clock by 100 to fit, and by 1 for each method that predicts."""

    seconds = 0.0

    def fit(self, X, y):
        FakeClockClassifier.seconds += 100
        return super().fit(X, y)

    def predict(self, X):
        FakeClockClassifier.seconds += 1
        return super().predict(X)

    def predict_proba(self, X):
        FakeClockClassifier.seconds += 1
        return super().predict_proba(X)


class AllocatingClassifier(DummyClassifier):
    def fit(self, X, y):
        np.ones(ALLOCATED_BYTES, np.uint8)
        return super().fit(X, y)


def compute_results(*units):
    dataset = Dataset.from_arrays("", *make_blobs(60))
    results = list(compute_job(Job(None, dataset, 0, units, include_trials=True)))
    assert [result.traceback for result in results] == [None] * len(units)
    return results


def test_cached_value_is_charged_once_to_each_meter(monkeypatch):
    monkeypatch.setattr(cost, "get_clock_seconds", lambda: FakeClockClassifier.seconds)
    cache = {}
    for _ in range(2):
        with cost.CostMeter() as meter:
            for _ in range(3):
                cost.get_or_compute(cache, "key", lambda: FakeClockClassifier().fit([[0]], [0]))
        assert meter.seconds == 100


@pytest.mark.parametrize(("inner_folds", "expected_seconds"), [(None, 2 * 5 * 101), (3, 706)])
def test_fit_seconds_cover_one_search_and_predict_seconds_one_split(
    monkeypatch, inner_folds, expected_seconds
):
    monkeypatch.setattr(cost, "get_clock_seconds", lambda: FakeClockClassifier.seconds)
    plugin = Plugin(in_memory_object=FakeClockClassifier, grid={"random_state": [0, 1]})
    [result] = compute_results(
        ClassifierUnit("a", replace(OPTIONS, inner_folds=inner_folds), plugin)
    )
    assert (result.fit_seconds, result.predict_seconds) == (expected_seconds, 1)


@pytest.mark.slow
def test_cost_does_not_depend_on_order_of_classifiers(monkeypatch):
    calls = []

    def count_calls(method):
        return lambda *args, **kwargs: calls.append(method) or method(*args, **kwargs)

    # The clock advances only in the steps whose results several classifiers share.
    monkeypatch.setattr(cost, "get_clock_seconds", calls.__len__)
    for owner, name in (
        (GaussianFitter, "fit"),
        (Preprocessor, "fit"),
        (PairwiseDistances, "__init__"),
    ):
        monkeypatch.setattr(owner, name, count_calls(getattr(owner, name)))
    units = [
        ClassifierUnit(name, OPTIONS) for name in ("nb", "gmm_diag", "gauss", "knn", "svm", "blend")
    ]
    expected_seconds = [compute_results(unit)[0].fit_seconds for unit in units]
    assert min(expected_seconds) > 1
    assert [result.fit_seconds for result in compute_results(*units)] == expected_seconds
    assert [result.fit_seconds for result in compute_results(*units[::-1])] == expected_seconds[
        ::-1
    ]


@pytest.mark.slow
def test_every_builtin_classifier_has_cost():
    for result in compute_results(*(ClassifierUnit(name, OPTIONS) for name in CLASSIFIERS)):
        assert min(result.fit_seconds, result.predict_seconds, result.peak_memory_bytes) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset the peak")
def test_peak_memory_is_measured_separately_for_each_classifier():
    plugin = Plugin(in_memory_object=AllocatingClassifier)
    small_unit = ClassifierUnit("nb", OPTIONS)
    _, large, small = compute_results(small_unit, ClassifierUnit("a", OPTIONS, plugin), small_unit)
    difference = large.peak_memory_bytes - small.peak_memory_bytes
    assert difference == pytest.approx(ALLOCATED_BYTES, rel=0.2)
