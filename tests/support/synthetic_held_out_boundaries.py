"""Decision boundaries that are held out from tuning, for the benchmarks of ``dmrun explain``.

The functions have the same signature as those of `synthetic_boundaries`.
"""

import numpy as np
from scipy.special import softmax

from tests.support.synthetic_tables import (
    assign_categorical_features,
    build_table,
    compute_ordinal_probabilities,
    compute_quantile_thresholds,
    draw_class_weights,
    draw_gaussian_mixture,
    draw_labelled_mixture,
    draw_linear_score,
    set_seed_key,
)


@set_seed_key("cloglog")
def make_cloglog(rng, row_count, class_count):
    feature_count = rng.integers(4, 9)
    X = rng.triangular(-1, 0, 1, (row_count, feature_count))
    score = draw_linear_score(rng, X)
    thresholds = compute_quantile_thresholds(score, class_count)
    noise_scale = rng.uniform(0.15, 0.4) * score.std()
    cumulative_probabilities = np.exp(-np.exp((score[:, None] - thresholds) / noise_scale))
    return build_table(X, np.diff(cumulative_probabilities, prepend=0, append=1))


@set_seed_key("counts_and_levels")
def make_counts_and_categories(rng, row_count, class_count):
    counts = rng.binomial(12, 0.5, (row_count, 3))
    X = np.c_[counts / 1.7, rng.normal(size=(row_count, 2))]
    codes = rng.integers(6, size=row_count)
    linear_logits = 4 * (X - X.mean(axis=0)) @ draw_class_weights(rng, 5, class_count)
    level_effects = rng.normal(size=(6, class_count))[codes]
    logits = linear_logits + level_effects - 0.7 * np.arange(class_count)
    return assign_categorical_features(build_table(X, softmax(logits, axis=1)), c5=codes)


@set_seed_key("simplex")
def make_simplex_gaussians(rng, row_count, class_count):
    orthonormal_axes = np.linalg.qr(rng.standard_normal((7, class_count)))[0].T
    means = orthonormal_axes * rng.uniform(1.6, 2.6)
    return build_table(*draw_gaussian_mixture(rng, row_count, means, class_count))


@set_seed_key("level_coins")
def make_categorical_random_labels(rng, row_count, class_count):
    X = rng.standard_t(3, (row_count, 4))
    table = build_table(X, np.full((row_count, class_count), 1 / class_count))
    codes_by_name = {
        f"l{level_count}": rng.integers(level_count, size=row_count) for level_count in (2, 5, 12)
    }
    return assign_categorical_features(table, **codes_by_name)


@set_seed_key("bump")
def make_gaussian_bump(rng, row_count, class_count):
    X = rng.uniform(-2, 2, (row_count, 5))
    score = 3 * np.exp(-2 * (X[:, 0] - 0.3) ** 2) + 0.5 * X[:, 1] - 0.4 * X[:, 2]
    probabilities = compute_ordinal_probabilities(score, class_count, sharpness=7)
    return build_table(X, probabilities, curved_boundary=[0])


@set_seed_key("two_troughs")
def make_abs_cosine_boundary(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 6))
    score = 2 * np.abs(X[:, 0]) + 1.5 * np.cos(2 * X[:, 1]) + X[:, 2]
    probabilities = compute_ordinal_probabilities(score, class_count, sharpness=7)
    return build_table(X, probabilities, curved_boundary=[0, 1])


@set_seed_key("switch")
def make_multiplexer(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 4))
    selector = rng.integers(2, size=row_count)
    score = np.where(selector, X[:, 0], X[:, 1])
    probabilities = compute_ordinal_probabilities(score, class_count, sharpness=6)
    table = build_table(X, probabilities, interactions=[0, 1, 4])
    return assign_categorical_features(table, c4=selector)


@set_seed_key("two_products")
def make_two_product_interactions(rng, row_count, class_count):
    X = rng.uniform(-1, 1, (row_count, 7))
    score = X[:, 0] * X[:, 1] - X[:, 2] * X[:, 3] + 0.3 * X[:, 4]
    probabilities = compute_ordinal_probabilities(score, class_count, sharpness=7)
    return build_table(X, probabilities, interactions=range(4))


@set_seed_key("cube_corners")
def make_cube_corner_clusters(rng, row_count, class_count):
    grid_points = np.argwhere(np.ones((2, 2, 3)))
    means = np.c_[grid_points * 5.0, np.zeros(len(grid_points))]
    component_labels = grid_points.sum(axis=1) % class_count
    X, probabilities = draw_labelled_mixture(rng, row_count, means, component_labels)
    return build_table(X, probabilities, subgroups=[0, 1, 2])


@set_seed_key("clusters_on_a_spiral")
def make_spiral_clusters(rng, row_count, class_count):
    cluster_count = 4 * class_count
    angles = np.sqrt(np.arange(1, cluster_count + 1)) * 3.2
    radii = 1.5 * angles
    means = np.c_[radii * np.cos(angles), radii * np.sin(angles), np.zeros((cluster_count, 3))]
    X, probabilities = draw_gaussian_mixture(rng, row_count, means, class_count)
    return build_table(X, probabilities, subgroups=[0, 1])


@set_seed_key("chain")
def make_autoregressive_correlation(rng, row_count, class_count):
    lags = np.abs(np.subtract.outer(np.arange(4), np.arange(4)))
    covariance = np.eye(6)
    covariance[:4, :4] = 0.88**lags
    means = np.outer(np.arange(class_count), [0.5, -0.2, 0.5, 0, 0.7, 0.6])
    X, probabilities = draw_gaussian_mixture(rng, row_count, means, class_count, covariance)
    return build_table(X, probabilities, correlation=range(4))
