"""Tests of the distribution of each class, for every generator with documented parameters."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

import dmrun
from dmrun.generators.layouts import LAYOUTS

ROWS_PER_CLASS = 6000
# The probability that a two-dimensional point is within one `sd` of its centre on both axes.
CENTRAL_PROBABILITIES = {"gaussian": 0.466, "cauchy": 0.25}


def generate_class_matrices(generator_name, samples_per_class=ROWS_PER_CLASS, **params):
    X, y = dmrun.generate(generator_name, samples_per_class=samples_per_class, **params)
    return [X[y == label] for label in range(y.max() + 1)]


def compute_mean_absolute_correlation(X):
    correlations = np.corrcoef(X.T)[np.triu_indices(X.shape[1], 1)]
    return np.abs(correlations).mean()


@pytest.mark.parametrize(
    ("generator_name", "excess_kurtosis"), [("gaussian", 0), ("uniform", -1.2)]
)
def test_unimodal_classes_have_requested_sd_and_are_uncorrelated(generator_name, excess_kurtosis):
    for X_class in generate_class_matrices(generator_name, sd=0.5, n_features=5):
        assert X_class.std(axis=0) == pytest.approx(0.5, rel=0.04)
        assert np.abs(X_class.mean(axis=0)).max() < 1.03
        assert stats.kurtosis(X_class).mean() == pytest.approx(excess_kurtosis, abs=0.12)
        assert compute_mean_absolute_correlation(X_class) < 0.03


def test_correlation_preserves_constant_sd():
    for X_class in generate_class_matrices("gaussian", sd=3, n_features=8, correlated=True):
        assert X_class.std(axis=0) == pytest.approx(3, rel=0.04)
        assert compute_mean_absolute_correlation(X_class) > 0.1


def test_correlation_preserves_varying_sds_along_principal_axes():
    params = {"sd": 4, "sd_type": "varying", "n_features": 6}
    X_uncorrelated = generate_class_matrices("gaussian", **params)[0]
    X_correlated = generate_class_matrices("gaussian", **params, correlated=True)[0]
    feature_sds = X_uncorrelated.std(axis=0)
    assert feature_sds.max() < 4.1
    assert np.ptp(feature_sds) > 1
    principal_sds = np.sqrt(np.linalg.eigvalsh(np.cov(X_correlated.T)))
    assert principal_sds == pytest.approx(np.sort(feature_sds), rel=0.02)


def test_cauchy_scale_is_half_the_interquartile_range():
    for X_class in generate_class_matrices("cauchy", sd=2):
        assert stats.iqr(X_class, axis=0) == pytest.approx(4, rel=0.1)
        assert np.abs(X_class).max() > 500


@pytest.mark.parametrize(
    ("group_means", "min_range", "max_range"), [("random", 1, 2), ("near", 0.1, 0.5)]
)
def test_mixture_has_requested_cluster_count_and_range(group_means, min_range, max_range):
    params = {"groups_per_class": 12, "sd": 1e-9, "samples_per_class": 60}
    for X_class in generate_class_matrices("mixture", group_means=group_means, **params):
        # Each of the 12 clusters has 5 rows, and so 10 pairs of nearly equal rows.
        assert (pdist(X_class) < 1e-6).sum() == 12 * 10
        assert min_range < np.ptp(X_class, axis=0).max() <= max_range


@pytest.mark.parametrize("layout_name", LAYOUTS)
def test_layout_clusters_match_their_specs(layout_name):
    clusters, class_count = LAYOUTS[layout_name]
    class_matrices = generate_class_matrices("layout", name=layout_name)
    assert len(class_matrices) == class_count
    for cluster_index, cluster in enumerate(clusters):
        label = cluster_index % class_count
        deviations = np.abs(class_matrices[label] - (cluster.x, cluster.y))
        central_row_count = (deviations < cluster.sd).all(axis=1).sum()
        cluster_size = ROWS_PER_CLASS / len(clusters[label::class_count])
        assert central_row_count > 0.9 * cluster_size * CENTRAL_PROBABILITIES[cluster.distribution]


def test_default_layout_has_thesis_moments_and_centred_extra_feature():
    expected_means = [(-50, 0.1, 0), (-50, -0.1, 0), (50, 20, 0), (50, -20, 0)]
    expected_sds = [0.1, 0.1, 20, 20]
    class_matrices = generate_class_matrices("layout", n_features=3)
    for X_class, mean, sd in zip(class_matrices, expected_means, expected_sds, strict=True):
        assert X_class.mean(axis=0) == pytest.approx(mean, abs=sd / 20)
        assert X_class.std(axis=0) == pytest.approx(sd, rel=0.04)


def test_anisotropic_classes_have_thesis_sds():
    sds = np.array([X_class.std(axis=0) for X_class in generate_class_matrices("anisotropic")])
    assert sds.ravel() == pytest.approx([10, 0.05, 0.05, 1, 0.15, 1, 0.4, 1], rel=0.04)
