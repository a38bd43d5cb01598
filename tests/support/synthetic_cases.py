"""Synthetic datasets with known properties, for the tests and benchmarks of ``dmrun explain``.

A case is a tuple of a boundary function, followed by any perturbation functions.
`DEVELOPMENT_CASES` were used to tune the detection thresholds; `TEST_CASES` use other boundaries.
"""

from dataclasses import replace

import numpy as np

from tests.support.synthetic_boundaries import (
    make_absolute_difference,
    make_category_interaction,
    make_class_specific_correlation,
    make_cluster_grid,
    make_collinear_clusters,
    make_common_factor,
    make_imbalanced_gaussians,
    make_interval_boundary,
    make_linear_with_binary_features,
    make_linear_with_categories,
    make_logistic,
    make_mixed_type_random_labels,
    make_parabola,
    make_parity,
    make_probit_uniform,
    make_product_interaction,
    make_random_clusters,
    make_random_labels,
    make_random_weight_logistic,
    make_rings,
    make_scattered_clusters,
    make_separable_linear,
    make_shifted_gaussians,
    make_sinusoid,
    make_slope_by_category,
    make_suppressor_variable,
    make_weak_logistic,
    make_xor,
)
from tests.support.synthetic_held_out_boundaries import (
    make_abs_cosine_boundary,
    make_autoregressive_correlation,
    make_categorical_random_labels,
    make_cloglog,
    make_counts_and_categories,
    make_cube_corner_clusters,
    make_gaussian_bump,
    make_multiplexer,
    make_simplex_gaussians,
    make_spiral_clusters,
    make_two_product_interactions,
)
from tests.support.synthetic_perturbations import (
    add_correlated_features,
    add_mixed_nuisance_features,
    add_next_class_label_noise,
    add_normal_nuisance_features,
    add_outliers,
    add_prior_label_noise,
    add_skewed_nuisance_features,
    add_uniform_label_noise,
    apply_log_normal_skew,
    apply_pareto_skew,
    apply_power_tail,
    apply_sinh_tails,
)

# The number of extra rows that are generated to estimate the Bayes error.
BAYES_ERROR_ROW_COUNT = 20_000

DEVELOPMENT_CASES = [
    (make_logistic,),
    (make_weak_logistic,),
    (make_shifted_gaussians,),
    (make_separable_linear,),
    (make_linear_with_categories,),
    (make_random_labels,),
    (make_rings,),
    (make_sinusoid,),
    (make_xor,),
    (make_product_interaction,),
    (make_slope_by_category,),
    (make_suppressor_variable,),
    (make_scattered_clusters,),
    (make_collinear_clusters,),
    (make_logistic, apply_log_normal_skew),
    (make_logistic, add_outliers),
    (make_logistic, add_normal_nuisance_features),
    (make_logistic, add_correlated_features),
    (make_logistic, add_uniform_label_noise),
    (make_linear_with_categories, add_uniform_label_noise),
    (make_xor, add_normal_nuisance_features),
    (make_xor, add_uniform_label_noise),
    (make_rings, add_uniform_label_noise),
    (make_product_interaction, apply_log_normal_skew),
    (make_scattered_clusters, add_normal_nuisance_features),
    (make_scattered_clusters, add_uniform_label_noise),
    (make_suppressor_variable, apply_log_normal_skew),
    (make_suppressor_variable, add_normal_nuisance_features),
    (make_logistic, apply_log_normal_skew, add_normal_nuisance_features),
    (make_logistic, add_normal_nuisance_features, add_uniform_label_noise),
    (make_probit_uniform,),
    (make_imbalanced_gaussians,),
    (make_random_weight_logistic,),
    (make_linear_with_binary_features,),
    (make_mixed_type_random_labels,),
    (make_parabola,),
    (make_interval_boundary,),
    (make_category_interaction,),
    (make_parity,),
    (make_absolute_difference,),
    (make_cluster_grid,),
    (make_random_clusters,),
    (make_common_factor,),
    (make_class_specific_correlation,),
    (make_random_weight_logistic, apply_pareto_skew),
    (make_linear_with_binary_features, apply_sinh_tails),
    (make_linear_with_binary_features, add_mixed_nuisance_features),
    (make_random_weight_logistic, add_next_class_label_noise),
    (make_linear_with_binary_features, add_next_class_label_noise),
    (make_parabola, add_mixed_nuisance_features),
    (make_parabola, add_next_class_label_noise),
    (make_category_interaction, add_mixed_nuisance_features),
    (make_absolute_difference, add_next_class_label_noise),
    (make_cluster_grid, add_mixed_nuisance_features),
    (make_cluster_grid, add_next_class_label_noise),
    (make_common_factor, apply_sinh_tails),
    (make_common_factor, add_mixed_nuisance_features),
    (make_random_weight_logistic, apply_pareto_skew, add_next_class_label_noise),
    (make_linear_with_binary_features, apply_sinh_tails, add_mixed_nuisance_features),
]
TEST_CASES = [
    (make_cloglog,),
    (make_counts_and_categories,),
    (make_simplex_gaussians,),
    (make_categorical_random_labels,),
    (make_gaussian_bump,),
    (make_abs_cosine_boundary,),
    (make_multiplexer,),
    (make_two_product_interactions,),
    (make_cube_corner_clusters,),
    (make_spiral_clusters,),
    (make_autoregressive_correlation,),
    (make_simplex_gaussians, apply_power_tail),
    (make_cloglog, add_skewed_nuisance_features),
    (make_counts_and_categories, add_prior_label_noise),
    (make_simplex_gaussians, add_prior_label_noise),
    (make_gaussian_bump, add_prior_label_noise),
    (make_multiplexer, add_skewed_nuisance_features),
    (make_spiral_clusters, add_prior_label_noise),
    (make_autoregressive_correlation, apply_power_tail),
    (make_autoregressive_correlation, add_skewed_nuisance_features),
    (make_simplex_gaussians, apply_power_tail, add_prior_label_noise),
]


def get_case_name(case):
    """Return the name of `case`, which also seeds its data."""
    return " + ".join(function.seed_key for function in case)


def generate_case(case, row_count, class_count, seed):
    """Generate one dataset of a case.

    Parameters
    ----------
    case : tuple of callable
        A boundary function, followed by any perturbation functions.
    row_count, class_count : int
        The size of the dataset.
    seed : int
        Selects the replicate.

    Returns
    -------
    table : SyntheticTable
        Its ``X`` has `row_count` rows, and its columns are shuffled.
    y : ndarray of shape (row_count,)
        The labels.
    bayes_error : float
        NaN if the table has no exact class probabilities.
    """
    rng = np.random.default_rng([seed, row_count, class_count, *get_case_name(case).encode()])
    make_boundary, *perturbations = case
    table = make_boundary(rng, row_count + BAYES_ERROR_ROW_COUNT, class_count)
    for apply_perturbation in perturbations:
        table = apply_perturbation(rng, table)

    bayes_error = np.nan
    if table.has_exact_probabilities:
        bayes_error = 1 - table.class_probabilities.max(axis=1).mean()
    cumulative_probabilities = table.class_probabilities[:row_count].cumsum(axis=1)[:, :-1]
    y = (cumulative_probabilities < rng.random((row_count, 1))).sum(axis=1)
    X = table.X.iloc[:row_count, rng.permutation(table.X.shape[1])]
    return replace(table, X=X), y, bayes_error
