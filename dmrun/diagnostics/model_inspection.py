"""Statistics of the fitted blend that a dataset report shows in addition to the `Diagnosis`."""

from dataclasses import dataclass

import numpy as np

from dmrun.diagnostics.context import ExplanationContext
from dmrun.diagnostics.statistics.learning_curve import LearningCurve
from dmrun.diagnostics.statistics.partial_dependence import (
    PartialDependence,
    compute_partial_dependence,
)
from dmrun.diagnostics.statistics.permutation_importance import FeatureGroup

MAX_PARTIAL_DEPENDENCE_FEATURE_COUNT = 6
MAX_SUSPECT_ROW_COUNT = 15


@dataclass(frozen=True)
class ModelInspection:
    """Statistics of the blend. The record holds no models.

    Attributes
    ----------
    class_names : tuple of str
        The classes, in the order of every class axis.
    positive_class_index : int or None
        The positive class, if the problem has one.
    row_count : int
        The number of rows on which the blend was cross-validated.
    estimated_loss : float
        The blend's loss on new rows.
    important_groups : list of FeatureGroup
        The groups with significant permutation importance; empty if there is no signal.
    informative_feature_indices : list of int
        Their features or, if no group is significant, the best-scoring features.
    partial_dependences : list of PartialDependence
        For the strongest interaction, if any, and then for the most important features.
    learning_curve : LearningCurve
        The learning curve.
    confusion_matrix : ndarray of shape (class_count, class_count)
        Out-of-fold counts, by true class and predicted class.
    suspect_row_indices : ndarray of shape (suspect_count,)
        The input rows with the least probable labels; empty if there is no signal.
    suspect_row_probabilities : ndarray of shape (suspect_count, class_count)
        Their out-of-fold probabilities.
    """

    class_names: tuple[str, ...]
    positive_class_index: int | None
    row_count: int
    estimated_loss: float
    important_groups: list[FeatureGroup]
    informative_feature_indices: list[int]
    partial_dependences: list[PartialDependence]
    learning_curve: LearningCurve
    confusion_matrix: np.ndarray
    suspect_row_indices: np.ndarray
    suspect_row_probabilities: np.ndarray


def inspect_model(context: ExplanationContext) -> ModelInspection:
    """Compute the `ModelInspection` of the blend in `context`."""
    problem = context.blend_trials.problem
    class_names = problem.labelled_data.class_names
    important_groups = []
    suspect_row_indices = np.empty(0, int)
    if context.has_signal:
        important_groups = context.permutation_importance.significant_groups
        suspect_row_indices = context.suspect_row_indices[:MAX_SUSPECT_ROW_COUNT]
    return ModelInspection(
        class_names=class_names,
        positive_class_index=problem.labelled_data.positive_class_index,
        row_count=problem.row_count,
        estimated_loss=context.estimated_loss,
        important_groups=important_groups,
        informative_feature_indices=context.informative_feature_indices,
        partial_dependences=_compute_partial_dependences(context, important_groups),
        learning_curve=context.learning_curve,
        confusion_matrix=_compute_confusion_matrix(context, len(class_names)),
        suspect_row_indices=suspect_row_indices,
        suspect_row_probabilities=context.input_row_probabilities[suspect_row_indices],
    )


def _compute_partial_dependences(
    context: ExplanationContext, important_groups: list[FeatureGroup]
) -> list[PartialDependence]:
    if not important_groups:
        return []
    top_groups = important_groups[:MAX_PARTIAL_DEPENDENCE_FEATURE_COUNT]
    single_features = [(group.feature_indices[0],) for group in top_groups]
    return [
        compute_partial_dependence(context.surrogate, context.permutation_importance, *indices)
        for indices in (*context.interaction_pairs[:1], *single_features)
    ]


def _compute_confusion_matrix(context: ExplanationContext, class_count: int) -> np.ndarray:
    trials = context.blend_trials
    cell_indices = trials.held_out.y.astype(int) * class_count + trials.best_trial.predicted_labels
    return np.bincount(cell_indices, minlength=class_count**2).reshape(class_count, -1)
