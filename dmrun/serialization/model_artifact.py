"""The contents of a model file: a trained model, its input schema and its estimated performance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dmrun.datasets.dataset import InputSchema
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.models.pipeline import BlendedModel, TrainedClassifier
from dmrun.learning.options import EvaluationOptions
from dmrun.utils.notices import Notice, NoticeCode


@dataclass(frozen=True, kw_only=True)
class ModelArtifact:
    """A trained model with its metadata.

    Attributes
    ----------
    classifier_name : str
        The name of the classifier, such as ``"blend"``.
    model : TrainedClassifier
        The fitted preprocessing and model.
    params : dict
        The selected hyperparameters.
    input_schema : InputSchema
        How to parse new rows.
    class_names : tuple of str
        The class labels as text.
    class_labels : ndarray of shape (class_count,)
        The same labels in their original type.
    positive_class_index : int or None
        The positive class of the binary metrics; None if they are averaged over the classes.
    options : EvaluationOptions
        The options that were used for training.
    scores : Scores
        The estimated performance.
    is_scored_on_test_data : bool
        Whether `scores` is from test data rather than cross-validation.
    score_note : str or None
        A caveat about `scores`.
    notices : tuple of str
        The messages of the notices about the training data.
    estimate_warnings : tuple of (str, str) or None
        The code and message of each warning about the reliability of `scores`. None if the file
        does not distinguish them from the other `notices`.
    estimator_params : dict or None
        The output of `encode_estimator_params`: the parameters of `dmrun.Classifier` that
        `options` lacks. None if the file does not have them.
    """

    classifier_name: str
    model: TrainedClassifier
    params: dict[str, Any]
    input_schema: InputSchema
    class_names: tuple[str, ...]
    class_labels: np.ndarray
    positive_class_index: int | None
    options: EvaluationOptions
    scores: Scores
    is_scored_on_test_data: bool
    score_note: str | None
    notices: tuple[str, ...]
    estimate_warnings: tuple[tuple[str, str], ...] | None
    estimator_params: dict[str, Any] | None

    def build_warning_notices(self) -> list[Notice]:
        """Return `estimate_warnings` as notices. An unknown code is ``MODEL_PERFORMANCE``."""
        code_by_value = {code.value: code for code in NoticeCode}
        return [
            Notice.warning(code_by_value.get(code, NoticeCode.MODEL_PERFORMANCE), message)
            for code, message in self.estimate_warnings or ()
        ]

    @property
    def member_names(self) -> list[str]:
        """The classifier name of each member of `model`."""
        if isinstance(self.model, BlendedModel):
            return [member["classifier"] for member in self.params["members"]]
        return [self.classifier_name]

    @property
    def members_storing_rows(self) -> list[str]:
        """The distinct names of the members from which training rows can be recovered."""
        names = [
            name
            for name, member in zip(self.member_names, self.model.members)
            if member.model.has_training_rows
        ]
        return list(dict.fromkeys(names))
