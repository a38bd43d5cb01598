"""L-BFGS with a backtracking line search, for the loss of the MLP."""

import numpy as np

from dmrun.learning.models.mlp.backpropagation import (
    TiledBatch,
    allocate_layer_buffers,
    compute_loss_and_gradient,
)
from dmrun.learning.numerics.jit import jit_inner_kernel, jit_kernel

HISTORY_SIZE = 8
# A step is accepted if it achieves this fraction of the decrease that the gradient predicts.
ARMIJO_FRACTION = 1e-4
BACKTRACKING_FACTOR = 0.3
MIN_STEP_SIZE = 1e-4
# A step with lower curvature is not stored, to keep the inverse Hessian positive definite.
MIN_CURVATURE = 1e-12
NORM_EPSILON = 1e-12
# The optimization stops after this many consecutive decreases that are within the tolerances.
MAX_STALLED_ITERATIONS = 3
RELATIVE_LOSS_TOLERANCE = 2e-5
ABSOLUTE_LOSS_TOLERANCE = 1e-7

f32 = np.float32


@jit_inner_kernel
def _compute_dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = f32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit_inner_kernel
def _add_multiple(out: np.ndarray, base: np.ndarray, factor: float, addend: np.ndarray) -> None:
    """Set `out` to ``base + factor * addend``."""
    for i in range(len(out)):
        out[i] = base[i] + f32(factor) * addend[i]


@jit_kernel
def minimize_loss(
    parameters: np.ndarray,
    hidden_unit_count: int,
    class_count: int,
    batch: TiledBatch,
    weight_decays: np.ndarray,
    max_iterations: int,
) -> None:
    """Minimize `compute_loss_and_gradient` in place.

    Parameters
    ----------
    parameters : ndarray of shape (parameter_count,)
        The initial weights and biases, which are overwritten with the result.
    hidden_unit_count, class_count : int
        The size of the network.
    batch : TiledBatch
        The training data.
    weight_decays : ndarray of shape (parameter_count,)
        The L2 penalty of each parameter.
    max_iterations : int
        The maximum number of L-BFGS iterations.
    """
    buffers = allocate_layer_buffers(hidden_unit_count, class_count, batch.tiles.shape[2])
    parameter_count = len(parameters)
    gradient = np.empty(parameter_count, f32)
    direction = np.empty(parameter_count, f32)
    trial_parameters = np.empty(parameter_count, f32)
    trial_gradient = np.empty(parameter_count, f32)
    # Ring buffers of the most recent updates.
    parameter_deltas = np.zeros((HISTORY_SIZE, parameter_count), f32)
    gradient_deltas = np.zeros((HISTORY_SIZE, parameter_count), f32)
    curvatures = np.zeros(HISTORY_SIZE)
    alphas = np.zeros(HISTORY_SIZE)

    loss = compute_loss_and_gradient(
        parameters, hidden_unit_count, batch, weight_decays, buffers, gradient
    )
    update_count = 0
    inverse_hessian_scale = 1 / (np.sqrt(_compute_dot(gradient, gradient)) + NORM_EPSILON)
    stalled_count = 0
    for _ in range(max_iterations):
        # The two-loop recursion multiplies the negative gradient by the inverse Hessian.
        for i in range(parameter_count):
            direction[i] = -gradient[i]
        oldest_update = max(0, update_count - HISTORY_SIZE)
        for update in range(update_count - 1, oldest_update - 1, -1):
            slot = update % HISTORY_SIZE
            alphas[slot] = _compute_dot(parameter_deltas[slot], direction) / curvatures[slot]
            _add_multiple(direction, direction, -alphas[slot], gradient_deltas[slot])
        _add_multiple(direction, direction, inverse_hessian_scale - 1, direction)
        for update in range(oldest_update, update_count):
            slot = update % HISTORY_SIZE
            alpha = alphas[slot]
            beta = _compute_dot(gradient_deltas[slot], direction) / curvatures[slot]
            _add_multiple(direction, direction, alpha - beta, parameter_deltas[slot])

        slope = _compute_dot(gradient, direction)
        step_size = 1.0
        while True:
            _add_multiple(trial_parameters, parameters, step_size, direction)
            trial_loss = compute_loss_and_gradient(
                trial_parameters, hidden_unit_count, batch, weight_decays, buffers, trial_gradient
            )
            if trial_loss <= loss + ARMIJO_FRACTION * step_size * slope:
                break
            step_size *= BACKTRACKING_FACTOR
            if step_size < MIN_STEP_SIZE:
                return

        curvature = step_size * (_compute_dot(trial_gradient, direction) - slope)
        if curvature > MIN_CURVATURE:
            slot = update_count % HISTORY_SIZE
            _add_multiple(parameter_deltas[slot], trial_parameters, -1.0, parameters)
            _add_multiple(gradient_deltas[slot], trial_gradient, -1.0, gradient)
            curvatures[slot] = curvature
            update_count += 1
            squared_norm = _compute_dot(gradient_deltas[slot], gradient_deltas[slot])
            inverse_hessian_scale = curvature / squared_norm
        else:
            inverse_hessian_scale *= 2

        is_stalled = loss - trial_loss < RELATIVE_LOSS_TOLERANCE * loss + ABSOLUTE_LOSS_TOLERANCE
        stalled_count = stalled_count + 1 if is_stalled else 0
        for i in range(parameter_count):
            parameters[i] = trial_parameters[i]
            gradient[i] = trial_gradient[i]
        loss = trial_loss
        if stalled_count == MAX_STALLED_ITERATIONS:
            return
