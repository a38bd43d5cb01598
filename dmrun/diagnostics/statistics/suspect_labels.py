"""Out-of-fold label probabilities, for finding mislabelled rows."""

import numpy as np

from dmrun.learning.model_selection.trials import TrialHistory


def compute_out_of_fold_probabilities(trials: TrialHistory, row_count: int) -> np.ndarray:
    """Return the best trial's out-of-fold probabilities, corrected for class weights.

    Parameters
    ----------
    trials : TrialHistory
        A completed hyperparameter search.
    row_count : int
        The number of input rows.

    Returns
    -------
    ndarray of shape (row_count, class_count)
        In input order. A row in several test sets has their mean, and a row in none has NaN.
    """
    problem = trials.problem
    input_indices = problem.input_indices[problem.held_out.row_indices]
    unweighted = trials.compute_probabilities(trials.best_trial) / problem.class_weights
    sums = np.zeros((row_count, problem.class_count))
    np.add.at(sums, input_indices, unweighted)
    with np.errstate(invalid="ignore"):
        return sums / sums.sum(axis=1, keepdims=True)


def rank_suspect_rows(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the rows whose label is not the most probable class.

    Parameters
    ----------
    probabilities : ndarray of shape (row_count, class_count)
        Out-of-fold probabilities.
    y : ndarray of shape (row_count,)
        The encoded labels.

    Returns
    -------
    ndarray
        Row indices, in order of increasing label probability.
    """
    label_probabilities = probabilities[np.arange(len(y)), y]
    suspect_indices = np.flatnonzero(label_probabilities < probabilities.max(axis=1))
    return suspect_indices[np.argsort(label_probabilities[suspect_indices], kind="stable")]
