import numpy as np
import pandas as pd
import pytest
from scipy.stats.contingency import association

from dmrun.datasets.dataset import Dataset
from dmrun.measures.statistics.association import (
    find_correlated_pairs,
    find_pairs_correlated_in_any_class,
)
from tests.support.explanations import explain_by_property
from tests.support.helpers import compute_measure_values

ROW_COUNT = 600
LEVELS = np.array(list("abcd"), object)


def make_jointly_missing_features(kind, copy_fraction=0.0):
    """Return two features that are missing in the same rows, and labels that depend on that."""
    rng = np.random.default_rng(0)
    codes = rng.integers(len(LEVELS), size=(ROW_COUNT, 2))
    copy_mask = rng.random(ROW_COUNT) < copy_fraction
    codes[copy_mask, 1] = codes[copy_mask, 0]
    values = LEVELS[codes] if kind == "category" else np.exp(codes + rng.random(codes.shape))
    missing_mask = rng.random(ROW_COUNT) < 0.45
    X = pd.DataFrame(values, columns=["first", "second"]).mask(np.c_[missing_mask, missing_mask])
    return X, missing_mask ^ (rng.random(ROW_COUNT) < 0.25)


@pytest.mark.parametrize("kind", ["category", "number"])
def test_shared_missing_values_are_not_a_correlation(kind):
    X, y = make_jointly_missing_features(kind)
    assert compute_measure_values(X, y, only="strongest_correlation").item() == 0


@pytest.mark.slow
def test_explain_reports_no_correlation_between_jointly_missing_categories():
    assert not explain_by_property(*make_jointly_missing_features("category")).found["correlation"]


def test_correlation_of_categories_is_cramers_v_of_observed_rows():
    X, y = make_jointly_missing_features("category", copy_fraction=0.6)
    expected_value = association(pd.crosstab(X["first"], X["second"]))
    value = compute_measure_values(X, y, only="strongest_correlation").item()
    assert value == pytest.approx(expected_value, abs=0.01)


@pytest.mark.parametrize("find_pairs", [find_correlated_pairs, find_pairs_correlated_in_any_class])
def test_correlation_of_numbers_is_signed_and_excludes_imputed_values(find_pairs):
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal([0, 0], [[1, -0.8], [-0.8, 1]], ROW_COUNT)
    X[rng.random(X.shape) < 0.3] = np.nan
    encoded, _ = Dataset.from_arrays("test", X, np.arange(ROW_COUNT) % 2).encode_features()
    single_class = np.zeros(ROW_COUNT, int)
    pairs = find_pairs(encoded.X, np.arange(2), single_class, encoded.missing_mask)
    assert pairs == [(0, 1, pytest.approx(pd.DataFrame(X).corr().loc[0, 1]))]


def test_one_shared_level_is_not_a_perfect_correlation():
    X, y = make_jointly_missing_features("category")
    X = X.fillna("not applicable")
    expected_value = association(pd.crosstab(X["first"], X["second"]))
    value = compute_measure_values(X, y, only="strongest_correlation").item()
    assert value == pytest.approx(expected_value, abs=0.01)
