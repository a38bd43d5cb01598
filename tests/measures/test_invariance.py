"""Measures must not depend on how a dataset is represented."""

import numpy as np
import pandas as pd
import pytest

from dmrun.measures import MEASURES
from tests.support.helpers import compute_measure_values, make_blobs

# These two break ties between integer counts, which also occur in continuous data.
COUNT_TIE_MEASURES = ("collective_overlap", "hypersphere_fraction")
CONTINUOUS_INVARIANT_MEASURES = [
    name
    for name, measure in MEASURES.items()
    if measure.depends_on != "seed" and name not in COUNT_TIE_MEASURES
]
TIE_INVARIANT_MEASURES = [name for name, measure in MEASURES.items() if measure.depends_on is None]


def randomize_representation(frame, y, rng):
    """Permute the rows and columns, and change the units and the class labels."""
    row_order = rng.permutation(len(y))
    frame = frame.iloc[row_order, rng.permutation(frame.shape[1])].copy()
    for column_name in frame.select_dtypes("number"):
        frame[column_name] = (frame[column_name] + rng.normal(0, 10)) * 10 ** rng.uniform(-4, 4)
    class_labels = rng.permutation(["NA", "01", "1", "é", "z"])
    return frame, class_labels[y[row_order]]


def assert_measures_invariant(frame, y, measure_names, rng):
    expected = compute_measure_values(frame, y, measure_names)
    values = compute_measure_values(*randomize_representation(frame, y, rng), measure_names)
    pd.testing.assert_series_equal(values, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_deterministic_measures_are_invariant_on_continuous_data(seed):
    X, y = make_blobs(100, feature_count=3 + seed, class_count=2 + seed, seed=seed)
    frame = pd.DataFrame(X).add_prefix("f")
    assert_measures_invariant(frame, y, CONTINUOUS_INVARIANT_MEASURES, np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(4))
def test_measures_are_invariant_with_ties_categories_and_missing_values(seed):
    rng = np.random.default_rng(seed)
    X, y = make_blobs(120, seed=seed)
    frame = pd.DataFrame(X.round()).add_prefix("f").mask(rng.random(X.shape) < 0.03)
    frame["colour"] = rng.choice(["red", "green", "blue"], 120)
    frame["smoker"] = rng.choice(["yes", "no"], 120)
    assert_measures_invariant(frame, y, TIE_INVARIANT_MEASURES, rng)


@pytest.mark.slow
def test_constant_column_changes_only_feature_count_measures():
    X, y = make_blobs()
    original_values = compute_measure_values(X, y)
    padded_values = compute_measure_values(np.c_[X, np.full(len(y), 0.1)], y)
    changed_names = set(original_values.index[original_values != padded_values])
    expected = {"n_features", "sparseness", "samples_per_feature", "features_per_sample"}
    assert changed_names == expected


@pytest.mark.slow
@pytest.mark.parametrize("class_labels", [[1, 2], [-1, 1], ["b", "a"]], ids=str)
def test_measures_are_invariant_to_feature_dtype_and_class_labels(class_labels):
    X, y = make_blobs(class_count=2)
    X = (X * 5).round()
    values = compute_measure_values(X.astype(int), np.array(class_labels)[y])
    pd.testing.assert_series_equal(values, compute_measure_values(X, y))
