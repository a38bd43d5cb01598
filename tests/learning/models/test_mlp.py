"""The compiled loss and gradient of the multilayer perceptron."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from dmrun.learning.models import mlp
from tests.support.helpers import make_blobs, standardize_columns

ROW_COUNT = 400
FEATURE_COUNT = 5
HIDDEN_UNIT_COUNT = 3
# The bias and the features, padded to the vector width.
PADDED_INPUT_COUNT = 8
WEIGHT_DECAY = 0.01


def compute_reference_loss(parameters, X, y, class_count):
    hidden_parameters, output_parameters = np.split(
        parameters, [HIDDEN_UNIT_COUNT * PADDED_INPUT_COUNT]
    )
    # Column 0 of each layer is its bias.
    hidden_layer = hidden_parameters.reshape(HIDDEN_UNIT_COUNT, -1)[:, : FEATURE_COUNT + 1]
    output_layer = output_parameters.reshape(-1, HIDDEN_UNIT_COUNT + 1)
    activations = np.tanh(X @ hidden_layer[:, 1:].T + hidden_layer[:, 0])
    logits = activations @ output_layer[:, 1:].T + output_layer[:, 0]
    if class_count == 2:
        logits = np.c_[np.zeros(len(X)), logits]
    cross_entropies = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(X)), y]
    squared_norm = (hidden_layer[:, 1:] ** 2).sum() + (output_layer[:, 1:] ** 2).sum()
    return cross_entropies.mean() + WEIGHT_DECAY / 2 * squared_norm


@pytest.mark.parametrize("class_count", [2, 4])
def test_loss_and_gradient_match_numpy_reference(class_count):
    X, y = make_blobs(ROW_COUNT, FEATURE_COUNT, class_count, class_separation=1.0)
    X = standardize_columns(X)
    batch = mlp.build_tiled_batch(mlp.build_input_tiles(X), y.astype(np.int32), np.ones(ROW_COUNT))
    rng = np.random.default_rng(0)
    parameters = mlp.initialize_parameters(rng, FEATURE_COUNT, HIDDEN_UNIT_COUNT, class_count)
    weight_decays = mlp.build_weight_decays(
        parameters, HIDDEN_UNIT_COUNT, PADDED_INPUT_COUNT, WEIGHT_DECAY
    )
    buffers = mlp.allocate_layer_buffers(HIDDEN_UNIT_COUNT, class_count, batch.tiles.shape[2])
    gradient = np.empty_like(parameters)

    loss = mlp.compute_loss_and_gradient(
        parameters, HIDDEN_UNIT_COUNT, batch, weight_decays, buffers, gradient
    )

    def compute_loss(parameters):
        return compute_reference_loss(parameters, X, y, class_count)

    assert loss == pytest.approx(compute_loss(parameters.astype(float)), rel=1e-5)
    expected_gradient = approx_fprime(parameters.astype(float), compute_loss)
    assert gradient == pytest.approx(expected_gradient, abs=1e-5)
