"""Distances between Gaussians fitted to two classes, and Bayes error bounds (review 2.2.1)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.registry import TimeComplexity, register_measure
from dmrun.measures.results import MeasureResult, build_mean_result
from dmrun.measures.statistics.covariance import (
    get_class_gaussians,
    get_regularized_covariances,
    regularize_covariance,
)

GAUSSIAN_TIME_COMPLEXITY = TimeComplexity(column_exponent=2, class_exponent=1)
CHERNOFF_EXPONENTS = np.linspace(0, 1, 401)
# The Bhattacharyya distance is the Chernoff distance at the exponent 0.5.
BHATTACHARYYA_EXPONENT_INDEX = len(CHERNOFF_EXPONENTS) // 2


class GaussianPair(NamedTuple):
    """The distances between the Gaussians of two classes.

    Attributes
    ----------
    first_class_prior : float
        The first class's fraction of the two classes' rows.
    chernoff_distances : ndarray
        The Chernoff distance at each of `CHERNOFF_EXPONENTS`.
    squared_mahalanobis_distance : float
        The squared distance between the means, under the prior-weighted covariance.
    """

    first_class_prior: float
    chernoff_distances: np.ndarray
    squared_mahalanobis_distance: float

    @property
    def bhattacharyya_distance(self) -> float:
        """The Chernoff distance at the exponent 0.5."""
        return self.chernoff_distances[BHATTACHARYYA_EXPONENT_INDEX]

    @property
    def prior_product(self) -> float:
        """The product of the two class priors."""
        return self.first_class_prior * (1 - self.first_class_prior)


@cache_in_context
def _get_gaussian_pairs(context: MeasureContext) -> list[GaussianPair]:
    means = get_class_gaussians(context).means
    covariances = get_regularized_covariances(context)
    whitening_matrices = np.linalg.inv(np.linalg.cholesky(covariances))
    s = CHERNOFF_EXPONENTS[:, None]
    pairs = []
    for i, j in context.class_pairs:
        # Simultaneous diagonalisation: along `axes`, covariance i is the identity and covariance j
        # is diag(variance_ratios).
        whitened_factor = whitening_matrices[i] @ np.linalg.cholesky(covariances[j])
        axes, singular_values, _ = np.linalg.svd(whitened_factor)
        variance_ratios = singular_values**2
        squared_differences = (axes.T @ whitening_matrices[i] @ (means[i] - means[j])) ** 2

        mixed_variances = (1 - s) + s * variance_ratios
        mean_terms = s * (1 - s) * squared_differences / mixed_variances
        axis_terms = mean_terms + np.log(mixed_variances) - s * np.log(variance_ratios)
        chernoff_distances = np.maximum(axis_terms.sum(axis=1) / 2, 0)

        prior = context.class_counts[i] / (context.class_counts[i] + context.class_counts[j])
        pooled_variances = prior + (1 - prior) * variance_ratios
        squared_mahalanobis_distance = (squared_differences / pooled_variances).sum()
        pairs.append(GaussianPair(prior, chernoff_distances, squared_mahalanobis_distance))
    return pairs


def _average_over_pairs(
    context: MeasureContext, compute_value: Callable[[GaussianPair], float]
) -> MeasureResult:
    return build_mean_result("pair", [compute_value(pair) for pair in _get_gaussian_pairs(context)])


@register_measure(
    "review",
    "Bhattacharyya distance between classes",
    value_range="0 to ∞",
    harder_direction="lower",
    cost=GAUSSIAN_TIME_COMPLEXITY,
)
def bhattacharyya(context: MeasureContext) -> MeasureResult:
    """B = -ln of the integral of sqrt(p1 p2), for Gaussian classes. Averaged over class pairs."""
    return _average_over_pairs(context, lambda pair: pair.bhattacharyya_distance)


@register_measure(
    "review",
    "Chernoff distance between classes",
    value_range="0 to ∞",
    harder_direction="lower",
    cost=GAUSSIAN_TIME_COMPLEXITY,
)
def chernoff(context: MeasureContext) -> MeasureResult:
    """The maximum over s of k(s) = -ln of the integral of p1^s p2^(1-s), for Gaussian classes.
    Averaged over class pairs."""
    return _average_over_pairs(context, lambda pair: pair.chernoff_distances.max())


@register_measure(
    "review",
    "Mahalanobis distance between class means",
    value_range="0 to ∞",
    harder_direction="lower",
    cost=GAUSSIAN_TIME_COMPLEXITY,
)
def mahalanobis(context: MeasureContext) -> MeasureResult:
    """D = sqrt((m1 - m2)' S⁻¹ (m1 - m2)), with S = P1 S1 + P2 S2. Averaged over class pairs."""
    return _average_over_pairs(context, lambda pair: np.sqrt(pair.squared_mahalanobis_distance))


@register_measure(
    "review",
    "Matusita distance between classes",
    value_range="0 to √2",
    harder_direction="lower",
    cost=GAUSSIAN_TIME_COMPLEXITY,
)
def matusita(context: MeasureContext) -> MeasureResult:
    """sqrt(2 (1 - exp(-B))), averaged over class pairs. It implies the same error bounds as B."""

    def compute_distance(pair: GaussianPair) -> float:
        return np.sqrt(-2 * np.expm1(-pair.bhattacharyya_distance))

    return _average_over_pairs(context, compute_distance)


@register_measure(
    "review",
    "Bayes error upper bound for Gaussian classes",
    value_range="0 to 0.5",
    cost=GAUSSIAN_TIME_COMPLEXITY,
)
def bhattacharyya_upper_bound(context: MeasureContext) -> MeasureResult:
    """sqrt(P1 P2) exp(-B), averaged over class pairs."""

    def compute_bound(pair: GaussianPair) -> float:
        return np.sqrt(pair.prior_product) * np.exp(-pair.bhattacharyya_distance)

    return _average_over_pairs(context, compute_bound)


@register_measure(
    "review",
    "Bayes error lower bound for Gaussian classes",
    value_range="0 to 0.5",
    cost=GAUSSIAN_TIME_COMPLEXITY,
)
def bhattacharyya_lower_bound(context: MeasureContext) -> MeasureResult:
    """(1 - sqrt(1 - 4 P1 P2 exp(-2B))) / 2, averaged over class pairs."""

    def compute_bound(pair: GaussianPair) -> float:
        squared_coefficient = np.exp(-2 * pair.bhattacharyya_distance)
        return (1 - np.sqrt(1 - 4 * pair.prior_product * squared_coefficient)) / 2

    return _average_over_pairs(context, compute_bound)


@register_measure(
    "review",
    "Chernoff bound on the Gaussian Bayes error",
    value_range="0 to 0.5",
    cost=GAUSSIAN_TIME_COMPLEXITY,
)
def chernoff_upper_bound(context: MeasureContext) -> MeasureResult:
    """The minimum over s of P1^s P2^(1-s) exp(-k(s)), averaged over class pairs. It is at most
    bhattacharyya_upper_bound."""

    def compute_bound(pair: GaussianPair) -> float:
        prior = pair.first_class_prior
        prior_factors = prior**CHERNOFF_EXPONENTS * (1 - prior) ** (1 - CHERNOFF_EXPONENTS)
        return (prior_factors * np.exp(-pair.chernoff_distances)).min()

    return _average_over_pairs(context, compute_bound)


@register_measure(
    "review",
    "distribution-free Bayes error upper bound",
    value_range="0 to 0.5",
    cost=GAUSSIAN_TIME_COMPLEXITY,
)
def mahalanobis_upper_bound(context: MeasureContext) -> MeasureResult:
    """2 P1 P2 / (1 + P1 P2 D²), averaged over class pairs."""

    def compute_bound(pair: GaussianPair) -> float:
        return 2 * pair.prior_product / (1 + pair.prior_product * pair.squared_mahalanobis_distance)

    return _average_over_pairs(context, compute_bound)


@register_measure(
    "lorena.F1v", "inverse Fisher ratio of the best direction", cost=GAUSSIAN_TIME_COMPLEXITY
)
def inverse_directional_fisher(context: MeasureContext) -> MeasureResult:
    """1 / (1 + D²), averaged over class pairs. Only the pooled covariance is regularised."""
    means, covariances = get_class_gaussians(context)
    counts = context.class_counts
    inverse_ratios = []
    for i, j in context.class_pairs:
        scatter_matrix = counts[i] * covariances[i] + counts[j] * covariances[j]
        pooled_covariance = regularize_covariance(scatter_matrix / (counts[i] + counts[j]))
        mean_difference = means[i] - means[j]
        squared_distance = mean_difference @ np.linalg.solve(pooled_covariance, mean_difference)
        inverse_ratios.append(1 / (1 + squared_distance))
    return build_mean_result("pair", inverse_ratios)
