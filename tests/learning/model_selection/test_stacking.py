"""The fitting and cross-fitting of blend weights."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from dmrun.datasets.dataset import Dataset
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.model_selection import stacking
from dmrun.learning.model_selection.held_out_rows import BlockBootstrap, HeldOutRows


def test_blend_weights_minimize_brier_score(monkeypatch):
    monkeypatch.setattr(stacking, "WEIGHT_PRIOR_ROWS", 0)
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=900)
    targets = np.eye(3)[y]
    noise = rng.dirichlet([0.4] * 3, size=(4, 900))
    signal_fractions = np.array([0.4, 0.3, 0.3, 0])[:, None, None]
    probabilities = signal_fractions * (targets - noise) + noise
    optimizer = stacking.BlendOptimizer(probabilities, y, np.ones(900), np.arange(900) % 10)
    blend_params = optimizer.fit_params()
    reference = minimize(
        lambda weights: ((np.tensordot(weights, probabilities, 1) - targets) ** 2).mean(),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    assert blend_params.weights == pytest.approx(reference.x, abs=0.002)
    assert blend_params.inverse_temperature > 1


def test_cross_fitted_probabilities_do_not_depend_on_labels_in_same_fold():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([1, 1], size=(20, 100))
    y = rng.integers(2, size=100)
    fold_ids = np.arange(100) % 10
    flipped_mask = fold_ids == 3

    def predict_cross_fitted(labels):
        optimizer = stacking.BlendOptimizer(probabilities, labels, np.ones(100), fold_ids)
        return optimizer.predict_cross_fitted()

    original = predict_cross_fitted(y)
    after_flip = predict_cross_fitted(np.where(flipped_mask, 1 - y, y))
    assert original[flipped_mask] == pytest.approx(after_flip[flipped_mask])
    assert original[~flipped_mask] != pytest.approx(after_flip[~flipped_mask])


def build_held_out_rows(y, test_indices_by_split):
    dataset = Dataset.from_arrays("", np.zeros((len(y), 1)), y)
    bootstrap = BlockBootstrap(dataset, 0)
    return HeldOutRows(dataset, test_indices_by_split, bootstrap.block_ids, bootstrap)


@pytest.mark.parametrize(("metric_name", "expected_index"), [("auc", 0), ("brier", 1)])
def test_weights_ignore_base_rate_only_for_ranking_metric(metric_name, expected_index):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=1000)
    y = (rng.random(1000) < expit(logits)).astype(int)
    # The first candidate ranks perfectly but predicts an earlier rate. The second is noise.
    positive = expit(np.array([logits - 3, 0.3 * rng.normal(size=1000)]))
    probabilities = np.stack([1 - positive, positive], axis=-1)
    held_out = build_held_out_rows(y, np.split(np.arange(1000), 2))
    optimizer = stacking.build_blend_optimizer(
        probabilities, held_out, np.ones(1000), METRICS[metric_name]
    )
    assert optimizer.fit_params().weights[expected_index] > 0.8


def test_split_is_blended_with_one_set_of_weights_that_ignores_its_labels():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=60)
    # These splits overlap, as forward splits do.
    test_indices_by_split = [np.arange(60), np.arange(30, 60)]
    # Every candidate gives all rows of one parity the same probabilities.
    probabilities = rng.dirichlet([1, 1], size=(5, 2))[:, np.arange(90) % 2]

    def predict_last_split(labels):
        held_out = build_held_out_rows(labels, test_indices_by_split)
        optimizer = stacking.BlendOptimizer(probabilities, held_out.y, np.ones(90), np.arange(90))
        return optimizer.predict_cross_fitted_by_split(held_out)[60:]

    original = predict_last_split(y)
    assert original[2:] == pytest.approx(original[:-2])
    assert predict_last_split(np.r_[y[:30], 1 - y[30:]]) == pytest.approx(original)
    assert predict_last_split(np.r_[y[:1], [1] * 29, y[30:]]) != pytest.approx(original)
