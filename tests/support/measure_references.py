"""A small dataset and helpers for comparing measures with brute-force implementations."""

import itertools
from unittest import mock

import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from dmrun.learning.numerics import distances
from dmrun.learning.numerics.threads import use_thread_budget
from dmrun.measures import MEASURES
from dmrun.measures.complexity.interpolation import get_interpolation
from tests.support.helpers import make_blobs, make_measure_context, standardize_columns

ROW_COUNT = 150
FEATURE_COUNT = 4
CLASS_COUNT = 3
X_UNSCALED, Y = make_blobs(ROW_COUNT, FEATURE_COUNT, CLASS_COUNT, seed=2)
X = standardize_columns(X_UNSCALED)
X_BY_CLASS = [X[label == Y] for label in range(CLASS_COUNT)]
CLASS_PAIRS = list(itertools.combinations(range(CLASS_COUNT), 2))

# The diagonal is infinite, so that a row is not its own neighbour.
DISTANCE_MATRIX = cdist(X, X) + np.diag(np.full(ROW_COUNT, np.inf))
SAME_CLASS_MASK = Y[:, None] == Y
SAME_CLASS_DISTANCES = np.where(SAME_CLASS_MASK, DISTANCE_MATRIX, np.inf).min(axis=1)
ENEMY_DISTANCES = np.where(SAME_CLASS_MASK, np.inf, DISTANCE_MATRIX).min(axis=1)

CONTEXT = make_measure_context(X_UNSCALED, Y)
X_INTERPOLATED = get_interpolation(CONTEXT).compute_points(X)


def assert_matches_reference(measure_name, expected):
    """Check a measure on two threads, with a stored distance matrix and with distance blocks."""
    for max_stored_rows in (ROW_COUNT, 0):
        with (
            mock.patch.object(distances, "MAX_STORED_ROWS", max_stored_rows),
            mock.patch.object(distances, "MAX_BLOCK_ELEMENTS", 3000),
            use_thread_budget(2),
        ):
            value = MEASURES[measure_name](make_measure_context(X_UNSCALED, Y)).value
        assert value == pytest.approx(expected, rel=1e-4), (
            f"{measure_name} is {value} with MAX_STORED_ROWS={max_stored_rows}; expected {expected}"
        )


def compute_cv_error(classifier):
    """Return the error of a scikit-learn `classifier` on the folds of `CONTEXT`."""
    y_predicted = cross_val_predict(classifier, X, Y, cv=PredefinedSplit(CONTEXT.fold_ids))
    return (y_predicted != Y).mean()


def compute_regression_cv_error(regressor, row_mask=slice(None)):
    """Return the error of the argmax of `regressor`, fitted to the one-hot labels in `row_mask`."""
    y = Y[row_mask]
    splitter = PredefinedSplit(CONTEXT.fold_ids[row_mask])
    scores = cross_val_predict(regressor, X[row_mask], np.eye(CLASS_COUNT)[y], cv=splitter)
    return (scores.argmax(axis=1) != y).mean()


def find_between_class_edges(points, labels):
    """Return the edges of SciPy's minimum spanning tree whose endpoints have different `labels`."""
    edges = zip(*minimum_spanning_tree(cdist(points, points)).nonzero())
    return [(i, j) for i, j in edges if labels[i] != labels[j]]
