"""Instance selection by editing and condensing (review 3.2)."""

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.option_types import RowSelectionMethod
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.models.knn import find_nearest_neighbours
from dmrun.learning.numerics.distances import PairwiseDistances, get_row_distances
from dmrun.learning.numerics.jit import jit_kernel
from dmrun.learning.options import EvaluationOptions
from dmrun.selection.evaluation import evaluate_selection, select_all
from dmrun.utils.progress import Progress

EDITING_NEIGHBOUR_COUNT = 7
EVALUATION_NEIGHBOUR_COUNT = 1
MAX_EVALUATION_ROW_COUNT = 10_000
# A class is rare if its row count is below RARE_CLASS_RATIO times that of the largest class.
RARE_CLASS_RATIO = 0.25
# Editing retains at least 1 in MIN_RETENTION_DIVISOR rows of each class.
MIN_RETENTION_DIVISOR = 10


def select_rows(
    X: np.ndarray,
    y: np.ndarray,
    method: RowSelectionMethod,
    seed: int = 0,
    progress: Progress | None = None,
) -> np.ndarray:
    """Select rows by editing, by condensing, or by editing and then condensing.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
        The scaled features.
    y : ndarray of shape (row_count,)
        The class indices.
    method : {"edit", "condense", "both"}
        The selection method.
    seed : int, default=0
        Determines the order in which condensing visits the rows.
    progress : Progress, optional
        Receives one stage per method.

    Returns
    -------
    ndarray
        The selected row indices in ascending order, with at least one row of every class.
    """
    progress = progress or Progress()
    row_indices = np.arange(len(y))
    if method != "condense" and len(y) > 1:
        distances = _build_distances_with_progress(X, progress, "Editing")
        row_indices = row_indices[_compute_editing_mask(distances, y)]
    if method != "edit":
        distances = _build_distances_with_progress(X[row_indices], progress, "Condensing")
        row_indices = row_indices[_compute_condensing_mask(distances, y[row_indices], seed)]
    return row_indices


def select_problem_rows(
    problem: CrossValidationProblem, method: RowSelectionMethod, progress: Progress
) -> np.ndarray:
    """Run `select_rows` on all rows of `problem`, and return sorted indices into its input data."""
    view = problem.get_final_view("matrix")
    row_indices = select_rows(view.X, view.y, method, view.seed, progress)
    return np.sort(problem.input_indices[row_indices])


def evaluate_row_selection(
    problem: CrossValidationProblem, method: RowSelectionMethod
) -> tuple[Scores, Scores]:
    """Cross-validate 1-NN without and with instance selection inside each training split.

    Parameters
    ----------
    problem : CrossValidationProblem
        Above `MAX_EVALUATION_ROW_COUNT` rows, a stratified sample is used.
    method : {"edit", "condense", "both"}
        The selection method.

    Returns
    -------
    baseline_scores, selection_scores : Scores
        The scores without and with the selection.
    """

    def select_subset(view: SplitView, train_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        train_indices, column_mask = select_all(view, train_mask)
        positions = select_rows(view.X[train_indices], view.y[train_indices], method, view.seed)
        return train_indices[positions], column_mask

    return evaluate_selection(
        problem, select_subset, EVALUATION_NEIGHBOUR_COUNT, MAX_EVALUATION_ROW_COUNT
    )


def editing_gain(X: np.ndarray, y: np.ndarray) -> float:
    """Return the decrease in 1-NN error from editing; a measure of the atlas's real datasets."""
    return -_compute_error_change(X, y, "edit")


def condensing_loss(X: np.ndarray, y: np.ndarray) -> float:
    """Return the increase in 1-NN error from condensing; a measure of the atlas's real datasets."""
    return _compute_error_change(X, y, "condense")


def _compute_error_change(X: np.ndarray, y: np.ndarray, method: RowSelectionMethod) -> float:
    problem = CrossValidationProblem(Dataset.from_arrays("", X, y), EvaluationOptions(scale="none"))
    baseline_scores, selection_scores = evaluate_row_selection(problem, method)
    return selection_scores.error - baseline_scores.error


def _build_distances_with_progress(
    X: np.ndarray, progress: Progress, stage: str
) -> PairwiseDistances:
    """Start `stage`, and return distances for `X` that advance `progress` as rows are scanned."""
    progress.set_stage(stage)
    progress.start(len(X), len(X))
    distances = PairwiseDistances(X, store_matrix=False)
    distances.on_rows_processed = lambda row_count: progress.advance(row_count, row_count)
    return distances


def _compute_editing_mask(distances: PairwiseDistances, y: np.ndarray) -> np.ndarray:
    """Apply Wilson's editing: select the rows whose class has the most votes of their neighbours.

    Each class also retains the tenth of its rows with the most votes. A rare class retains all its
    rows, because class imbalance alone gives them few votes.
    """
    leave_one_out_fold_ids = np.arange(len(y), dtype=np.int32)
    neighbour_labels = y[
        find_nearest_neighbours(distances, leave_one_out_fold_ids, EDITING_NEIGHBOUR_COUNT)
    ]
    true_class_votes = (neighbour_labels == y[:, None]).sum(axis=1)
    label_votes = (neighbour_labels[:, :, None] == neighbour_labels[:, None, :]).sum(axis=2)
    selected_mask = true_class_votes >= label_votes.max(axis=1)

    class_counts = np.bincount(y)
    is_rare_class = class_counts < RARE_CLASS_RATIO * class_counts.max()
    selected_mask |= is_rare_class[y]
    for label in np.unique(y):
        row_indices = np.flatnonzero(y == label)
        vote_order = np.argsort(-true_class_votes[row_indices], kind="stable")
        min_selected_count = len(row_indices) // MIN_RETENTION_DIVISOR + 1
        selected_mask[row_indices[vote_order[:min_selected_count]]] = True
    return selected_mask


def _compute_condensing_mask(distances: PairwiseDistances, y: np.ndarray, seed: int) -> np.ndarray:
    """Apply Hart's condensing: select rows until 1-NN classifies all the others correctly."""
    row_count = len(y)
    y = y.astype(np.int32)
    selected_mask = np.zeros(row_count, bool)
    nearest_distances = np.full(row_count, np.inf, np.float32)
    y_predicted = np.full(row_count, -1, np.int32)
    row_order = np.random.default_rng(seed).permutation(row_count)
    while ((y_predicted != y) & ~selected_mask).any():
        for block_slice in distances.iterate_row_blocks(row_count):
            _select_misclassified_rows(
                distances.kernel_args,
                y,
                row_order[block_slice],
                selected_mask,
                nearest_distances,
                y_predicted,
            )
    return selected_mask


@jit_kernel
def _select_misclassified_rows(
    distance_args: tuple,
    y: np.ndarray,
    row_indices: np.ndarray,
    selected_mask: np.ndarray,
    nearest_distances: np.ndarray,
    y_predicted: np.ndarray,
) -> None:
    """Add each misclassified row of `row_indices` to `selected_mask`.

    `nearest_distances` and `y_predicted` hold the distance and label of each row's nearest selected
    row, and are updated in place.
    """
    distance_buffer = np.empty((1, len(y)), np.float32)
    for i in row_indices:
        if y_predicted[i] != y[i] and not selected_mask[i]:
            selected_mask[i] = True
            row_distances = get_row_distances(distance_args, i, distance_buffer)
            for j in range(len(y)):
                is_nearer = row_distances[j] < nearest_distances[j]
                y_predicted[j] = y[i] if is_nearer else y_predicted[j]
                nearest_distances[j] = row_distances[j] if is_nearer else nearest_distances[j]
