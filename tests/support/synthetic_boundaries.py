"""Decision boundaries on which the thresholds of ``dmrun explain`` were tuned.

Each function takes a random generator, a row count and a class count, and returns a
`SyntheticTable`.
"""

import numpy as np
from scipy.special import ndtr, softmax

from tests.support.synthetic_tables import (
    assign_categorical_features,
    build_table,
    compute_cyclic_probabilities,
    compute_ordinal_probabilities,
    compute_quantile_thresholds,
    draw_class_weights,
    draw_gaussian_mixture,
    draw_labelled_mixture,
    draw_linear_score,
    set_seed_key,
)

# Linear boundaries and random labels, which have no planted property.


@set_seed_key("logistic")
def make_logistic(rng, row_count, class_count):
    feature_count = rng.integers(4, 8)
    X = rng.standard_normal((row_count, feature_count))
    scale = rng.uniform(2.5, 5)
    logits = scale * X @ draw_class_weights(rng, feature_count, class_count)
    return build_table(X, softmax(logits, axis=1))


@set_seed_key("weak_logistic")
def make_weak_logistic(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 10))
    logits = 0.3 * X @ rng.standard_normal((10, class_count))
    return build_table(X, softmax(logits, axis=1))


@set_seed_key("random_weights")
def make_random_weight_logistic(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 8))
    logits = 1.6 * X @ rng.standard_normal((8, class_count))
    return build_table(X, softmax(logits, axis=1))


@set_seed_key("shifted")
def make_shifted_gaussians(rng, row_count, class_count):
    feature_count = rng.integers(3, 9)
    means = draw_class_weights(rng, feature_count, class_count).T * rng.uniform(0.7, 2)
    return build_table(*draw_gaussian_mixture(rng, row_count, means, class_count))


@set_seed_key("unequal_classes")
def make_imbalanced_gaussians(rng, row_count, class_count):
    priors = 0.35 ** np.arange(class_count)
    priors /= priors.sum()
    means = rng.standard_normal((class_count, 6)) * 0.8
    return build_table(*draw_gaussian_mixture(rng, row_count, means, class_count, priors=priors))


@set_seed_key("hard_plane")
def make_separable_linear(rng, row_count, class_count):
    feature_count = rng.integers(2, 7)
    X = rng.uniform(-1, 1, (row_count, feature_count))
    y = (X @ rng.standard_normal((feature_count, class_count))).argmax(axis=1)
    return build_table(X, np.eye(class_count)[y])


@set_seed_key("linear_levels")
def make_linear_with_categories(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 3))
    codes = rng.integers(4, size=(row_count, 2))
    level_effects = sum(rng.standard_normal((4, class_count))[column] for column in codes.T)
    logits = 3 * X @ draw_class_weights(rng, 3, class_count) + 1.5 * level_effects
    table = build_table(X, softmax(logits, axis=1))
    return assign_categorical_features(table, c3=codes[:, 0], c4=codes[:, 1])


@set_seed_key("linear_flags")
def make_linear_with_binary_features(rng, row_count, class_count):
    continuous_features = rng.standard_normal((row_count, 3))
    codes = rng.integers(2, size=(row_count, 4))
    X = np.c_[continuous_features, codes * 2 - 1]
    logits = 3.5 * X @ draw_class_weights(rng, 7, class_count)
    table = build_table(X, softmax(logits, axis=1))
    codes_by_name = {f"c{index}": column for index, column in enumerate(codes.T, 3)}
    return assign_categorical_features(table, **codes_by_name)


@set_seed_key("probit_uniform")
def make_probit_uniform(rng, row_count, class_count):
    feature_count = rng.integers(5, 11)
    X = rng.uniform(-1, 1, (row_count, feature_count))
    score = draw_linear_score(rng, X)
    thresholds = np.r_[-np.inf, compute_quantile_thresholds(score, class_count), np.inf]
    noise_scale = rng.uniform(0.15, 0.6) * score.std()
    probabilities = np.diff(ndtr((thresholds - score[:, None]) / noise_scale))
    feature_scales = 10.0 ** rng.integers(-2, 4, feature_count)
    return build_table(X * feature_scales, probabilities)


@set_seed_key("coins")
def make_random_labels(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 10))
    return build_table(X, np.full((row_count, class_count), 1 / class_count))


@set_seed_key("mixed_coins")
def make_mixed_type_random_labels(rng, row_count, class_count):
    priors = 0.6 ** np.arange(class_count)
    priors /= priors.sum()
    table = build_table(rng.lognormal(size=(row_count, 12)), np.tile(priors, (row_count, 1)))
    return assign_categorical_features(table, kind=rng.integers(6, size=row_count))


# Non-linear boundaries


@set_seed_key("rings")
def make_rings(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 4))
    radius = np.hypot(X[:, 0], X[:, 1])
    probabilities = compute_ordinal_probabilities(radius, class_count, sharpness=8)
    return build_table(X, probabilities, curved_boundary=[0, 1])


@set_seed_key("wave")
def make_sinusoid(rng, row_count, class_count):
    X = rng.uniform(-2, 2, (row_count, 4))
    score = 1.5 * np.sin(3 * X[:, 0]) + X[:, 1]
    probabilities = compute_ordinal_probabilities(score, class_count, sharpness=6)
    return build_table(X, probabilities, curved_boundary=[0])


@set_seed_key("parabola")
def make_parabola(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 5))
    score = X[:, 0] ** 2 + X[:, 1] + 0.5 * X[:, 2]
    probabilities = compute_ordinal_probabilities(score, class_count, sharpness=8)
    return build_table(X, probabilities, curved_boundary=[0])


@set_seed_key("windows")
def make_interval_boundary(rng, row_count, class_count):
    X = rng.uniform(0, 1, (row_count, 4))
    codes = rng.integers(3, size=row_count)
    is_in_interval = np.abs(X[:, 0] - 0.5) < 0.2
    score = 2.0 * is_in_interval + 4 * np.abs(X[:, 1] - 0.45) + 0.5 * codes
    probabilities = compute_ordinal_probabilities(score, class_count, sharpness=7)
    table = build_table(X, probabilities, curved_boundary=[0, 1])
    return assign_categorical_features(table, c4=codes)


# Interactions


@set_seed_key("xor")
def make_xor(rng, row_count, class_count):
    X = rng.uniform(-1, 1, (row_count, 5))
    cell_indices = np.floor((X[:, :2] + 1) * class_count / 2).astype(int).sum(axis=1)
    probabilities = compute_cyclic_probabilities(cell_indices, class_count)
    return build_table(X, probabilities, interactions=[0, 1])


@set_seed_key("product")
def make_product_interaction(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 5))
    score = 1.5 * X[:, 0] * X[:, 1] + X[:, 2] + 0.6 * X[:, 3]
    probabilities = compute_ordinal_probabilities(score, class_count, sharpness=7)
    return build_table(X, probabilities, interactions=[0, 1])


@set_seed_key("slope_by_level")
def make_slope_by_category(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 3))
    codes = rng.integers(4, size=row_count)
    slopes = np.array([1, -1, 1.5, -1.5])[codes]
    score = X[:, 0] * slopes + 0.7 * X[:, 1]
    probabilities = compute_ordinal_probabilities(score, class_count, sharpness=7)
    table = build_table(X, probabilities, interactions=[0, 3])
    return assign_categorical_features(table, c3=codes)


@set_seed_key("level_pairs")
def make_category_interaction(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 3))
    codes = rng.integers(2 * class_count, size=(row_count, 2))
    interaction_logits = 5 * compute_cyclic_probabilities(codes.sum(axis=1), class_count)
    logits = interaction_logits + X @ draw_class_weights(rng, 3, class_count)
    table = build_table(X, softmax(logits, axis=1), interactions=[3, 4])
    return assign_categorical_features(table, c3=codes[:, 0], c4=codes[:, 1])


@set_seed_key("parity")
def make_parity(rng, row_count, class_count):
    X = rng.standard_normal((row_count, 5))
    score = np.tanh(2 * X[:, :3]).prod(axis=1)
    probabilities = compute_ordinal_probabilities(score, class_count, sharpness=12)
    return build_table(X, probabilities, interactions=[0, 1, 2])


@set_seed_key("distance_apart")
def make_absolute_difference(rng, row_count, class_count):
    X = rng.uniform(0, 1, (row_count, 6))
    score = np.abs(X[:, 0] - X[:, 1]) + 0.25 * X[:, 2]
    probabilities = compute_ordinal_probabilities(score, class_count, sharpness=7)
    return build_table(X, probabilities, interactions=[0, 1])


# Multimodal classes


@set_seed_key("scattered_clusters")
def make_scattered_clusters(rng, row_count, class_count):
    """Put three clusters per class on a circle, so that class means and covariances are equal."""
    cluster_count = 3 * class_count
    angles = np.arange(cluster_count) * 2 * np.pi / cluster_count + rng.uniform(0, 6)
    means = np.c_[np.cos(angles), np.sin(angles), np.zeros((cluster_count, 2))] * 1.9 * class_count
    X, probabilities = draw_gaussian_mixture(rng, row_count, means, class_count)
    return build_table(X, probabilities, subgroups=[0, 1])


@set_seed_key("clusters_in_line")
def make_collinear_clusters(rng, row_count, class_count):
    means = np.outer(np.arange(3 * class_count), [2.4, 2.4, 2.4])
    X, probabilities = draw_gaussian_mixture(rng, row_count, means, class_count)
    return build_table(X, probabilities, subgroups=[0, 1, 2])


@set_seed_key("cluster_grid")
def make_cluster_grid(rng, row_count, class_count):
    grid_points = np.argwhere(np.ones((3, 4)))
    means = np.c_[grid_points * 4.5, np.zeros((len(grid_points), 2))]
    component_labels = grid_points.sum(axis=1) % class_count
    X, probabilities = draw_labelled_mixture(rng, row_count, means, component_labels)
    return build_table(X, probabilities, subgroups=[0, 1])


@set_seed_key("random_clusters")
def make_random_clusters(rng, row_count, class_count):
    means = rng.uniform(-8, 8, (7 * class_count, 3))
    X, probabilities = draw_gaussian_mixture(rng, row_count, means, class_count)
    return build_table(X, probabilities, subgroups=[0, 1, 2])


# Correlated features


@set_seed_key("suppressor")
def make_suppressor_variable(rng, row_count, class_count):
    covariance = np.eye(4)
    covariance[[0, 1], [1, 0]] = 0.93
    means = np.outer(np.arange(class_count), [1.0, 0, 0.5, 0.5])
    X, probabilities = draw_gaussian_mixture(rng, row_count, means, class_count, covariance)
    return build_table(X, probabilities, correlation=[0, 1])


@set_seed_key("common_factor")
def make_common_factor(rng, row_count, class_count):
    covariance = np.eye(7)
    covariance[:5, :5] = 0.2 * np.eye(5) + 0.8
    means = np.outer(np.arange(class_count), [0.9, 0.7, 0, 0, -0.1, 0.6, 0.5])
    X, probabilities = draw_gaussian_mixture(rng, row_count, means, class_count, covariance)
    return build_table(X, probabilities, correlation=range(5))


@set_seed_key("correlation_by_class")
def make_class_specific_correlation(rng, row_count, class_count):
    covariances = np.tile(np.eye(4), (class_count, 1, 1))
    covariances[:, [0, 1], [1, 0]] = np.linspace(-0.9, 0.9, class_count)[:, None]
    means = np.outer(np.arange(class_count), [0, 0, 1, 1])
    X, probabilities = draw_gaussian_mixture(rng, row_count, means, class_count, covariances)
    return build_table(X, probabilities, correlation=[0, 1])
