"""A multilayer perceptron with one hidden layer of tanh units, trained by full-batch L-BFGS.

The inputs have the float32 layout ``tiles[tile, input, row]``, so that a tile stays in the CPU
cache during its forward and backward pass. Input 0 and hidden unit 0 are the constant 1, for the
biases. The inputs and the hidden units are padded with zeros to a multiple of `VECTOR_WIDTH`. With
no hidden units, the output layer reads the inputs, and the network is a logistic regression.
"""

from dmrun.learning.models.mlp.backpropagation import (
    TiledBatch,
    allocate_layer_buffers,
    compute_logits,
    compute_loss_and_gradient,
)
from dmrun.learning.models.mlp.lbfgs import minimize_loss
from dmrun.learning.models.mlp.model import MlpModel, build_weight_decays, initialize_parameters
from dmrun.learning.models.mlp.tiles import build_input_tiles, build_tiled_batch

__all__ = [
    "MlpModel",
    "TiledBatch",
    "allocate_layer_buffers",
    "build_input_tiles",
    "build_tiled_batch",
    "build_weight_decays",
    "compute_logits",
    "compute_loss_and_gradient",
    "initialize_parameters",
    "minimize_loss",
]
