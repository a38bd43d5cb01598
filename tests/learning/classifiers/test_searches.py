"""The behaviour of each classifier's hyperparameter search."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import log_loss

import dmrun
from dmrun.datasets.dataset import Dataset
from dmrun.learning.classifiers import CLASSIFIERS, get_base_classifier, list_base_classifiers
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.search_result import SearchResult
from tests.support.helpers import evaluate_errors, make_blobs, make_problem

# These searches warm-start from an earlier trial, and stop within a tolerance of the optimum.
WARM_STARTED_CLASSIFIERS = ("svm", "logistic", "additive")


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize(
    "name", [name for name in list_base_classifiers() if name not in ("forest", "boosting")]
)
def test_search_predictions_match_independent_fits_per_split(name, has_times):
    dataset = Dataset.from_arrays("", *make_blobs(300, 5, class_separation=1.0))
    dataset = replace(dataset, times=np.arange(300.0) if has_times else None)
    problem = CrossValidationProblem(dataset, EvaluationOptions())
    spec = get_base_classifier(name)
    trials = spec.tune_params(problem)
    best_trial = trials.best_trial
    views = problem.get_split_views(spec.input_format)
    split_predictions = [
        spec.fit_model(view, train_mask, best_trial.params).predict(view.get_rows(test_indices))
        for view, (train_mask, test_indices) in zip(views, problem.splits)
    ]
    labels, scores = map(np.concatenate, zip(*split_predictions))
    is_warm_started = name in WARM_STARTED_CLASSIFIERS
    assert (labels == best_trial.predicted_labels).mean() >= (0.97 if is_warm_started else 1)
    assert np.median(np.abs(scores - best_trial.get_scores())) < (0.05 if is_warm_started else 1e-4)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_probabilities_are_calibrated_and_better_than_priors(name):
    X, y = make_blobs(1300, class_separation=2.5)
    model = dmrun.Classifier(name).fit(X[:300], y[:300])
    probabilities = model.predict_proba(X[300:])
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert np.array_equal(probabilities.argmax(axis=1), model.predict(X[300:]))
    assert log_loss(y[300:], probabilities) < 0.7 * np.log(3)
    mean_confidence = probabilities.max(axis=1).mean()
    assert mean_confidence == pytest.approx(model.score(X[300:], y[300:]), abs=0.11)


@pytest.mark.parametrize("shape", [(2, 3), (5, 1), (40, 300)])
def test_search_succeeds_on_tiny_and_wide_datasets(shape):
    results = dmrun.evaluate(*make_blobs(*shape, class_count=2), classifiers="thesis,logistic")
    assert results.error.between(0, 1).all(), results.note


def test_search_subsamples_to_row_limit_and_reports_rows_used():
    spec = replace(CLASSIFIERS["svm"], row_limit_function=lambda column_count, class_count: 600)
    search = SearchResult(spec, make_problem(*make_blobs(3000)))
    assert search.evaluation.scores.rows_used == 600


def test_pruned_trial_is_never_best():
    trials = CLASSIFIERS["svm"].tune_params(make_problem(*make_blobs(600)))
    assert any(trial.is_pruned for trial in trials.all_trials)
    assert not trials.best_trial.is_pruned


@pytest.mark.slow
def test_forest_with_reused_trees_has_chance_error_on_random_labels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    y = rng.integers(2, size=1500)
    assert evaluate_errors(X, y, classifiers="forest").forest == pytest.approx(0.5, abs=0.04)


def test_additive_fits_nonlinear_terms_but_not_interactions():
    X = np.random.default_rng(0).uniform(-2, 2, size=(800, 3))
    y_additive = np.sin(3 * X[:, 0]) + X[:, 1] ** 2 > 1.3
    errors = evaluate_errors(X, y_additive, classifiers="additive,logistic")
    assert errors.additive < 0.05
    assert errors.logistic > 0.35
    y_interaction = X[:, 0] * X[:, 1] > 0
    assert evaluate_errors(X, y_interaction, classifiers="additive").additive > 0.42


def test_gaussian_mixture_search_reaches_50_components():
    X, y = dmrun.generate("mixture", groups_per_class=50, samples_per_class=500, sd=0.01)
    result = dmrun.evaluate(X, y, classifiers="gmm_diag").iloc[0]
    assert result.error < 0.1
    assert result.settings == '{"components": 50}'


def test_classifiers_separate_narrow_classes_at_large_offset():
    X, y = dmrun.generate("layout", name="4.5")
    errors = evaluate_errors(X, y, classifiers="gmm_diag,gmm_full,knn,svm")
    # The Bayes error is 0.16. Merging the two narrow classes would give 0.33.
    assert errors.max() < 0.26
