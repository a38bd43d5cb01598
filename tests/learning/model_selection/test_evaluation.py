"""Bias correction, confidence intervals and the diagnostics of rare classes."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import RepeatedKFold

import dmrun
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.model_selection import evaluation, splits
from dmrun.learning.preprocessing import input_formats
from dmrun.learning.search_result import SearchResult
from dmrun.runner.unit_names import THESIS_CLASSIFIERS
from tests.support.helpers import make_blobs, make_problem


def evaluate_classifier(name, X, y, **options):
    return SearchResult(CLASSIFIERS[name], make_problem(X, y, **options)).evaluation


@pytest.mark.slow
@pytest.mark.parametrize("name", THESIS_CLASSIFIERS)
def test_corrected_error_is_chance_on_random_labels(name):
    scores_by_seed = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 10))
        y = rng.permutation(60) % 2
        scores_by_seed.append(evaluate_classifier(name, X, y, seed=seed).scores)
    mean_scores = pd.DataFrame(scores_by_seed)[["error", "best_cv_error"]].mean()
    assert mean_scores.error == pytest.approx(0.5, abs=0.03)
    if name in ("knn", "svm", "mlp"):
        assert mean_scores.best_cv_error < 0.45


def test_scores_are_pinned_to_versions_in_result_id():
    """If this fails, increment the version of the changed module, and rebuild the atlas."""
    X, y = make_blobs(150, class_count=2, class_separation=0.8)
    scores = evaluate_classifier("knn", X**3, y | (X[:, 0] > 2)).scores
    versions = (
        input_formats.VERSION,
        splits.VERSION,
        evaluation.VERSION,
        CLASSIFIERS["knn"].version,
    )
    assert versions == (2, 3, 3, 1)
    assert (scores.error, scores.low, scores.high, scores.auc) == pytest.approx(
        (0.32602, 0.23368, 0.42093, 0.72144), abs=1e-5
    )


def test_repeated_folds_do_not_narrow_interval():
    X, y = make_blobs(200)

    def compute_interval_width(repeat_count):
        folds = RepeatedKFold(n_repeats=repeat_count)
        result = dmrun.evaluate(X, y, classifiers="nb", folds=folds).iloc[0]
        return result.high - result.low

    assert compute_interval_width(10) > 0.9 * compute_interval_width(1)


def test_note_reports_rare_class_only_if_its_recall_is_zero():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    y = np.arange(1000) < 20
    # A small cluster at the centre of the majority class is not linearly separable.
    X[y] *= 0.02
    results = dmrun.evaluate(X, y, classifiers="nb,logistic").set_index("classifier")
    assert list(results.majority_error) == pytest.approx([0.02, 0.02])
    assert results.balanced_error.nb < 0.05
    assert results.balanced_error.logistic == 0.5
    assert evaluate_classifier("nb", X, y).zero_recall_class_count == 0
    assert evaluate_classifier("logistic", X, y).zero_recall_class_count == 1
    assert pd.isna(results.note.nb)
    assert re.search(r"not \w+ better.*\b1 class", results.note.logistic)


def test_note_reports_auc_if_error_is_at_baseline():
    rng = np.random.default_rng(0)
    y = rng.random(6000) < 0.06
    X = rng.normal(size=(6000, 4)) + 0.45 * y[:, None]

    def parse_auc_interval(note):
        return map(float, re.search(r"AUC \d\.\d+ \(.*?(\d\.\d+) to (\d\.\d+)\)", note).groups())

    result = dmrun.evaluate(X, np.where(y, "buys", "passes"), classifiers="logistic").iloc[0]
    assert result.auc == pytest.approx(0.74, abs=0.05)
    assert re.search(r"'buys'.*AUC 0\.7", result.note)
    low, _ = parse_auc_interval(result.note)
    assert low > 0.5

    random_label_note = dmrun.evaluate(X, y[::-1], classifiers="nb").note[0]
    low, high = parse_auc_interval(random_label_note)
    assert low <= 0.5 <= high
    # The clause before "AUC" states whether the ranking is significant.
    negation_pattern = r"\b(not|nor|no)\b[^;]*AUC"
    assert re.search(negation_pattern, random_label_note)
    assert not re.search(negation_pattern, result.note)


def test_evaluate_command_prints_auc_column(cli):
    assert " auc " in cli("evaluate", "iris", "--classifiers", "nb").out
