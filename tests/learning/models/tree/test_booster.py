import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier

from dmrun.learning.models.base import expand_binary_logits
from dmrun.learning.models.tree.binning import MAX_BINS, fit_bin_mapper
from dmrun.learning.models.tree.booster import Booster, BoostingParams
from dmrun.learning.models.tree.ensemble import GradientBoostingModel, concatenate_trees
from dmrun.learning.models.tree.tree_builder import TreeParams
from tests.support.helpers import make_blobs


def fit_booster(X, y, sample_weights, round_count, subsample_fraction):
    """Boost in two batches, and return the booster and the model."""
    bin_mapper = fit_bin_mapper(X, [], MAX_BINS)
    tree_params = TreeParams(
        max_depth=2,
        max_features=X.shape[1],
        has_random_splits=False,
        min_child_weight=1e-3,
        l2_regularization=1.0,
    )
    booster = Booster(
        bin_mapper(X),
        bin_mapper.is_categorical,
        y,
        sample_weights,
        tree_params,
        BoostingParams(learning_rate=0.3, subsample_fraction=subsample_fraction),
        np.random.default_rng(0),
        class_count=y.max() + 1,
    )
    tree_batches = [booster.add_trees(round_count // 2) for _ in range(2)]
    trees = concatenate_trees(bin_mapper, tree_batches)
    return booster, GradientBoostingModel(trees, booster.intercepts)


def test_binary_boosting_matches_sklearn():
    X, y = make_blobs(240, 4, 2, class_separation=1.0)
    reference = HistGradientBoostingClassifier(
        learning_rate=0.3, max_iter=6, max_depth=2, min_samples_leaf=1, l2_regularization=1
    )
    expected = reference.fit(X, y).predict_proba(X)
    # This fraction makes every sampling probability 1.
    _, model = fit_booster(X, y, np.ones(len(y)), round_count=6, subsample_fraction=1e9)
    assert softmax(model.compute_scores(X), axis=1) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("class_count", [2, 7])
def test_logits_depend_only_on_training_labels(class_count):
    X, y = make_blobs(350, 4, class_count)
    train_mask = np.arange(len(y)) % 5 > 0

    def compute_logits(labels):
        sample_weights = train_mask.astype(float)
        booster, _ = fit_booster(X, labels, sample_weights, round_count=20, subsample_fraction=0.7)
        return booster.logits

    logits = compute_logits(y)
    assert np.array_equal(logits, compute_logits(np.where(train_mask, y, 0)))
    assert not np.array_equal(logits, compute_logits(np.where(train_mask, np.roll(y, 1), y)))


@pytest.mark.parametrize("class_count", [2, 7])
def test_model_reproduces_booster_logits(class_count):
    X, y = make_blobs(350, 4, class_count)
    sample_weights = (np.arange(len(y)) % 5 > 0).astype(float)
    booster, model = fit_booster(X, y, sample_weights, round_count=20, subsample_fraction=0.7)
    expected = expand_binary_logits(booster.logits.T)
    assert model.compute_scores(X) == pytest.approx(expected, abs=1e-4)
