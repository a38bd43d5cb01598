"""k nearest neighbours. One neighbour search is reused for every fold and every k."""

from functools import partial

import numpy as np

from dmrun.learning.classifiers.hyperparameters import Hyperparameter
from dmrun.learning.classifiers.registry import register_classifier
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.trials import Params, TrialHistory
from dmrun.learning.models.knn import (
    KnnModel,
    compute_vote_probabilities,
    find_nearest_neighbours,
    predict_for_each_k,
)

MAX_K = 40


def _fit_knn(view: SplitView, train_mask: np.ndarray, params: Params) -> KnnModel:
    return KnnModel(
        view.X[train_mask],
        view.y[train_mask],
        view.row_weights[train_mask],
        view.class_count,
        params["k"],
    )


def _find_training_neighbours(
    views: list[SplitView], problem: CrossValidationProblem
) -> np.ndarray:
    """Return the indices of each held-out row's nearest training rows, nearest first."""
    if problem.fold_ids is not None and views[0].is_shared:
        distances = views[0].pairwise_distances
        neighbour_indices = find_nearest_neighbours(distances, problem.fold_ids, MAX_K)
        return neighbour_indices[problem.held_out.row_indices]
    max_k = min(MAX_K, *(split.train_mask.sum() for split in problem.splits))
    indices_by_split = []
    for view, (train_mask, test_indices) in zip(views, problem.splits):
        model = _fit_knn(view, train_mask, {"k": max_k})
        local_indices = model.find_neighbours(view.X[test_indices])
        indices_by_split.append(np.flatnonzero(train_mask)[local_indices])
    return np.vstack(indices_by_split, dtype=np.int32)


def _search_neighbour_count(views: list[SplitView], trials: TrialHistory) -> None:
    problem = trials.problem
    neighbour_indices = _find_training_neighbours(views, problem)
    labels_by_k = predict_for_each_k(
        neighbour_indices, problem.y, problem.row_weights, problem.class_count
    )
    for k, predicted_labels in enumerate(labels_by_k, 1):
        get_scores = partial(
            compute_vote_probabilities,
            neighbour_indices[:, :k],
            problem.y,
            problem.row_weights,
            problem.class_count,
            predicted_labels,
        )
        trials.add_trial({"k": k}, predicted_labels, get_scores)
    trials.reported_params["error_1nn"] = float((labels_by_k[0] != trials.held_out.y).mean())


def _compute_row_limit(column_count: int, class_count: int) -> float:
    return (4e11 / (column_count + 20)) ** 0.5


def _estimate_seconds(row_count: int, column_count: int, class_count: int) -> float:
    return 2e-3 + 4e-11 * row_count * row_count * (column_count + 30)


register_classifier(
    "knn",
    "k nearest neighbours; k from 1 to 40",
    display_name="k nearest neighbours",
    fit_model=_fit_knn,
    search_function=_search_neighbour_count,
    row_limit_function=_compute_row_limit,
    runtime_function=_estimate_seconds,
    hyperparameters={"k": Hyperparameter(int, 5, 1, 10_000)},
)
