"""The SVM solver: sequential minimal optimization (SMO) on a precomputed kernel matrix.

Each row has a signed, bounded dual coefficient, and the coefficients sum to zero. A row's residual
is its label (+1 or -1) minus its score without the intercept. Each step transfers an amount from
the coefficient of a row with a low residual to that of a row with a high residual, until no such
step improves the objective. A row is held out by setting both of its bounds to zero.
"""

import numpy as np

from dmrun.learning.models.svm.working_set import optimize_working_set, select_working_set
from dmrun.learning.numerics.jit import (
    FLOATS_PER_CACHE_LINE,
    LOW_32_BITS_MASK,
    IntLike,
    jit_inner_kernel,
    jit_kernel,
    pack_sort_key,
)

KKT_TOLERANCE = 0.05
WORKING_SET_SIZE = 512
# The tolerance for a working set is a fraction of `KKT_TOLERANCE`. If the set omits some rows, it
# is at least a fraction of the current violation.
INNER_TOLERANCE_FRACTION = 0.9
INNER_VIOLATION_FRACTION = 0.2
# A coefficient is at its bound if the distance is at most this fraction of the largest bound.
RELATIVE_BOUND_TOLERANCE = 1e-6
# The step limit for one pair of classes is `MAX_STEPS_PER_ROW * row_count + MIN_STEP_LIMIT`.
MAX_STEPS_PER_ROW = 200
MIN_STEP_LIMIT = 5000
STEPS_PER_SELECTION = 10

f32 = np.float32

# The start and stop of the positive class in the kernel matrix, then those of the negative class.
ClassRanges = tuple[int, int, int, int]


@jit_inner_kernel
def _subtract_kernel_row(
    residuals: np.ndarray, kernel_row: np.ndarray, class_ranges: ClassRanges, coefficient: float
) -> None:
    """Subtract `coefficient` times the two classes' slices of `kernel_row` from `residuals`."""
    positive_values = kernel_row[class_ranges[0] : class_ranges[1]]
    negative_values = kernel_row[class_ranges[2] : class_ranges[3]]
    negative_residuals = residuals[len(positive_values) :]
    for j in range(len(positive_values)):
        residuals[j] -= coefficient * positive_values[j]
    for j in range(len(negative_values)):
        negative_residuals[j] -= coefficient * negative_values[j]


@jit_kernel
def _initialize_solver(
    kernel_matrix: np.ndarray,
    class_ranges: ClassRanges,
    row_costs: np.ndarray,
    coefficients: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Rescale `coefficients` to their best feasible multiple, as a warm start.

    Return the rows' indices in `kernel_matrix`, their lower and upper bounds, and their residuals.
    """
    positive_start, positive_stop, negative_start, _ = class_ranges
    row_count = len(coefficients)
    positive_count = positive_stop - positive_start
    kernel_indices = np.empty(row_count, np.uint32)
    upper_bounds = np.zeros(row_count)
    lower_bounds = np.zeros(row_count)
    residuals = np.zeros(row_count)
    for row in range(row_count):
        if row < positive_count:
            kernel_indices[row] = positive_start + row
            upper_bounds[row] = row_costs[kernel_indices[row]]
        else:
            kernel_indices[row] = negative_start + row - positive_count
            lower_bounds[row] = -row_costs[kernel_indices[row]]
        if coefficients[row] != 0:
            kernel_row = kernel_matrix[kernel_indices[row]]
            _subtract_kernel_row(residuals, kernel_row, class_ranges, coefficients[row])

    # The dual objective is `scale * linear_term - scale**2 * quadratic_term / 2`.
    linear_term = 0.0
    quadratic_term = 1e-300
    scale = np.inf
    for row in range(row_count):
        if coefficients[row] != 0:
            linear_term += abs(coefficients[row])
            quadratic_term -= coefficients[row] * residuals[row]
            scale = min(scale, row_costs[kernel_indices[row]] / abs(coefficients[row]))
    has_warm_start = quadratic_term > 0 and linear_term > 0
    scale = min(scale, linear_term / quadratic_term) if has_warm_start else 0.0
    for row in range(row_count):
        coefficients[row] *= scale
        residuals[row] = (1.0 if row < positive_count else -1.0) + scale * residuals[row]
    return kernel_indices, lower_bounds, upper_bounds, residuals


@jit_inner_kernel
def _find_residual_range(
    coefficients: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    bound_tolerance: float,
    residuals: np.ndarray,
) -> tuple[float, float]:
    """Return the minimum residual of rows that can decrease, and the maximum that can increase."""
    lower_bounds, upper_bounds = bounds
    max_key = pack_sort_key(f32(-np.inf), np.int64(0))
    min_key = pack_sort_key(f32(np.inf), np.int64(0))
    for row in range(len(coefficients)):
        can_increase = upper_bounds[row] - coefficients[row] > bound_tolerance
        max_key = max(max_key, pack_sort_key(f32(residuals[row] if can_increase else -np.inf), row))
        can_decrease = coefficients[row] - lower_bounds[row] > bound_tolerance
        min_key = min(min_key, pack_sort_key(f32(residuals[row] if can_decrease else np.inf), row))
    return residuals[min_key & LOW_32_BITS_MASK], residuals[max_key & LOW_32_BITS_MASK]


@jit_inner_kernel
def _compute_intercept(
    coefficients: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    bound_tolerance: float,
    residuals: np.ndarray,
    residual_range: tuple[float, float],
) -> float:
    """Return the mean residual of the free rows, or else the midpoint of `residual_range`."""
    lower_bounds, upper_bounds = bounds
    min_residual, max_residual = residual_range
    residual_sum = 0.0
    free_count = 0
    for row in range(len(coefficients)):
        slack = min(upper_bounds[row] - coefficients[row], coefficients[row] - lower_bounds[row])
        if slack > bound_tolerance:
            residual_sum += residuals[row]
            free_count += 1
    return residual_sum / free_count if free_count else (max_residual + min_residual) / 2


@jit_kernel
def _fit_class_pair(
    kernel_matrix: np.ndarray,
    class_ranges: ClassRanges,
    row_costs: np.ndarray,
    coefficients: np.ndarray,
    kernel_cache: np.ndarray,
) -> float:
    """Optimize the `coefficients` of two classes in place, and return the intercept.

    The residuals of all rows are updated only after each working set is optimized.
    """
    kernel_indices, lower_bounds, upper_bounds, residuals = _initialize_solver(
        kernel_matrix, class_ranges, row_costs, coefficients
    )
    bounds = (lower_bounds, upper_bounds)
    bound_tolerance = RELATIVE_BOUND_TOLERANCE * max(upper_bounds.max(), -lower_bounds.min())
    row_count = len(coefficients)
    max_size = min(row_count, WORKING_SET_SIZE)
    selection_scratch = (np.empty(row_count, np.int32), np.zeros(row_count, np.bool_))
    working_set = np.empty(row_count, np.int64)
    working_indices = np.empty(max_size, np.uint32)
    working_state = np.empty((3, max_size), f32)
    working_residuals = working_state[0]
    upper_slacks = working_state[1]
    lower_slacks = working_state[2]
    is_cached = np.empty(max_size, np.bool_)

    step_count = 0
    size: IntLike = np.int64(0)
    while True:
        residual_range = _find_residual_range(coefficients, bounds, bound_tolerance, residuals)
        min_residual, max_residual = residual_range
        violation = max_residual - min_residual
        if violation < KKT_TOLERANCE or step_count > MAX_STEPS_PER_ROW * row_count + MIN_STEP_LIMIT:
            break

        size = select_working_set(
            coefficients,
            bounds,
            bound_tolerance,
            residuals,
            residual_range,
            working_set,
            size,
            max_size,
            selection_scratch,
        )
        for k in range(size):
            row = working_set[k]
            upper_slack = upper_bounds[row] - coefficients[row]
            lower_slack = coefficients[row] - lower_bounds[row]
            working_residuals[k] = residuals[row] - min_residual
            upper_slacks[k] = upper_slack * (upper_slack > bound_tolerance)
            lower_slacks[k] = lower_slack * (lower_slack > bound_tolerance)
            working_indices[k] = kernel_indices[row]

        initial_upper_slacks = upper_slacks[:size].copy()
        inner_tolerance = max(
            INNER_TOLERANCE_FRACTION * KKT_TOLERANCE,
            INNER_VIOLATION_FRACTION * violation * (row_count > max_size),
        )
        step_count += STEPS_PER_SELECTION + optimize_working_set(
            kernel_matrix,
            working_indices[:size],
            working_residuals[:size],
            upper_slacks[:size],
            lower_slacks[:size],
            inner_tolerance,
            kernel_cache,
            is_cached,
        )

        for k in range(size):
            if upper_slacks[k] != initial_upper_slacks[k]:
                row = working_set[k]
                # The smaller float32 slack has the smaller rounding error.
                if upper_slacks[k] < lower_slacks[k]:
                    coefficient = upper_bounds[row] - upper_slacks[k]
                else:
                    coefficient = lower_bounds[row] + lower_slacks[k]
                kernel_row = kernel_matrix[kernel_indices[row]]
                delta = coefficient - coefficients[row]
                _subtract_kernel_row(residuals, kernel_row, class_ranges, delta)
                coefficients[row] = coefficient
    return _compute_intercept(coefficients, bounds, bound_tolerance, residuals, residual_range)


@jit_kernel
def fit_one_vs_one(
    kernel_matrix: np.ndarray,
    class_offsets: np.ndarray,
    row_costs: np.ndarray,
    dual_coefficients: np.ndarray,
) -> np.ndarray:
    """Fit one SVM for each pair of classes.

    Parameters
    ----------
    kernel_matrix : ndarray of shape (row_count, row_count)
        The float32 RBF kernel of the rows, which are sorted by class.
    class_offsets : ndarray of shape (class_count + 1,)
        The index of each class's first row, followed by `row_count`.
    row_costs : ndarray of shape (row_count,)
        The penalty C of each row, or 0 for a held-out row.
    dual_coefficients : ndarray of shape (class_count, row_count)
        Element ``[b, i]`` is the coefficient of row i against class b. The array holds the warm
        start, and is overwritten with the solution.

    Returns
    -------
    ndarray of shape (class_count, class_count)
        For ``a < b``, element ``[a, b]`` is the intercept of positive class a against class b.
    """
    class_count = len(class_offsets) - 1
    intercepts = np.zeros((class_count, class_count))
    cache_size = min(len(kernel_matrix), WORKING_SET_SIZE)
    kernel_cache = np.empty((cache_size, cache_size + FLOATS_PER_CACHE_LINE), f32)
    for positive_class in range(class_count):
        for negative_class in range(positive_class + 1, class_count):
            positive_start = class_offsets[positive_class]
            positive_stop = class_offsets[positive_class + 1]
            negative_start = class_offsets[negative_class]
            negative_stop = class_offsets[negative_class + 1]
            has_positive_rows = row_costs[positive_start:positive_stop].max() > 0
            has_negative_rows = row_costs[negative_start:negative_stop].max() > 0
            if not (has_positive_rows and has_negative_rows):
                intercepts[positive_class, negative_class] = 1.0 if has_positive_rows else -1.0
                continue

            positive_coefficients = dual_coefficients[negative_class, positive_start:positive_stop]
            negative_coefficients = dual_coefficients[positive_class, negative_start:negative_stop]
            positive_count = len(positive_coefficients)
            negative_count = len(negative_coefficients)
            pair_coefficients = np.empty(positive_count + negative_count)
            for i in range(positive_count):
                pair_coefficients[i] = positive_coefficients[i]
            for i in range(negative_count):
                pair_coefficients[positive_count + i] = negative_coefficients[i]
            class_ranges = (positive_start, positive_stop, negative_start, negative_stop)
            intercepts[positive_class, negative_class] = _fit_class_pair(
                kernel_matrix, class_ranges, row_costs, pair_coefficients, kernel_cache
            )
            for i in range(positive_count):
                positive_coefficients[i] = pair_coefficients[i]
            for i in range(negative_count):
                negative_coefficients[i] = pair_coefficients[positive_count + i]
    return intercepts


@jit_kernel
def compute_min_margins(
    kernel_matrix: np.ndarray,
    query_indices: np.ndarray,
    class_offsets: np.ndarray,
    dual_coefficients: np.ndarray,
    intercepts: np.ndarray,
) -> np.ndarray:
    """Compute each class's minimum margin over its one-vs-one classifiers.

    Parameters
    ----------
    kernel_matrix : ndarray of shape (any, row_count)
        The kernel between queries and the training rows.
    query_indices : ndarray of shape (query_count,)
        The rows of `kernel_matrix` to score.
    class_offsets, dual_coefficients, intercepts : ndarray
        The model, as defined by `fit_one_vs_one`.

    Returns
    -------
    ndarray of shape (query_count, class_count)
        A margin is positive only for a class that is preferred to every other class.
    """
    class_count = len(class_offsets) - 1
    min_margins = np.full((len(query_indices), class_count), np.inf)
    # Element [a, b] is the contribution of the rows of class a to the margin between a and b.
    partial_margins = np.zeros((class_count, class_count))
    for i in range(len(query_indices)):
        for label in range(class_count):
            kernel_values = kernel_matrix[
                query_indices[i], class_offsets[label] : class_offsets[label + 1]
            ]
            for other_label in range(class_count):
                if other_label != label:
                    coefficients = dual_coefficients[
                        other_label, class_offsets[label] : class_offsets[label + 1]
                    ]
                    total = 0.0
                    for j in range(len(kernel_values)):
                        total += coefficients[j] * kernel_values[j]
                    partial_margins[label, other_label] = total
        for a in range(class_count):
            for b in range(a + 1, class_count):
                margin = partial_margins[a, b] + partial_margins[b, a] + intercepts[a, b]
                min_margins[i, a] = min(min_margins[i, a], margin)
                min_margins[i, b] = min(min_margins[i, b], -margin)
    return min_margins
