"""Elo ratings, as the maximum a posteriori fit of the Bradley-Terry model."""

import numpy as np
from scipy.special import expit

MEAN_RATING = 1000
# A difference of 400 points means odds of 10 to 1.
POINTS_PER_LOGIT = 400 / np.log(10)
MAX_ITERATION_COUNT = 200
LOGIT_TOLERANCE = 1e-4
# Newton's method can overshoot where a win probability is near 0 or 1.
MAX_LOGIT_STEP = 3.0


def fit_elo_ratings(win_counts: np.ndarray) -> np.ndarray:
    """Fit ratings to the outcomes of pairwise comparisons.

    The prior adds one tie for each classifier, divided among its opponents, so a classifier that
    always wins has a finite rating.

    Parameters
    ----------
    win_counts : ndarray of shape (sample_count, classifier_count, classifier_count)
        For each sample, how often classifier ``i`` beats ``j``. A tie counts half for each.

    Returns
    -------
    ndarray of shape (sample_count, classifier_count)
        Ratings whose mean is `MEAN_RATING`.
    """
    classifier_count = win_counts.shape[1]
    identity = np.eye(classifier_count)
    wins = (win_counts + 0.5 / (classifier_count - 1)) * (1 - identity)
    games = wins + wins.transpose(0, 2, 1)
    logits = np.zeros(wins.shape[:2])
    active_indices = np.arange(len(wins))
    for _ in range(MAX_ITERATION_COUNT):
        active_logits = logits[active_indices]
        probabilities = expit(active_logits[:, :, None] - active_logits[:, None, :])
        expected_wins = games[active_indices] * probabilities
        gradients = (wins[active_indices] - expected_wins).sum(axis=2)
        curvatures = expected_wins * (1 - probabilities)
        # Adding 1 to every element makes the matrix invertible, and the steps sum to 0.
        hessians = identity * curvatures.sum(axis=2, keepdims=True) - curvatures + 1
        steps = np.linalg.solve(hessians, gradients[:, :, None])[:, :, 0]
        step_sizes = np.abs(steps).max(axis=1)
        logits[active_indices] += steps / np.maximum(step_sizes / MAX_LOGIT_STEP, 1)[:, None]
        active_indices = active_indices[step_sizes > LOGIT_TOLERANCE]
        if not len(active_indices):
            break
    return MEAN_RATING + POINTS_PER_LOGIT * logits
