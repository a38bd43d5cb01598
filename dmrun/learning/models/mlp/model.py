"""The fitted MLP and its parameter vector."""

from dataclasses import dataclass

import numpy as np

from dmrun.learning.models.base import FittedModel, count_outputs
from dmrun.learning.models.mlp.backpropagation import compute_logits, get_layer_views
from dmrun.learning.models.mlp.tiles import build_input_tiles, get_padded_width


@dataclass(frozen=True)
class MlpModel(FittedModel):
    """A multilayer perceptron with one hidden layer. The scores are logits.

    Attributes
    ----------
    parameters : ndarray of float32
        The weights and biases, in the layout of `initialize_parameters`.
    hidden_unit_count : int
        The number of hidden units.
    class_count : int
        The number of classes.
    """

    parameters: np.ndarray
    hidden_unit_count: int
    class_count: int

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        tiles = build_input_tiles(X)
        logits = compute_logits(self.parameters, self.hidden_unit_count, self.class_count, tiles)
        return logits[: len(X)]

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        hidden_layer_size = self.hidden_unit_count * get_padded_width(feature_count)
        output_layer_size = count_outputs(class_count) * get_padded_width(self.hidden_unit_count)
        return (
            self.hidden_unit_count > 0
            and self.class_count == class_count
            and self.parameters.shape == (hidden_layer_size + output_layer_size,)
        )


def initialize_parameters(
    rng: np.random.Generator, feature_count: int, hidden_unit_count: int, class_count: int
) -> np.ndarray:
    """Draw the parameters by Glorot's uniform initialization.

    Parameters
    ----------
    rng : Generator
        The source of randomness.
    feature_count, hidden_unit_count, class_count : int
        The size of the network.

    Returns
    -------
    ndarray of float32
        The padded weight rows of the hidden layer, followed by those of the output layer.
    """
    hidden_weights = np.zeros((hidden_unit_count, get_padded_width(feature_count)))
    output_weights = np.zeros((count_outputs(class_count), get_padded_width(hidden_unit_count)))
    for weights, fan_in in ((hidden_weights, feature_count), (output_weights, hidden_unit_count)):
        fan_out = len(weights)
        bound = np.sqrt(6 / (fan_in + fan_out))
        weights[:, : fan_in + 1] = rng.uniform(-bound, bound, (fan_out, fan_in + 1))
    return np.concatenate([hidden_weights.ravel(), output_weights.ravel()]).astype(np.float32)


def build_weight_decays(
    parameters: np.ndarray, hidden_unit_count: int, input_count: int, weight_decay: float
) -> np.ndarray:
    """Build the L2 penalty of each parameter.

    Parameters
    ----------
    parameters : ndarray
        The result of `initialize_parameters`.
    hidden_unit_count : int
        The number of hidden units.
    input_count : int
        The padded number of inputs, ``tiles.shape[1]``.
    weight_decay : float
        The penalty of every weight. The biases have none.

    Returns
    -------
    ndarray
        An array with the shape and dtype of `parameters`.
    """
    weight_decays = np.full_like(parameters, weight_decay)
    for layer_decays in get_layer_views(weight_decays, hidden_unit_count, input_count):
        layer_decays[:, 0] = 0
    return weight_decays
