"""Evaluation of feature or instance selection, repeated inside each training split."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dmrun.learning.classifiers import ClassifierSpec
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.trials import Params
from dmrun.learning.models.base import FittedModel
from dmrun.learning.models.knn import KnnModel
from dmrun.learning.search_result import SearchResult

# Given a view and a training mask, returns the selected row indices and a column mask.
SelectionFunction = Callable[[SplitView, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class _ColumnSubsetModel(FittedModel):
    """A `model` that was trained on the columns in `column_mask`."""

    model: FittedModel
    column_mask: np.ndarray

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        return self.model.compute_scores(X[:, self.column_mask])


def select_all(view: SplitView, train_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Select every row in `train_mask` and every column of `view`; a `SelectionFunction`."""
    return np.flatnonzero(train_mask), np.ones(view.X.shape[1], bool)


def evaluate_selection(
    problem: CrossValidationProblem, select_subset: SelectionFunction, k: int, max_rows: int
) -> tuple[Scores, Scores]:
    """Cross-validate k-NN without and with a selection step.

    Parameters
    ----------
    problem : CrossValidationProblem
        The dataset and its splits.
    select_subset : SelectionFunction
        Called on each training split, so that the test rows cannot influence the selection.
    k : int
        The number of neighbours.
    max_rows : int
        The row limit, above which a stratified sample is used.

    Returns
    -------
    baseline_scores, selection_scores : Scores
        The scores without and with the selection.
    """
    sampled_problem = problem.subsample_rows(max_rows)
    baseline_scores = _cross_validate_knn(sampled_problem, select_all, k)
    selection_scores = _cross_validate_knn(sampled_problem, select_subset, k)
    return baseline_scores, selection_scores


def _cross_validate_knn(
    problem: CrossValidationProblem, select_subset: SelectionFunction, k: int
) -> Scores:
    def fit_model(view: SplitView, train_mask: np.ndarray, _params: Params) -> FittedModel:
        row_indices, column_mask = select_subset(view, train_mask)
        model = KnnModel(
            view.X[row_indices][:, column_mask],
            view.y[row_indices],
            view.row_weights[row_indices],
            view.class_count,
            k,
        )
        return _ColumnSubsetModel(model, column_mask)

    return SearchResult(ClassifierSpec("", "", fit_model), problem).evaluation.scores
