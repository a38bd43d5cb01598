import functools

import numpy as np
import pytest
from scipy import optimize
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from tests.support.measure_references import (
    CLASS_PAIRS,
    FEATURE_COUNT,
    X_INTERPOLATED,
    X,
    Y,
    assert_matches_reference,
    compute_regression_cv_error,
)


def select_pair_rows(pair):
    """Return the rows, the interpolated points and the class signs of `pair`."""
    row_mask = np.isin(Y, pair)
    return X[row_mask], X_INTERPOLATED[row_mask], np.where(Y[row_mask] == pair[0], 1, -1)


@functools.cache
def compute_lp_references(pair):
    """Solve the primal of Smith's linear program, with one slack variable per row."""
    X_pair, X_interpolated, signs = select_pair_rows(pair)
    row_count = len(signs)
    coefficient_count = FEATURE_COUNT + 1
    signed_rows = np.c_[X_pair, np.ones(row_count)] * signs[:, None]
    signed_interpolated_points = np.c_[X_interpolated, np.ones(row_count)] * signs[:, None]
    solution = optimize.linprog(
        np.r_[np.zeros(coefficient_count), np.ones(row_count)],
        A_ub=-np.c_[signed_rows, np.eye(row_count)],
        b_ub=-np.ones(row_count),
        bounds=[(None, None)] * coefficient_count + [(0, None)] * row_count,
    )
    coefficients = solution.x[:coefficient_count]
    return {
        "lp_error_distance": solution.fun / row_count,
        "lp_error_rate": (signed_rows @ coefficients < 0).mean(),
        "lp_nonlinearity": (signed_interpolated_points @ coefficients < 0).mean(),
    }


@functools.cache
def compute_svm_references(pair):
    X_pair, X_interpolated, signs = select_pair_rows(pair)
    scaler = StandardScaler()
    X_scaled = scaler.fit_transform(X_pair)
    svm = LinearSVC(loss="hinge", C=2, tol=1e-9, max_iter=10**7).fit(X_scaled, signs)
    mean_distance = np.maximum(-signs * svm.decision_function(X_scaled), 0).mean()
    return {
        "svm_error_distance": mean_distance / (1 + mean_distance),
        "svm_nonlinearity": 1 - svm.score(scaler.transform(X_interpolated), signs),
    }


@pytest.mark.parametrize("measure_name", ["lp_error_distance", "lp_error_rate", "lp_nonlinearity"])
def test_lp_measure_matches_primal_solution(measure_name):
    expected = np.mean([compute_lp_references(pair)[measure_name] for pair in CLASS_PAIRS])
    assert_matches_reference(measure_name, expected)


@pytest.mark.parametrize("measure_name", ["svm_error_distance", "svm_nonlinearity"])
def test_svm_measure_matches_sklearn(measure_name):
    expected = np.mean([compute_svm_references(pair)[measure_name] for pair in CLASS_PAIRS])
    assert_matches_reference(measure_name, expected)


def test_linear_error_matches_sklearn():
    assert_matches_reference("linear_error", compute_regression_cv_error(LinearRegression()))


def test_linear_error_spread_matches_sklearn():
    error_rates = [
        compute_regression_cv_error(LinearRegression(), np.isin(Y, pair)) for pair in CLASS_PAIRS
    ]
    assert_matches_reference("linear_error_spread", np.std(error_rates))
