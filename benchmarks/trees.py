"""Compare the CPU time and holdout log loss of boosting in dmrun and LightGBM.

    python -m benchmarks.trees

Both libraries use equivalent hyperparameters and one thread. This requires
``pip install lightgbm``.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from lightgbm import LGBMClassifier
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss

from dmrun.learning.models.tree.binning import MAX_BINS, fit_bin_mapper
from dmrun.learning.models.tree.booster import Booster, BoostingParams
from dmrun.learning.models.tree.ensemble import GradientBoostingModel, concatenate_trees
from dmrun.learning.models.tree.tree_builder import TreeParams

# The training row count and the class count of each dataset.
DATASET_SHAPES = ((200, 2), (2000, 2), (100_000, 2), (200, 4), (2000, 10), (20_000, 26))
FEATURE_COUNT = 20
TEST_ROW_COUNT = 5000
REPEAT_COUNT = 3

ROUND_COUNT = 100
ROWS_PER_BIN = 8
MIN_BIN_COUNT = 32
TREE_PARAMS = TreeParams(
    max_depth=5,
    max_features=FEATURE_COUNT // 2,
    has_random_splits=False,
    min_child_weight=0.5,
    l2_regularization=2.0,
)
BOOSTING_PARAMS = BoostingParams(learning_rate=0.1, subsample_fraction=0.7)

# Maps features to class probabilities.
Predictor = Callable[[np.ndarray], np.ndarray]


def get_bin_count(row_count: int) -> int:
    """Return the maximum number of bins per feature for `row_count` training rows."""
    return int(np.clip(row_count // ROWS_PER_BIN, MIN_BIN_COUNT, MAX_BINS))


def fit_dmrun(X: np.ndarray, y: np.ndarray) -> Predictor:
    """Fit dmrun's booster to `X` and `y`."""
    bin_mapper = fit_bin_mapper(X, [], get_bin_count(len(X)))
    booster = Booster(
        X_binned=bin_mapper(X),
        is_categorical=bin_mapper.is_categorical,
        y=y.astype(np.int32),
        sample_weights=np.ones(len(y)),
        tree_params=TREE_PARAMS,
        boosting_params=BOOSTING_PARAMS,
        rng=np.random.default_rng(0),
        class_count=y.max() + 1,
    )
    trees = concatenate_trees(bin_mapper, [booster.add_trees(ROUND_COUNT)])
    model = GradientBoostingModel(trees, booster.intercepts)
    return lambda X_test: softmax(model.compute_scores(X_test), axis=1)


def fit_lightgbm(X: np.ndarray, y: np.ndarray) -> Predictor:
    """Fit LightGBM to `X` and `y`."""
    model = LGBMClassifier(
        n_estimators=ROUND_COUNT,
        max_depth=TREE_PARAMS.max_depth,
        num_leaves=2**TREE_PARAMS.max_depth,
        learning_rate=BOOSTING_PARAMS.learning_rate,
        max_bin=get_bin_count(len(X)),
        colsample_bytree=TREE_PARAMS.max_features / FEATURE_COUNT,
        subsample=BOOSTING_PARAMS.subsample_fraction,
        subsample_freq=1,
        reg_lambda=TREE_PARAMS.l2_regularization,
        min_child_samples=1,
        min_child_weight=TREE_PARAMS.min_child_weight,
        n_jobs=1,
        verbosity=-1,
    )
    return model.fit(X, y).predict_proba


def score_library(
    fit: Callable[[np.ndarray, np.ndarray], Predictor],
    X: np.ndarray,
    y: np.ndarray,
    train_row_count: int,
) -> tuple[float, float]:
    """Return the minimum CPU seconds of `fit`, and the log loss after `train_row_count` rows."""
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.process_time()
        predict_proba = fit(X[:train_row_count], y[:train_row_count])
        durations.append(time.process_time() - start_time)
    return min(durations), log_loss(y[train_row_count:], predict_proba(X[train_row_count:]))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("rows, classes, speed-up, dmrun's log loss, LightGBM's log loss")
    for train_row_count, class_count in DATASET_SHAPES:
        X, y = make_classification(
            train_row_count + TEST_ROW_COUNT,
            FEATURE_COUNT,
            n_informative=10,
            n_classes=class_count,
            random_state=0,
        )
        dmrun_seconds, dmrun_loss = score_library(fit_dmrun, X, y, train_row_count)
        lightgbm_seconds, lightgbm_loss = score_library(fit_lightgbm, X, y, train_row_count)
        speedup = lightgbm_seconds / dmrun_seconds
        print(train_row_count, class_count, f"{speedup:.1f} {dmrun_loss:.3f} {lightgbm_loss:.3f}")


if __name__ == "__main__":
    main()
