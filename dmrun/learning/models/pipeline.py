"""Trained classifiers, which map a `FeatureTable` to class probabilities."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dmrun.learning.models.base import (
    FittedModel,
    ModelInput,
    ScoreType,
    convert_to_probabilities,
)
from dmrun.learning.numerics.threads import map_parallel
from dmrun.learning.preprocessing.feature_table import FeatureTable
from dmrun.learning.preprocessing.input_formats import FeatureTransformer

# Rows are predicted in blocks of about this size, to bound the memory use.
MAX_BLOCK_ELEMENTS = 500_000
MIN_BLOCK_ROWS = 1000


class ClassPredictions(NamedTuple):
    """Predicted classes and their probabilities.

    Attributes
    ----------
    labels : ndarray of shape (row_count,)
        The predicted class indices.
    probabilities : ndarray of shape (row_count, class_count)
        The class probabilities.
    """

    labels: np.ndarray
    probabilities: np.ndarray


class FittedPipeline(NamedTuple):
    """The preprocessing, model and calibration of one classifier.

    Attributes
    ----------
    transformer : FeatureTransformer
        The fitted preprocessing.
    model : FittedModel
        The model of the transformed features.
    score_type : {"probabilities", "logits", "margins"}
        The type of the model's scores.
    calibration_slope : float
        The multiplier of logits or margins before the softmax.
    """

    transformer: FeatureTransformer
    model: FittedModel
    score_type: ScoreType
    calibration_slope: float

    def predict(self, table: FeatureTable) -> ClassPredictions:
        """Transform and predict the rows of `table`."""
        return _concatenate_predictions(
            self.predict_transformed(self.transformer(block)) for block in _split_table(table)
        )

    def predict_transformed(self, X: ModelInput) -> ClassPredictions:
        """Predict the rows of `X`, which is an output of `transformer`."""
        labels, scores = self.model.predict(X)
        probabilities = convert_to_probabilities(scores, self.score_type, self.calibration_slope)
        return ClassPredictions(labels, probabilities)

    @property
    def members(self) -> tuple["FittedPipeline", ...]:
        """This pipeline alone, for compatibility with `BlendedModel.members`."""
        return (self,)


class BlendedModel(NamedTuple):
    """A calibrated weighted mean of the probabilities of several pipelines.

    Attributes
    ----------
    members : tuple of FittedPipeline
        The pipelines.
    weights : ndarray of shape (member_count,)
        The weight of each member.
    inverse_temperature, smoothing : float
        The parameters of `apply_temperature_scaling`.
    """

    members: tuple[FittedPipeline, ...]
    weights: np.ndarray
    inverse_temperature: float
    smoothing: float

    def predict(self, table: FeatureTable) -> ClassPredictions:
        """Predict the rows of `table`, in parallel blocks."""
        return _concatenate_predictions(map_parallel(self._predict_block, _split_table(table)))

    def _predict_block(self, block: FeatureTable) -> ClassPredictions:
        # Apply a transformer only once if several members share it.
        transformers = {id(member.transformer): member.transformer for member in self.members}
        inputs = {key: transformer(block) for key, transformer in transformers.items()}
        weighted_probabilities = (
            weight * member.predict_transformed(inputs[id(member.transformer)]).probabilities
            for member, weight in zip(self.members, self.weights)
        )
        probabilities = apply_temperature_scaling(
            np.asarray(sum(weighted_probabilities)), self.inverse_temperature, self.smoothing
        )
        return ClassPredictions(probabilities.argmax(axis=1), probabilities)


TrainedClassifier = FittedPipeline | BlendedModel


def apply_temperature_scaling(
    probabilities: np.ndarray, inverse_temperature: float, smoothing: float
) -> np.ndarray:
    """Calibrate probabilities by temperature scaling and smoothing.

    Parameters
    ----------
    probabilities : ndarray of shape (row_count, class_count)
        The uncalibrated probabilities.
    inverse_temperature : float
        The power to which they are raised before normalization.
    smoothing : float
        The weight of the uniform distribution in the result.

    Returns
    -------
    ndarray of shape (row_count, class_count)
    """
    powers = probabilities.astype(float) ** inverse_temperature
    class_count = powers.shape[1]
    return (1 - smoothing) * powers / powers.sum(axis=1, keepdims=True) + smoothing / class_count


def _split_table(table: FeatureTable) -> list[FeatureTable]:
    values = table.values
    block_count = min(values.size // MAX_BLOCK_ELEMENTS, len(values) // MIN_BLOCK_ROWS) + 1
    return [FeatureTable(block, table.features) for block in np.array_split(values, block_count)]


def _concatenate_predictions(block_predictions: Iterable[ClassPredictions]) -> ClassPredictions:
    labels, probabilities = zip(*block_predictions)
    return ClassPredictions(np.concatenate(labels), np.concatenate(probabilities))
