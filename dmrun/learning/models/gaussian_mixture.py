"""Gaussian mixtures, fitted by EM from a k-means initialization.

The kernels take ``X_transposed``, of shape (feature_count, row_count), so that their inner loops
over the rows are contiguous.
"""

from typing import NamedTuple

import numpy as np

from dmrun.learning.numerics.jit import approximate_exp, jit_inner_kernel, jit_kernel

MAX_KMEANS_ITERATIONS = 6
# k-means stops when the total change of the one-hot assignments is at most this much per row.
KMEANS_TOLERANCE = 0.04
MAX_EM_ITERATIONS = 12
# EM stops when the mean log likelihood increases by less than this.
EM_TOLERANCE = 1e-2
# Rows with at most this weighted responsibility are excluded from a full covariance.
MIN_RESPONSIBILITY = 1e-3
# A component with a lower total weight has effectively fewer than two rows, and is dropped.
MIN_COMPONENT_WEIGHT = 1.5
# A covariance with at least this many rows per feature is not shrunk towards its diagonal.
MIN_UNSHRUNK_ROWS_PER_FEATURE = 1.6


class MixtureComponents(NamedTuple):
    """The parameters of a Gaussian mixture.

    Attributes
    ----------
    means : ndarray of shape (component_count, feature_count)
        The component means.
    precision_factors : ndarray of shape (component_count, feature_count or 1, feature_count)
        The inverse Cholesky factor of each full covariance, or one row of inverse standard
        deviations for each diagonal covariance.
    log_coefficients : ndarray of shape (component_count,)
        The log mixing weight plus the log determinant of the precision factor. It is ``-inf`` for
        a dropped component.
    """

    means: np.ndarray
    precision_factors: np.ndarray
    log_coefficients: np.ndarray


def fit_mixture(
    X_transposed: np.ndarray,
    sample_weights: np.ndarray,
    ridge: np.ndarray,
    full_covariance: bool,
    uniform_draws: np.ndarray,
) -> MixtureComponents:
    """Fit a Gaussian mixture. Components with fewer than two rows are dropped.

    Parameters
    ----------
    X_transposed : ndarray of shape (feature_count, row_count)
        The training rows.
    sample_weights : ndarray of shape (row_count,)
        The row weights, with mean 1.
    ridge : ndarray of shape (feature_count,)
        The regularization that is added to each variance.
    full_covariance : bool
        Whether to fit full instead of diagonal covariances.
    uniform_draws : ndarray of shape (component_count,)
        One random number in [0, 1) for each component, for the k-means++ initialization.

    Returns
    -------
    MixtureComponents
    """
    feature_count = len(X_transposed)
    component_count = len(uniform_draws)
    factor_row_count = feature_count if full_covariance else 1
    mixture = MixtureComponents(
        means=np.zeros((component_count, feature_count)),
        precision_factors=np.zeros((component_count, factor_row_count, feature_count)),
        log_coefficients=np.zeros(component_count),
    )
    if component_count == 1:
        _fit_component(X_transposed, sample_weights, ridge, mixture, 0)
    else:
        _run_em(X_transposed, sample_weights, ridge, uniform_draws, mixture)
    return mixture


@jit_kernel
def _run_em(
    X_transposed: np.ndarray,
    sample_weights: np.ndarray,
    ridge: np.ndarray,
    uniform_draws: np.ndarray,
    mixture: MixtureComponents,
) -> None:
    """Fit `mixture` in place by expectation maximization."""
    row_count = len(sample_weights)
    component_count = len(uniform_draws)
    responsibilities = np.ones((component_count, row_count))
    _run_kmeans(X_transposed, uniform_draws, responsibilities)
    previous_log_likelihood = -np.inf
    for iteration in range(MAX_EM_ITERATIONS):
        for component in range(component_count):
            for i in range(row_count):
                responsibilities[component, i] *= sample_weights[i]
            _fit_component(X_transposed, responsibilities[component], ridge, mixture, component)
        if iteration == MAX_EM_ITERATIONS - 1:
            break
        log_densities = compute_log_density(X_transposed, mixture, responsibilities)
        log_likelihood = log_densities.sum() / row_count
        if log_likelihood - previous_log_likelihood < EM_TOLERANCE:
            break
        previous_log_likelihood = log_likelihood


@jit_kernel
def _run_kmeans(
    X_transposed: np.ndarray, uniform_draws: np.ndarray, assignments: np.ndarray
) -> None:
    """Set ``assignments[cluster, i]`` to 1 for the cluster of each row i, and to 0 elsewhere."""
    feature_count, row_count = X_transposed.shape
    cluster_count = len(assignments)
    centre = np.empty(feature_count)
    unit_scales = np.ones(feature_count)
    distances = np.empty(row_count)
    min_distances = np.full(row_count, np.inf)
    labels = np.zeros(row_count, np.int64)
    for iteration in range(MAX_KMEANS_ITERATIONS):
        for cluster in range(cluster_count):
            if iteration == 0:
                # k-means++: sample later centres in proportion to `min_distances`.
                row = int(uniform_draws[cluster] * row_count)
                if cluster > 0:
                    row = 0
                    remaining_mass = uniform_draws[cluster] * min_distances.sum() - min_distances[0]
                    while remaining_mass > 0 and row < row_count - 1:
                        row += 1
                        remaining_mass -= min_distances[row]
                for feature in range(feature_count):
                    centre[feature] = X_transposed[feature, row]
            elif _compute_weighted_mean(X_transposed, assignments[cluster], centre) == 0:
                continue
            _compute_squared_distances(X_transposed, centre, unit_scales, distances)
            for i in range(row_count):
                labels[i] = cluster if distances[i] < min_distances[i] else labels[i]
                min_distances[i] = (
                    distances[i] if distances[i] < min_distances[i] else min_distances[i]
                )

        total_change = 0.0
        for cluster in range(cluster_count):
            for i in range(row_count):
                assignment = np.float64(labels[i] == cluster)
                total_change += abs(assignment - assignments[cluster, i])
                assignments[cluster, i] = assignment
        if total_change <= KMEANS_TOLERANCE * row_count:
            break
        min_distances[:] = np.inf


@jit_inner_kernel
def _compute_squared_distances(
    X_transposed: np.ndarray, mean: np.ndarray, feature_scales: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with each row's squared distance from `mean`, after applying `feature_scales`."""
    out[:] = 0.0
    for feature in range(len(X_transposed)):
        column = X_transposed[feature]
        feature_mean = mean[feature]
        scale = feature_scales[feature]
        for i in range(len(out)):
            deviation = (column[i] - feature_mean) * scale
            out[i] += deviation * deviation


@jit_inner_kernel
def _compute_weighted_mean(X_transposed: np.ndarray, weights: np.ndarray, out: np.ndarray) -> float:
    """Fill `out` with the weighted mean of the rows, and return the sum of `weights`."""
    total_weight = 0.0
    for i in range(len(weights)):
        total_weight += weights[i]
    for feature in range(len(X_transposed)):
        column = X_transposed[feature]
        weighted_sum = 0.0
        for i in range(len(weights)):
            weighted_sum += weights[i] * column[i]
        out[feature] = weighted_sum / total_weight
    return total_weight


@jit_inner_kernel
def _invert_cholesky(covariance: np.ndarray, min_pivots: np.ndarray, inverse: np.ndarray) -> None:
    """Overwrite the lower triangle of `covariance` with its Cholesky factor, and fill `inverse`.

    `min_pivots` is a lower bound on the squared diagonal of the factor.
    """
    inverse[:] = 0.0
    for i in range(len(covariance)):
        row_i = covariance[i]
        inverse_row_i = inverse[i]
        for j in range(i + 1):
            row_j = covariance[j]
            residual = row_i[j]
            for k in range(j):
                residual -= row_i[k] * row_j[k]
            row_i[j] = residual / row_j[j] if j < i else np.sqrt(max(residual, min_pivots[i]))
        inverse_row_i[i] = 1.0 / row_i[i]
        for j in range(i):
            inverse_row_j = inverse[j]
            multiplier = row_i[j] / row_i[i]
            for k in range(j + 1):
                inverse_row_i[k] -= multiplier * inverse_row_j[k]


@jit_kernel
def _fit_component(
    X_transposed: np.ndarray,
    weights: np.ndarray,
    ridge: np.ndarray,
    mixture: MixtureComponents,
    component: int,
) -> None:
    """Run the M step for one `component` of `mixture`, given its weighted responsibilities."""
    feature_count, row_count = X_transposed.shape
    mean = mixture.means[component]
    precision_factor = mixture.precision_factors[component]
    total_weight = _compute_weighted_mean(X_transposed, weights, mean)
    # A component of average weight is never dropped, so that a class of one row can be fitted.
    if total_weight < min(MIN_COMPONENT_WEIGHT, row_count / len(mixture.means) - 0.01):
        mean[:] = 0.0
        precision_factor[:] = 0.0
        mixture.log_coefficients[component] = -np.inf
        return

    log_coefficient = np.log(total_weight / row_count)
    if len(precision_factor) == 1:
        for feature in range(feature_count):
            column = X_transposed[feature]
            feature_mean = mean[feature]
            sum_of_squares = 0.0
            for i in range(row_count):
                deviation = column[i] - feature_mean
                sum_of_squares += weights[i] * (deviation * deviation)
            variance = sum_of_squares / total_weight + ridge[feature]
            precision_factor[0, feature] = 1.0 / np.sqrt(variance)
            log_coefficient += np.log(precision_factor[0, feature])
    else:
        selected_rows = np.empty(row_count + 1, np.uint32)
        sqrt_weights = np.empty(row_count + 1)
        selected_count = 0
        for i in range(row_count):
            selected_rows[selected_count] = i
            sqrt_weights[selected_count] = np.sqrt(weights[i] / total_weight)
            selected_count += weights[i] > MIN_RESPONSIBILITY
        deviations = np.empty((feature_count, selected_count))
        for feature in range(feature_count):
            column = X_transposed[feature]
            feature_mean = mean[feature]
            for i in range(selected_count):
                deviations[feature, i] = (column[selected_rows[i]] - feature_mean) * sqrt_weights[i]
        covariance = np.dot(deviations, deviations.T, np.empty((feature_count, feature_count)))
        _regularize_covariance(covariance, ridge, total_weight, feature_count)
        _invert_cholesky(covariance, ridge, precision_factor)
        for feature in range(feature_count):
            log_coefficient += np.log(precision_factor[feature, feature])
    mixture.log_coefficients[component] = log_coefficient


@jit_inner_kernel
def _regularize_covariance(
    covariance: np.ndarray, ridge: np.ndarray, total_weight: float, feature_count: int
) -> None:
    """Add `ridge` to the diagonal of `covariance`, and shrink its lower triangle towards zero.

    The estimate is singular with no more rows than features, and ill-conditioned with slightly
    more. The shrinkage decreases linearly to zero at `MIN_UNSHRUNK_ROWS_PER_FEATURE`.
    """
    row_deficit = MIN_UNSHRUNK_ROWS_PER_FEATURE - total_weight / (feature_count + 1)
    shrinkage = min(max(row_deficit / (MIN_UNSHRUNK_ROWS_PER_FEATURE - 1), 0.0), 1.0)
    off_diagonal_scale = 1.0 - shrinkage * feature_count / (total_weight + feature_count)
    for i in range(feature_count):
        covariance[i, i] += ridge[i]
        for j in range(i):
            covariance[i, j] *= off_diagonal_scale


@jit_kernel
def compute_log_density(
    X_transposed: np.ndarray, mixture: MixtureComponents, responsibilities: np.ndarray
) -> np.ndarray:
    """Compute the log density of each row, and run the E step.

    Parameters
    ----------
    X_transposed : ndarray of shape (feature_count, row_count)
        The rows.
    mixture : MixtureComponents
        The mixture.
    responsibilities : ndarray of shape (component_count, row_count)
        Receives the posterior probabilities of the components, if there is more than one.

    Returns
    -------
    ndarray of shape (row_count,)
        The log densities, up to a constant.
    """
    feature_count, row_count = X_transposed.shape
    # This holds the maximum over the components until the final log-sum-exp.
    log_densities = np.full(row_count, -np.inf)
    full_covariance = mixture.precision_factors.shape[1] > 1
    standardized = np.empty((feature_count if full_covariance else 0, row_count), np.float32)
    whitened = np.empty_like(standardized)
    for component in range(len(responsibilities)):
        scores = responsibilities[component]
        mean = mixture.means[component]
        precision_factor = mixture.precision_factors[component]
        if full_covariance:
            # Centring and scaling in float64 makes the rounding error of float32 negligible.
            scaled_factor = np.empty((feature_count, feature_count), np.float32)
            for feature in range(feature_count):
                column = X_transposed[feature]
                feature_mean = mean[feature]
                scale = precision_factor[feature, feature]
                for i in range(row_count):
                    standardized[feature, i] = (column[i] - feature_mean) * scale
                for j in range(feature_count):
                    scaled_factor[j, feature] = (
                        precision_factor[j, feature] / scale if scale else 0.0
                    )
            np.dot(scaled_factor, standardized, whitened)
            scores[:] = 0.0
            for feature in range(feature_count):
                for i in range(row_count):
                    deviation = np.float64(whitened[feature, i])
                    scores[i] += deviation * deviation
        else:
            _compute_squared_distances(X_transposed, mean, precision_factor[0], scores)
        log_coefficient = mixture.log_coefficients[component]
        for i in range(row_count):
            scores[i] = log_coefficient - 0.5 * scores[i]
            log_densities[i] = scores[i] if scores[i] > log_densities[i] else log_densities[i]

    if len(responsibilities) > 1:
        normalizers = np.zeros(row_count)
        for scores in responsibilities:
            for i in range(row_count):
                scores[i] = approximate_exp(np.float32(scores[i] - log_densities[i]))
                normalizers[i] += scores[i]
        for i in range(row_count):
            log_densities[i] += np.log(np.float32(normalizers[i]))
            normalizers[i] = 1.0 / normalizers[i]
        for scores in responsibilities:
            for i in range(row_count):
                scores[i] *= normalizers[i]
    return log_densities
