"""The kernels for the forward and backward pass of the MLP."""

from typing import NamedTuple

import numpy as np

from dmrun.learning.numerics.jit import (
    FLOAT32_EXPONENT_BIAS,
    FLOAT32_MANTISSA_BITS,
    IntLike,
    allocate_aligned_zeros,
    approximate_exp,
    jit_inner_kernel,
    jit_kernel,
)

# The loops over a layer's inputs are unrolled by this factor.
VECTOR_WIDTH = 4
FLOAT32_MANTISSA_MASK = 0x7FFFFF
FLOAT32_ONE_BITS = 0x3F800000
LN_2 = 0.69314718

f32 = np.float32
u64 = np.uint64

# The hidden activations, the logits and the hidden deltas of one tile, with a column for each row.
LayerBuffers = tuple[np.ndarray, np.ndarray, np.ndarray]


class TiledBatch(NamedTuple):
    """Training data in the tiled layout.

    Attributes
    ----------
    tiles : ndarray of shape (tile_count, input_count, rows_per_tile)
        The inputs.
    labels : ndarray of shape (tile_count, rows_per_tile)
        The class indices.
    sample_weights : ndarray of shape (tile_count, rows_per_tile)
        The weights in the loss, which sum to 1. Padding and held-out rows have weight 0.
    """

    tiles: np.ndarray
    labels: np.ndarray
    sample_weights: np.ndarray


@jit_kernel
def get_layer_views(
    parameters: np.ndarray, hidden_unit_count: int, input_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight matrices of the hidden and the output layer, as views of `parameters`."""
    hidden_layer_size = hidden_unit_count * input_count
    hidden_width = (hidden_unit_count + VECTOR_WIDTH) // VECTOR_WIDTH * VECTOR_WIDTH
    output_fan_in = hidden_width if hidden_unit_count else input_count
    output_weights = parameters[hidden_layer_size:].reshape(-1, output_fan_in)
    hidden_weights = parameters[:hidden_layer_size].reshape(hidden_unit_count, input_count)
    return hidden_weights, output_weights


@jit_kernel
def allocate_layer_buffers(
    hidden_unit_count: int, class_count: int, rows_per_tile: int
) -> LayerBuffers:
    """Allocate the `buffers` of `compute_loss_and_gradient`, for tiles of `rows_per_tile` rows."""
    hidden_width = (hidden_unit_count + VECTOR_WIDTH) // VECTOR_WIDTH * VECTOR_WIDTH
    activations = allocate_aligned_zeros(hidden_width, rows_per_tile)
    logits = allocate_aligned_zeros(class_count, rows_per_tile)
    # The last two rows are scratch space for the softmax.
    hidden_deltas = allocate_aligned_zeros(hidden_unit_count + 2, rows_per_tile)
    return activations, logits, hidden_deltas


@jit_inner_kernel
def _apply_weights(
    weights: np.ndarray, inputs: np.ndarray, out: np.ndarray, first_row: IntLike
) -> None:
    """Write ``weights @ inputs`` to the rows of `out` from `first_row`."""
    for unit in range(len(weights)):
        row = u64(first_row + unit)
        for i in range(out.shape[1]):
            out[row, i] = 0
        for j0 in range(u64(0), u64(weights.shape[1]), u64(VECTOR_WIDTH)):
            j1 = j0 + u64(1)
            j2 = j0 + u64(2)
            j3 = j0 + u64(3)
            w0 = weights[unit, j0]
            w1 = weights[unit, j1]
            w2 = weights[unit, j2]
            w3 = weights[unit, j3]
            for i in range(out.shape[1]):
                out[row, i] += (
                    w0 * inputs[j0, i]
                    + w1 * inputs[j1, i]
                    + w2 * inputs[j2, i]
                    + w3 * inputs[j3, i]
                )


@jit_inner_kernel
def _accumulate_gradient(
    deltas: np.ndarray, first_row: IntLike, inputs: np.ndarray, gradient: np.ndarray
) -> None:
    """Add ``deltas[first_row : first_row + len(gradient)] @ inputs.T`` to `gradient`."""
    for unit in range(len(gradient)):
        row = u64(first_row + unit)
        for j0 in range(u64(0), u64(gradient.shape[1]), u64(VECTOR_WIDTH)):
            j1 = j0 + u64(1)
            j2 = j0 + u64(2)
            j3 = j0 + u64(3)
            sum0 = f32(0)
            sum1 = f32(0)
            sum2 = f32(0)
            sum3 = f32(0)
            for i in range(deltas.shape[1]):
                sum0 += deltas[row, i] * inputs[j0, i]
                sum1 += deltas[row, i] * inputs[j1, i]
                sum2 += deltas[row, i] * inputs[j2, i]
                sum3 += deltas[row, i] * inputs[j3, i]
            gradient[unit, j0] += sum0
            gradient[unit, j1] += sum1
            gradient[unit, j2] += sum2
            gradient[unit, j3] += sum3


@jit_inner_kernel
def _approximate_log(x: np.float32) -> np.float32:
    """Return ``log(x)`` for ``x >= 1``. Unlike `np.log`, this vectorizes."""
    bits = f32(x).view(np.int32)
    mantissa = np.int32((bits & FLOAT32_MANTISSA_MASK) | FLOAT32_ONE_BITS).view(np.float32)
    # The Taylor series of log(mantissa) = 2 * atanh(z).
    z = (mantissa - f32(1)) / (mantissa + f32(1))
    series = f32(2 / 5) + z * z * (f32(2 / 7) + z * z * f32(2 / 9))
    exponent = (bits >> FLOAT32_MANTISSA_BITS) - FLOAT32_EXPONENT_BIAS
    return f32(exponent) * f32(LN_2) + z * (f32(2) + z * z * (f32(2 / 3) + z * z * series))


@jit_kernel
def _run_forward_pass(
    hidden_weights: np.ndarray,
    output_weights: np.ndarray,
    tile: np.ndarray,
    activations: np.ndarray,
    logits: np.ndarray,
) -> None:
    """Fill `activations` and `logits` for one `tile`. With two classes, the first logit is 0."""
    _apply_weights(hidden_weights, tile, activations, np.int64(1))
    for i in range(activations.shape[1]):
        activations[0, i] = 1
        logits[0, i] = 0
    for unit in range(1, len(hidden_weights) + 1):
        values = activations[unit]
        for i in range(len(values)):
            # tanh(|x|) = (1 - exp(-2|x|)) / (1 + exp(-2|x|))
            exponential = approximate_exp(f32(-2) * abs(values[i]))
            values[i] = np.copysign((f32(1) - exponential) / (f32(1) + exponential), values[i])
    first_output_row = len(logits) - len(output_weights)
    _apply_weights(
        output_weights, activations if len(hidden_weights) else tile, logits, first_output_row
    )


@jit_inner_kernel
def _compute_softmax_loss(
    logits: np.ndarray,
    labels: np.ndarray,
    sample_weights: np.ndarray,
    max_logits: np.ndarray,
    normalizers: np.ndarray,
) -> np.float32:
    """Return the weighted cross-entropy, and overwrite `logits` with its gradient.

    `max_logits` and `normalizers` are scratch space.
    """
    row_count = len(labels)
    loss = f32(0)
    for i in range(row_count):
        max_logits[i] = logits[0, i]
        normalizers[i] = 0
    for label in range(len(logits)):
        for i in range(row_count):
            max_logits[i] = logits[label, i] if logits[label, i] > max_logits[i] else max_logits[i]
    for label in range(len(logits)):
        for i in range(row_count):
            shifted_logit = logits[label, i] - max_logits[i]
            loss -= sample_weights[i] * shifted_logit * f32(labels[i] == np.int32(label))
            logits[label, i] = approximate_exp(shifted_logit)
            normalizers[i] += logits[label, i]
    for i in range(row_count):
        loss += sample_weights[i] * _approximate_log(normalizers[i])
        normalizers[i] = f32(1) / normalizers[i]
    for label in range(len(logits)):
        for i in range(row_count):
            target = f32(labels[i] == np.int32(label))
            logits[label, i] = sample_weights[i] * (logits[label, i] * normalizers[i] - target)
    return loss


@jit_kernel
def compute_loss_and_gradient(
    parameters: np.ndarray,
    hidden_unit_count: int,
    batch: TiledBatch,
    weight_decays: np.ndarray,
    buffers: LayerBuffers,
    gradient: np.ndarray,
) -> float:
    """Compute the regularized loss and its gradient by backpropagation.

    Parameters
    ----------
    parameters : ndarray of shape (parameter_count,)
        The weights and biases.
    hidden_unit_count : int
        The number of hidden units.
    batch : TiledBatch
        The training data.
    weight_decays : ndarray of shape (parameter_count,)
        The L2 penalty of each parameter.
    buffers : tuple of ndarray
        The result of `allocate_layer_buffers`.
    gradient : ndarray of shape (parameter_count,)
        Receives the gradient.

    Returns
    -------
    float
        The weighted cross-entropy plus ``sum(weight_decays * parameters**2) / 2``.
    """
    activations, logits, hidden_deltas = buffers
    input_count = batch.tiles.shape[1]
    hidden_weights, output_weights = get_layer_views(parameters, hidden_unit_count, input_count)
    hidden_gradient, output_gradient = get_layer_views(gradient, hidden_unit_count, input_count)
    loss = 0.0
    first_output_row = len(logits) - len(output_weights)
    for i in range(len(parameters)):
        gradient[i] = weight_decays[i] * parameters[i]
        loss += 0.5 * gradient[i] * parameters[i]

    for tile_index in range(len(batch.tiles)):
        tile = batch.tiles[tile_index]
        _run_forward_pass(hidden_weights, output_weights, tile, activations, logits)
        tile_loss = _compute_softmax_loss(
            logits,
            batch.labels[tile_index],
            batch.sample_weights[tile_index],
            hidden_deltas[-1],
            hidden_deltas[-2],
        )
        loss += float(tile_loss)
        # `logits` now holds the deltas of the output layer.
        output_layer_inputs = activations if hidden_unit_count else tile
        _accumulate_gradient(logits, first_output_row, output_layer_inputs, output_gradient)
        for unit in range(hidden_unit_count):
            deltas = hidden_deltas[unit]
            values = activations[unit + 1]
            deltas[:] = 0
            for output in range(len(output_weights)):
                weight = output_weights[output, unit + 1]
                output_deltas = logits[first_output_row + output]
                for i in range(len(deltas)):
                    deltas[i] += weight * output_deltas[i] * (f32(1) - values[i] * values[i])
        _accumulate_gradient(hidden_deltas, np.int64(0), tile, hidden_gradient)
    return loss


@jit_kernel
def compute_logits(
    parameters: np.ndarray, hidden_unit_count: int, class_count: int, tiles: np.ndarray
) -> np.ndarray:
    """Compute the logits of tiled rows.

    Parameters
    ----------
    parameters : ndarray of shape (parameter_count,)
        The weights and biases.
    hidden_unit_count, class_count : int
        The size of the network.
    tiles : ndarray of shape (tile_count, input_count, rows_per_tile)
        The result of `build_input_tiles`.

    Returns
    -------
    ndarray of shape (tile_count * rows_per_tile, class_count)
        The logits, including those of the padding rows.
    """
    tile_count, input_count, rows_per_tile = tiles.shape
    buffers = allocate_layer_buffers(hidden_unit_count, class_count, rows_per_tile)
    activations, tile_logits, _ = buffers
    hidden_weights, output_weights = get_layer_views(parameters, hidden_unit_count, input_count)
    logits = np.empty((tile_count * rows_per_tile, class_count), np.float32)
    for tile_index in range(tile_count):
        tile = tiles[tile_index]
        _run_forward_pass(hidden_weights, output_weights, tile, activations, tile_logits)
        for label in range(class_count):
            for i in range(rows_per_tile):
                logits[tile_index * rows_per_tile + i, label] = tile_logits[label, i]
    return logits
