"""The inner level of the SVM solver, which selects and optimizes a working set of rows.

`dmrun.learning.models.svm.smo` defines the coefficients and the residuals.
"""

import numpy as np

from dmrun.learning.numerics.jit import (
    INFINITY_BITS,
    LOW_32_BITS_MASK,
    IntLike,
    jit_inner_kernel,
    pack_sort_key,
    select_smallest_indices,
)

MAX_STEPS_PER_WORKING_ROW = 10
# The kernel's diagonal is 1. This slightly larger value keeps the curvature of duplicates positive.
REGULARIZED_DIAGONAL = 1.000001

f32 = np.float32


@jit_inner_kernel
def select_working_set(
    coefficients: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    bound_tolerance: float,
    residuals: np.ndarray,
    residual_range: tuple[float, float],
    working_set: np.ndarray,
    previous_size: IntLike,
    max_size: int,
    scratch: tuple[np.ndarray, np.ndarray],
) -> int:
    """Select the rows that violate the optimality conditions most.

    Parameters
    ----------
    coefficients, residuals : ndarray of shape (row_count,)
        The state of the solver.
    bounds : tuple of ndarray of shape (row_count,)
        The lower and the upper bounds of `coefficients`.
    bound_tolerance : float
        A coefficient within this distance of a bound is at that bound.
    residual_range : tuple of float
        The minimum residual among the rows that can decrease, and the maximum among those that
        can increase.
    working_set : ndarray of shape (row_count,)
        Holds the previous selection, and receives the new one.
    previous_size, max_size : int
        The size of the previous selection, and the limit for the new one.
    scratch : tuple of ndarray of shape (row_count,)
        An int32 buffer, and a boolean buffer that is all False on entry and on return.

    Returns
    -------
    int
        The size of the new selection.
    """
    lower_bounds, upper_bounds = bounds
    min_residual, max_residual = residual_range
    distance_bits, is_selected = scratch
    row_count = len(coefficients)
    is_subset = row_count > max_size

    # Retaining the free rows of the previous set prevents oscillation between sets.
    size = 0
    for k in range(previous_size if is_subset else 0):
        row = working_set[k]
        slack = min(upper_bounds[row] - coefficients[row], coefficients[row] - lower_bounds[row])
        if size < max_size // 2 and slack > bound_tolerance:
            working_set[size] = row
            is_selected[row] = True
            size += 1

    for is_increase in (True, False):
        for row in range(row_count):
            if is_increase:
                slack = upper_bounds[row] - coefficients[row]
            else:
                slack = coefficients[row] - lower_bounds[row]
            extreme_residual = max_residual if is_increase else min_residual
            bits = f32(abs(extreme_residual - residuals[row])).view(np.int32)
            is_candidate = (slack > bound_tolerance) & ~is_selected[row]
            distance_bits[row] = bits if is_candidate else INFINITY_BITS
        max_count = (max_size - size) // 2 if is_increase and is_subset else max_size - size
        min_count = max_count - max_count // 8 if is_subset else max_count
        count = select_smallest_indices(distance_bits, min_count, max_count, working_set[size:])
        for row in working_set[size : size + count]:
            is_selected[row] = True
        size += count

    for row in working_set[:size]:
        is_selected[row] = False
    return size


@jit_inner_kernel
def optimize_working_set(
    kernel_matrix: np.ndarray,
    kernel_indices: np.ndarray,
    residuals: np.ndarray,
    upper_slacks: np.ndarray,
    lower_slacks: np.ndarray,
    tolerance: float,
    kernel_cache: np.ndarray,
    is_cached: np.ndarray,
) -> int:
    """Run SMO on a working set, with the other coefficients fixed.

    Pairs are selected by their second-order gain (Fan, Chen and Lin, JMLR 6, 2005).

    Parameters
    ----------
    kernel_matrix : ndarray of shape (row_count, row_count)
        The kernel of all rows.
    kernel_indices : ndarray of shape (size,)
        The indices of the working set in `kernel_matrix`.
    residuals, upper_slacks, lower_slacks : ndarray of shape (size,)
        The residuals, and the distance of each coefficient from its bounds. All are updated.
    tolerance : float
        The solver stops when no pair that can be updated has a larger difference in residuals.
    kernel_cache, is_cached : ndarray
        Scratch space for the kernel rows of the working set, and for the mask of the filled ones.

    Returns
    -------
    int
        The number of steps.
    """
    size = len(kernel_indices)
    for k in range(size):
        is_cached[k] = False
    min_key = pack_sort_key(f32(-np.inf), np.int64(0))
    # A step increases coefficient i and decreases coefficient j.
    i = np.int64(0)
    j = np.int64(0)
    for step in range(MAX_STEPS_PER_WORKING_ROW * size):
        for is_selecting_j in (False, True):
            best_key = min_key
            if is_selecting_j:
                residual_i = residuals[i]
                kernel_row = kernel_cache[i]
                max_violation_bits = np.int32(0)
                for k in range(size):
                    violation = residual_i - residuals[k] if lower_slacks[k] > 0 else f32(0)
                    violation = violation if violation > 0 else f32(0)
                    max_violation_bits = max(max_violation_bits, f32(violation).view(np.int32))
                    gain = violation * violation / (f32(REGULARIZED_DIAGONAL) - kernel_row[k])
                    best_key = max(best_key, pack_sort_key(gain, k))
                if np.int32(max_violation_bits).view(np.float32) < tolerance:
                    return step
                j = best_key & LOW_32_BITS_MASK
                selected_index = j
            else:
                for k in range(size):
                    residual = residuals[k] if upper_slacks[k] > 0 else f32(-np.inf)
                    best_key = max(best_key, pack_sort_key(residual, k))
                i = best_key & LOW_32_BITS_MASK
                selected_index = i
                if upper_slacks[i] <= 0:
                    return step
            if not is_cached[selected_index]:
                is_cached[selected_index] = True
                full_row = kernel_matrix[kernel_indices[selected_index]]
                cached_row = kernel_cache[selected_index]
                for k in range(size):
                    cached_row[k] = full_row[kernel_indices[k]]

        kernel_row_i = kernel_cache[i]
        kernel_row_j = kernel_cache[j]
        pair_violation = residuals[i] - residuals[j]
        curvature = f32(2 * REGULARIZED_DIAGONAL) - f32(2) * kernel_row_i[j]
        delta = min(pair_violation / curvature, upper_slacks[i], lower_slacks[j])
        upper_slacks[i] -= delta
        lower_slacks[i] += delta
        upper_slacks[j] += delta
        lower_slacks[j] -= delta
        for k in range(size):
            residuals[k] -= delta * (kernel_row_i[k] - kernel_row_j[k])
    return MAX_STEPS_PER_WORKING_ROW * size
