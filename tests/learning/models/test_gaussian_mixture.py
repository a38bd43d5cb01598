"""Expectation maximization converges to the same mixture as scikit-learn's."""

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from dmrun.learning.models.gaussian_mixture import compute_log_density, fit_mixture
from tests.support.helpers import make_blobs


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", ["diag", "full"])
def test_mixture_log_density_matches_sklearn(covariance_type):
    X, _ = make_blobs(900, 3, 3, class_separation=9)
    X_transposed = np.ascontiguousarray(X.T)
    ridge = np.full(3, 1e-6)
    uniform_draws = np.array([0.1, 0.5, 0.9])
    mixture = fit_mixture(
        X_transposed, np.ones(900), ridge, covariance_type == "full", uniform_draws
    )
    log_normalizer = 1.5 * np.log(2 * np.pi)
    log_densities = compute_log_density(X_transposed, mixture, np.empty((3, 900))) - log_normalizer
    reference = GaussianMixture(3, covariance_type=covariance_type, n_init=3, random_state=0).fit(X)
    assert log_densities == pytest.approx(reference.score_samples(X), abs=0.05)
