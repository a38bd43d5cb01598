import numpy as np
import pytest
from scipy import optimize

from tests.support.measure_references import CLASS_PAIRS, X_BY_CLASS, assert_matches_reference


def compute_pair_references(i, j):
    """Return the measures of classes `i` and `j`, which have equal priors."""
    mean_difference = X_BY_CLASS[i].mean(axis=0) - X_BY_CLASS[j].mean(axis=0)
    first_covariance = np.cov(X_BY_CLASS[i].T)
    second_covariance = np.cov(X_BY_CLASS[j].T)

    def compute_squared_distance(covariance):
        return mean_difference @ np.linalg.solve(covariance, mean_difference)

    def compute_chernoff_distance(s):
        mixed_covariance = (1 - s) * first_covariance + s * second_covariance
        determinant_ratio = np.linalg.det(mixed_covariance) / (
            np.linalg.det(first_covariance) ** (1 - s) * np.linalg.det(second_covariance) ** s
        )
        mean_term = s * (1 - s) / 2 * compute_squared_distance(mixed_covariance)
        return mean_term + np.log(determinant_ratio) / 2

    bhattacharyya = compute_chernoff_distance(0.5)
    chernoff = -optimize.minimize_scalar(lambda s: -compute_chernoff_distance(s), bounds=(0, 1)).fun
    squared_mahalanobis = compute_squared_distance((first_covariance + second_covariance) / 2)
    return {
        "bhattacharyya": bhattacharyya,
        "chernoff": chernoff,
        "mahalanobis": squared_mahalanobis**0.5,
        "matusita": (2 - 2 * np.exp(-bhattacharyya)) ** 0.5,
        "bhattacharyya_upper_bound": np.exp(-bhattacharyya) / 2,
        "bhattacharyya_lower_bound": (1 - (1 - np.exp(-2 * bhattacharyya)) ** 0.5) / 2,
        "chernoff_upper_bound": np.exp(-chernoff) / 2,
        "mahalanobis_upper_bound": 0.5 / (1 + squared_mahalanobis / 4),
        "inverse_directional_fisher": 1 / (1 + squared_mahalanobis),
    }


PAIR_REFERENCES = [compute_pair_references(i, j) for i, j in CLASS_PAIRS]


@pytest.mark.parametrize("measure_name", PAIR_REFERENCES[0])
def test_gaussian_measure_matches_reference(measure_name):
    expected = np.mean([references[measure_name] for references in PAIR_REFERENCES])
    assert_matches_reference(measure_name, expected)
