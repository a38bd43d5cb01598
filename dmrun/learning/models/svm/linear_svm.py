"""An exact solver for the linear SVM, for the measures that are defined by its hyperplane."""

import numpy as np

from dmrun.learning.numerics.jit import jit_inner_kernel, jit_kernel
from dmrun.utils.lazy_import import IMPORT_LOCK

SVM_C = 2.0
MAX_PIVOTS = 12
MARGIN_TOLERANCE = 1e-9
MAX_ITERATIONS = 100
DUALITY_GAP_TOLERANCE = 1e-11
# An interior-point step covers at most this fraction of the distance to the boundary.
BOUNDARY_FRACTION = 0.995
# The number of rows of the normal matrix that one matrix product computes.
STRIP_ROW_COUNT = 48


def fit_linear_svm(X_signed: np.ndarray) -> np.ndarray:
    """Find the ``w`` that minimizes ``w @ w / 2 + SVM_C * sum(max(0, 1 - X_signed @ w))``.

    Parameters
    ----------
    X_signed : ndarray of shape (row_count, feature_count)
        The rows, multiplied by their labels of +1 or -1.

    Returns
    -------
    ndarray of shape (feature_count,)
    """
    row_count, feature_count = X_signed.shape
    if feature_count <= row_count:
        return _solve_interior_point(np.ascontiguousarray(X_signed.T))
    dual_coefficients = _solve_hard_margin(X_signed @ X_signed.T)
    if dual_coefficients is not None:
        return dual_coefficients @ X_signed
    # The solution lies in the span of the rows.
    basis, coordinates = np.linalg.qr(X_signed.T)
    return basis @ fit_linear_svm(coordinates.T)


def _solve_hard_margin(gram: np.ndarray) -> np.ndarray | None:
    """Return the optimal dual coefficients if no row violates the margin, and otherwise None.

    This usually succeeds with more features than rows. Block pivoting finds the support vectors: it
    removes the rows with negative coefficients, and adds the rows that violate the margin.
    """
    with IMPORT_LOCK:
        from scipy.linalg import lapack

    support_mask = np.ones(len(gram), bool)
    for _ in range(MAX_PIVOTS):
        support_gram = gram[support_mask].compress(support_mask, axis=1)
        target_margins = np.ones(len(support_gram))
        _, solution, error_code = lapack.dposv(support_gram.T, target_margins, overwrite_a=True)
        dual_coefficients = np.zeros(len(gram))
        dual_coefficients[support_mask] = solution
        margins = gram @ dual_coefficients
        if error_code or not np.allclose(margins[support_mask], 1):
            return None
        pivot_mask = np.where(support_mask, dual_coefficients < 0, margins < 1 - MARGIN_TOLERANCE)
        if not pivot_mask.any():
            return dual_coefficients if dual_coefficients.max() <= SVM_C else None
        support_mask ^= pivot_mask
    return None


@jit_kernel
def _solve_interior_point(X_transposed: np.ndarray) -> np.ndarray:
    """Solve the dual problem by Mehrotra's predictor-corrector method, and return ``w``.

    It needs about 15 iterations, each with one linear system of size `feature_count`, regardless of
    the class overlap. Each dual coefficient lies in [0, SVM_C]. Row 0 of `slacks`, `multipliers`
    and `corrections` belongs to the lower bounds, and row 1 to the upper bounds.
    """
    feature_count, row_count = X_transposed.shape
    slacks = np.full((2, row_count), SVM_C / 2)
    multipliers = np.full((2, row_count), 1.0)
    coefficients = np.zeros(feature_count)
    slack_steps = np.empty((2, row_count))
    multiplier_steps = np.empty((2, row_count))
    corrections = np.empty((2, row_count))
    row_weights = np.empty(row_count)
    margins = np.empty(row_count)
    weighted_residuals = np.empty(row_count)
    row_buffer = np.empty(row_count)
    X_weighted = np.empty((feature_count, row_count))
    normal_matrix = np.empty((feature_count, feature_count))
    coefficient_step = np.empty(feature_count)

    for _ in range(MAX_ITERATIONS):
        duality_gap = _compute_duality_gap(slacks, multipliers, slacks, multipliers, 0.0)
        if duality_gap < DUALITY_GAP_TOLERANCE:
            break
        for i in range(row_count):
            curvature = multipliers[0, i] / slacks[0, i] + multipliers[1, i] / slacks[1, i]
            row_weights[i] = 1 / curvature
            corrections[0, i] = 0
            corrections[1, i] = 0
        _fill_normal_matrix(X_transposed, row_weights, X_weighted, normal_matrix)
        if not _factorize_cholesky(normal_matrix):
            break
        np.dot(coefficients, X_transposed, margins)

        step_size = 0.0
        for is_corrector in (False, True):
            for i in range(row_count):
                weighted_residuals[i] = row_weights[i] * (
                    1 - margins[i] + corrections[0, i] - corrections[1, i]
                )
                row_buffer[i] = weighted_residuals[i] + slacks[0, i]
            np.dot(X_transposed, row_buffer, coefficient_step)
            for feature in range(feature_count):
                coefficient_step[feature] -= coefficients[feature]
            _solve_cholesky(normal_matrix, coefficient_step)
            margin_steps = row_buffer
            np.dot(coefficient_step, X_transposed, margin_steps)

            # The initial value limits `step_size` to 1.
            max_relative_decrease = BOUNDARY_FRACTION
            for bound in range(2):
                for i in range(row_count):
                    slack_step = (1 - 2 * bound) * (
                        weighted_residuals[i] - row_weights[i] * margin_steps[i]
                    )
                    relative_step = slack_step / slacks[bound, i]
                    slack_steps[bound, i] = slack_step
                    multiplier_steps[bound, i] = corrections[bound, i] - multipliers[bound, i] * (
                        1 + relative_step
                    )
                for i in range(row_count):
                    if -slack_steps[bound, i] > max_relative_decrease * slacks[bound, i]:
                        max_relative_decrease = -slack_steps[bound, i] / slacks[bound, i]
                    if -multiplier_steps[bound, i] > max_relative_decrease * multipliers[bound, i]:
                        max_relative_decrease = -multiplier_steps[bound, i] / multipliers[bound, i]
            step_size = BOUNDARY_FRACTION / max_relative_decrease

            if not is_corrector:
                affine_gap = _compute_duality_gap(
                    slacks, multipliers, slack_steps, multiplier_steps, step_size
                )
                target_gap = affine_gap * affine_gap * affine_gap / (duality_gap * duality_gap)
                for bound in range(2):
                    for i in range(row_count):
                        second_order_term = slack_steps[bound, i] * multiplier_steps[bound, i]
                        corrections[bound, i] = (target_gap - second_order_term) / slacks[bound, i]

        for bound in range(2):
            for i in range(row_count):
                slacks[bound, i] += step_size * slack_steps[bound, i]
                multipliers[bound, i] += step_size * multiplier_steps[bound, i]
        for feature in range(feature_count):
            coefficients[feature] += step_size * coefficient_step[feature]
    return coefficients


@jit_kernel
def _fill_normal_matrix(
    X_transposed: np.ndarray, row_weights: np.ndarray, X_weighted: np.ndarray, out: np.ndarray
) -> None:
    """Fill the lower triangle of `out` with ``X.T @ diag(row_weights) @ X``, using `X_weighted`."""
    feature_count, row_count = X_transposed.shape
    for feature in range(feature_count):
        for i in range(row_count):
            X_weighted[feature, i] = row_weights[i] * X_transposed[feature, i]
    for start in range(0, feature_count, STRIP_ROW_COUNT):
        strip = X_weighted[start : start + STRIP_ROW_COUNT]
        stop = start + len(strip)
        products = np.dot(strip, X_transposed[:stop].T, np.empty((len(strip), stop)))
        for i in range(len(strip)):
            for j in range(stop):
                out[start + i, j] = products[i, j]


@jit_inner_kernel
def _compute_duality_gap(
    slacks: np.ndarray,
    multipliers: np.ndarray,
    slack_steps: np.ndarray,
    multiplier_steps: np.ndarray,
    step_size: float,
) -> float:
    """Return the mean product of `slacks` and `multipliers` after a step of `step_size`."""
    total = 0.0
    for bound in range(len(slacks)):
        for i in range(slacks.shape[1]):
            slack = slacks[bound, i] + step_size * slack_steps[bound, i]
            multiplier = multipliers[bound, i] + step_size * multiplier_steps[bound, i]
            total += slack * multiplier
    return total / slacks.size


@jit_inner_kernel
def _factorize_cholesky(matrix: np.ndarray) -> bool:
    """Overwrite the lower triangle of `matrix` with the Cholesky factor of ``matrix + I``.

    Return False if rounding errors have made that sum singular.
    """
    for i in range(len(matrix)):
        row_i = matrix[i]
        for j in range(i + 1):
            row_j = matrix[j]
            residual = row_i[j] + (i == j)
            for k in range(j):
                residual -= row_i[k] * row_j[k]
            if i == j and not residual > 0:
                return False
            row_i[j] = np.sqrt(residual) if i == j else residual / row_j[j]
    return True


@jit_inner_kernel
def _solve_cholesky(factor: np.ndarray, values: np.ndarray) -> None:
    """Overwrite `values` with the solution x of ``factor @ factor.T @ x = values``."""
    for i in range(len(values)):
        row = factor[i]
        residual = values[i]
        for j in range(i):
            residual -= row[j] * values[j]
        values[i] = residual / row[i]
    for i in range(len(values) - 1, -1, -1):
        row = factor[i]
        solution = values[i] / row[i]
        values[i] = solution
        for j in range(i):
            values[j] -= row[j] * solution
