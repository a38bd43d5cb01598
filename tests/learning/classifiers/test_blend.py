"""The blend's estimates, probabilities, member selection and time limit."""

import itertools
import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import dmrun
from dmrun.learning.classifiers import CLASSIFIERS, blend
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.search_result import SearchResult
from dmrun.runner.jobs.work_units import ClassifierUnit
from tests.support.helpers import make_blobs, make_problem


@pytest.mark.slow
def test_blend_estimates_chance_error_on_random_labels():
    scores_by_seed = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        problem = make_problem(rng.normal(size=(100, 5)), rng.integers(2, size=100), seed=seed)
        scores_by_seed.append(SearchResult(CLASSIFIERS["blend"], problem).evaluation.scores)
    corrected_error = np.mean([scores.error for scores in scores_by_seed])
    uncorrected_error = np.mean([scores.best_cv_error for scores in scores_by_seed])
    assert corrected_error == pytest.approx(0.5, abs=0.025)
    assert uncorrected_error < corrected_error - 0.015


@pytest.mark.slow
def test_blend_probabilities_approximate_true_probabilities():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 5))
    true_probabilities = 1 / (1 + np.exp(-X[:, 0] - 1.5 * X[:, 1] * X[:, 2] + np.cos(3 * X[:, 3])))
    y = rng.random(5000) < true_probabilities
    model = dmrun.Classifier().fit(X[:1500], y[:1500])
    assert np.abs(model.predict_proba(X[1500:])[:, 1] - true_probabilities[1500:]).mean() < 0.08
    assert model.error_ == pytest.approx(1 - model.score(X[1500:], y[1500:]), abs=0.03)
    weights = [member["weight"] for member in model.best_params_["members"]]
    assert sum(weights) == pytest.approx(1, abs=0.01)


@pytest.mark.slow
def test_blend_smooths_probabilities_on_small_separable_dataset():
    X, y = make_blobs(60, class_count=2, class_separation=30)
    assert dmrun.Classifier().fit(X, y).predict_proba(X).min() >= 0.05 / 60


@pytest.mark.slow
def test_blend_reuses_member_searches_with_identical_result(monkeypatch):
    X, y = make_blobs(200)
    standalone_model = dmrun.Classifier().fit(X, y)
    searched_names = []

    def record_search(spec, views, trials):
        searched_names.append(spec.name)
        spec.search_function(views, trials)

    for name in blend.DEFAULT_MEMBERS:
        spec = CLASSIFIERS[name]
        recording_spec = replace(spec, search_function=partial(record_search, spec))
        monkeypatch.setitem(CLASSIFIERS, name, recording_spec)
    result = dmrun.evaluate(X, y).set_index("classifier").loc["blend"]
    assert sorted(searched_names) == sorted(blend.DEFAULT_MEMBERS)
    assert result.error == standalone_model.error_
    assert json.loads(result.settings) == standalone_model.best_params_


def test_select_blend_candidates_excludes_pruned_trials():
    trials = CLASSIFIERS["svm"].tune_params(make_problem(*make_blobs(600)))
    candidates = blend.select_blend_candidates(CLASSIFIERS["svm"], trials)
    assert any(trial.is_pruned for trial in trials.all_trials)
    assert {candidate.trial.is_pruned for candidate in candidates} == {False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row_count", "has_interaction", "expected_names"),
    [(300, True, {"kernel_ridge"}), (3200, False, set()), (3200, True, {"svm"})],
)
def test_svm_replaces_kernel_ridge_only_on_large_nonadditive_dataset(
    row_count, has_interaction, expected_names
):
    X = np.random.default_rng(0).normal(size=(row_count, 3))
    slope = X[:, 1] + X[:, 2] if has_interaction else 1
    y = X[:, 0] * slope + X[:, 1] / 4 > 0
    search_cache = {}
    SearchResult(CLASSIFIERS["blend"], make_problem(X, y, folds=3), search_cache=search_cache)
    assert search_cache.keys() & {"kernel_ridge", "svm"} == expected_names


def test_time_limit_skips_members_and_reports_them(monkeypatch):
    # The clock advances by one second on each call, and so by about one second per member.
    monkeypatch.setattr(blend, "get_clock_seconds", itertools.count().__next__)
    X, y = make_blobs(300)
    model = dmrun.Classifier(time_limit=12).fit(X, y)
    reported_names = {name for name in blend.DEFAULT_MEMBERS if name in model.notices_[-1]}
    assert reported_names == {"forest"}
    assert model.score(X, y) > 0.6


def test_time_limit_changes_blend_result_id():
    unlimited_unit = ClassifierUnit("blend", EvaluationOptions())
    limited_unit = ClassifierUnit("blend", EvaluationOptions(time_limit=5))
    assert limited_unit.id != unlimited_unit.id


def test_time_limit_is_rejected_for_base_classifier():
    with pytest.raises(dmrun.InputError, match=r"blend.*svm"):
        dmrun.Classifier("svm", time_limit=5).fit(*make_blobs(300))


@pytest.mark.slow
def test_blend_detects_interaction_among_many_uninformative_features():
    X = np.random.default_rng(0).normal(size=(2000, 120))
    y = X[:, 7] * X[:, 70] > 0
    model = dmrun.Classifier(folds=3).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.8
