"""A small forest that measures how much shuffled folds underestimate the loss."""

from typing import NamedTuple

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.learning.classifiers import get_base_classifier
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.options import EvaluationOptions

MAX_PROBE_ROW_COUNT = 3000
PROBE_TREE_COUNT = 30
PROBE_SPLIT_COUNT = 4
# With two equal classes, this relative increase is about 0.03 in the error rate.
MATERIAL_INCREASE = 0.08
MATERIAL_Z_SCORE = 2


class LossIncrease(NamedTuple):
    """The increase in the Brier score when dependent rows are held out together.

    Attributes
    ----------
    mean, standard_error : float
        The mean increase and its standard error, as fractions of the score of the class priors.
    """

    mean: float
    standard_error: float

    @property
    def is_material(self) -> bool:
        """Whether the increase is significant, and large enough to justify other splits."""
        return self.mean >= max(MATERIAL_INCREASE, MATERIAL_Z_SCORE * self.standard_error)

    @property
    def can_be_material(self) -> bool:
        """Whether a large increase is consistent with the estimate."""
        return self.mean + MATERIAL_Z_SCORE * self.standard_error >= MATERIAL_INCREASE


def estimate_loss_increase(
    dataset: Dataset, partition_mask: np.ndarray, time_index: int | None = None
) -> LossIncrease:
    """Compare two-fold cross-validation on a partition with that on a random partition.

    Parameters
    ----------
    dataset : Dataset
        The rows. Neither partition divides one of its groups.
    partition_mask : ndarray of bool of shape (n_samples,)
        The rows of the first fold. A group with any such row is in the first fold.
    time_index : int, optional
        A feature that only the random partition uses. Extrapolating along it would increase the
        loss even on independent rows.

    Returns
    -------
    LossIncrease
    """
    problem = CrossValidationProblem(dataset, EvaluationOptions())
    groups = problem.labelled_data.groups
    if groups is None:
        groups = np.arange(problem.row_count)
    group_mask = np.bincount(groups, partition_mask[problem.input_indices]) > 0
    if problem.class_count < 2 or group_mask.all() or not group_mask.any():
        return LossIncrease(0.0, 0.0)
    shuffled_mask = problem.create_rng().permutation(group_mask)
    shuffled_losses = _compute_two_fold_losses(problem, shuffled_mask[groups])
    if time_index is not None and len(dataset.features) > 1:
        problem = CrossValidationProblem(dataset.drop_feature(time_index), EvaluationOptions())
    increases = _compute_two_fold_losses(problem, group_mask[groups]) - shuffled_losses

    priors = problem.class_counts / problem.row_count
    baseline_loss = float(1 - priors @ priors) / 2
    # The cluster-robust standard error of the sum.
    standard_error = float(np.linalg.norm(np.bincount(groups, increases - increases.mean())))
    total_baseline_loss = baseline_loss * problem.row_count
    return LossIncrease(increases.sum() / total_baseline_loss, standard_error / total_baseline_loss)


def compute_validation_loss(dataset: Dataset) -> float:
    """Return the sum of the forest's mean Brier scores on the splits of `dataset`."""
    problem = CrossValidationProblem(dataset, EvaluationOptions(folds=PROBE_SPLIT_COUNT))
    return sum(_compute_brier_scores(problem, *split).mean() for split in problem.splits)


def _compute_two_fold_losses(problem: CrossValidationProblem, fold_mask: np.ndarray) -> np.ndarray:
    losses = np.empty(problem.row_count)
    for train_mask in (fold_mask, ~fold_mask):
        test_indices = np.flatnonzero(~train_mask)
        losses[test_indices] = _compute_brier_scores(problem, train_mask, test_indices)
    return losses


def _compute_brier_scores(
    problem: CrossValidationProblem, train_mask: np.ndarray, test_indices: np.ndarray
) -> np.ndarray:
    """Fit the forest to `train_mask`, and return the Brier score of each of `test_indices`."""
    forest = get_base_classifier("forest")
    view = problem.build_view(forest.input_format, train_mask)
    model = forest.fit_model(view, train_mask, {"trees": PROBE_TREE_COUNT})
    probabilities = model.compute_scores(view.X[test_indices])
    one_hot_labels = np.eye(problem.class_count)[problem.y[test_indices]]
    return ((probabilities - one_hot_labels) ** 2).sum(axis=1) / 2
