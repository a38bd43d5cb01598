"""Fitting of blend weights and temperature to out-of-fold probabilities."""

from typing import NamedTuple

import numpy as np

from dmrun.learning.metrics.registry import Metric
from dmrun.learning.model_selection.held_out_rows import HeldOutRows
from dmrun.learning.models.pipeline import apply_temperature_scaling
from dmrun.utils.lazy_import import IMPORT_LOCK

# The strengths, in rows, of the priors that shrink the weights towards equal values and the
# inverse temperature towards 1.
WEIGHT_PRIOR_ROWS = 20.0
TEMPERATURE_PRIOR_ROWS = 10.0
INVERSE_TEMPERATURE_GRID = np.geomspace(0.7, 2.5, 14)
MAX_TEMPERATURE_FIT_ROWS = 5000
MIN_TEMPERATURE_FIT_PROBABILITY = 1e-9
# Zero errors on a few rows do not imply a probability of 0, so probability mass equivalent to
# this many rows is distributed uniformly over the classes.
SMOOTHING_PSEUDOCOUNT = 0.1
# A member with a lower weight does not justify the cost of training and storing it.
MIN_MEMBER_WEIGHT = 0.04
CROSS_FIT_FOLD_COUNT = 10
# The strength, in rows, of the prior that a candidate's mean probabilities in a split are correct.
BASE_RATE_PRIOR_ROWS = 20.0
BASE_RATE_ITERATION_COUNT = 5
MIN_ALIGNED_PROBABILITY = 1e-6


class BlendParams(NamedTuple):
    """The fitted parameters of a `BlendedModel`.

    Attributes
    ----------
    weights : ndarray of shape (candidate_count,)
        The non-negative weights, which sum to 1.
    inverse_temperature : float
        The exponent that is applied to the weighted mean of the probabilities.
    smoothing : float
        The probability mass that is distributed uniformly over the classes.
    """

    weights: np.ndarray
    inverse_temperature: float
    smoothing: float


class BlendOptimizer:
    """Fit blends of several candidates' out-of-fold probabilities.

    Parameters
    ----------
    probabilities : ndarray of shape (candidate_count, row_count, class_count)
        The out-of-fold probabilities.
    y : ndarray of shape (row_count,)
        The true classes.
    row_weights : ndarray of shape (row_count,)
        The weight of each row.
    fold_ids : ndarray of shape (row_count,)
        The cross-fitting fold of each row. Dependent rows must be in the same fold.
    aligned_probabilities : ndarray of shape (candidate_count, row_count, class_count), optional
        The probabilities to which the weights are fitted; by default, `probabilities`.
    row_fractions : ndarray of shape (row_count,), optional
        The fraction of an observation that each row counts as; by default, 1.
    """

    def __init__(
        self,
        probabilities: np.ndarray,
        y: np.ndarray,
        row_weights: np.ndarray,
        fold_ids: np.ndarray,
        aligned_probabilities: np.ndarray | None = None,
        row_fractions: np.ndarray | None = None,
    ) -> None:
        self.probabilities = probabilities
        self._aligned_probabilities = (
            probabilities if aligned_probabilities is None else aligned_probabilities
        )
        self.y = y
        self._row_fractions = np.ones(len(y)) if row_fractions is None else row_fractions
        self.row_weights = row_weights * self._row_fractions
        self.fold_ids = fold_ids
        self._gram_by_fold: dict[int, np.ndarray] = {
            fold_id: self._compute_residual_gram(np.flatnonzero(fold_ids == fold_id))
            for fold_id in np.unique(fold_ids)
        }
        self._gram = np.asarray(sum(self._gram_by_fold.values()))

    def fit_params(self, excluded_fold: int | None = None) -> BlendParams:
        """Fit the blend to all rows, except those of `excluded_fold`."""
        row_indices = np.flatnonzero(self.fold_ids != excluded_fold)
        gram = self._gram
        if excluded_fold is not None:
            gram = gram - self._gram_by_fold[excluded_fold]
        return self._fit_params_to_rows(row_indices, gram)

    def _fit_params_to_rows(self, row_indices: np.ndarray, gram: np.ndarray) -> BlendParams:
        """Fit the blend to `row_indices`, whose residuals have the Gram matrix `gram`."""
        weights = _minimize_brier_score(gram, max(self._row_fractions[row_indices].sum(), 1))
        sample_indices = row_indices[:: len(row_indices) // MAX_TEMPERATURE_FIT_ROWS + 1]
        inverse_temperature = _fit_inverse_temperature(
            self._average_probabilities(weights, sample_indices),
            self.y[sample_indices],
            self.row_weights[sample_indices],
        )
        return BlendParams(weights, inverse_temperature, SMOOTHING_PSEUDOCOUNT / len(self.y))

    def predict_cross_fitted(self) -> np.ndarray:
        """Return the probabilities of each row from a blend that is fitted without its fold."""
        probabilities = np.empty(self.probabilities.shape[1:])
        for fold_id in self._gram_by_fold:
            row_indices = np.flatnonzero(self.fold_ids == fold_id)
            blend_params = self.fit_params(fold_id)
            probabilities[row_indices] = self.blend_probabilities(blend_params, row_indices)
        return probabilities

    def predict_cross_fitted_by_split(self, held_out: HeldOutRows) -> np.ndarray:
        """Return each split's probabilities from one blend that is fitted without its test rows.

        Unlike in `predict_cross_fitted`, the rows of a split can be ranked against each other. If
        a split tests every held-out row, as the first forward split does, its weights are equal.

        Parameters
        ----------
        held_out : HeldOutRows
            The rows of this optimizer.

        Returns
        -------
        ndarray of shape (row_count, class_count)
        """
        probabilities = np.empty(self.probabilities.shape[1:])
        for split_slice in held_out.split_slices:
            test_indices = np.arange(split_slice.start, split_slice.stop)
            is_tested = np.zeros(held_out.row_indices.max() + 1, bool)
            is_tested[held_out.row_indices[split_slice]] = True
            excluded_mask = is_tested[held_out.row_indices]
            fit_indices = np.flatnonzero(~excluded_mask)
            if 2 * len(fit_indices) < len(excluded_mask):
                gram = self._compute_residual_gram(fit_indices)
            else:
                gram = self._gram - self._compute_residual_gram(np.flatnonzero(excluded_mask))
            blend_params = self._fit_params_to_rows(fit_indices, gram)
            probabilities[split_slice] = self.blend_probabilities(blend_params, test_indices)
        return probabilities

    def blend_probabilities(
        self, blend_params: BlendParams, row_indices: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the probabilities under `blend_params` at `row_indices`; by default, all rows."""
        if row_indices is None:
            row_indices = np.arange(len(self.y))
        mean_probabilities = self._average_probabilities(blend_params.weights, row_indices)
        return apply_temperature_scaling(
            mean_probabilities, blend_params.inverse_temperature, blend_params.smoothing
        )

    def _compute_residual_gram(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the Gram matrix of the candidates' weighted residuals at `row_indices`."""
        targets = np.eye(self.probabilities.shape[2])[self.y[row_indices]]
        sqrt_weights = np.sqrt(self.row_weights[row_indices, None])
        residuals = (self._aligned_probabilities[:, row_indices] - targets) * sqrt_weights
        residuals = residuals.reshape(len(residuals), targets.size)
        return residuals @ residuals.T

    def _average_probabilities(self, weights: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
        member_indices = np.flatnonzero(weights)
        member_probabilities = self.probabilities[np.ix_(member_indices, row_indices)]
        return np.tensordot(weights[member_indices], member_probabilities, 1)


def build_blend_optimizer(
    probabilities: np.ndarray, held_out: HeldOutRows, row_weights: np.ndarray, metric: Metric
) -> BlendOptimizer:
    """Build the optimizer of a blend that is to be scored by `metric`.

    Parameters
    ----------
    probabilities : ndarray of shape (candidate_count, held_out_count, class_count)
        The out-of-fold probabilities.
    held_out : HeldOutRows
        The rows.
    row_weights : ndarray of shape (held_out_count,)
        The weight of each row.
    metric : Metric
        For a ranking metric, the weights ignore each candidate's error in the base rate.

    Returns
    -------
    BlendOptimizer
    """
    y = held_out.y
    fold_ids = held_out.block_ids % CROSS_FIT_FOLD_COUNT
    if not metric.is_ranking or held_out.ranking_scorer.has_pooled_classes:
        return BlendOptimizer(probabilities, y, row_weights, fold_ids)
    aligned_splits = [
        _align_base_rates(probabilities[:, rows], y[rows], row_weights[rows])
        for rows in held_out.split_slices
    ]
    # Every forward split tests the latest rows, whose noise would otherwise determine the weights.
    row_fractions = 1 / np.bincount(held_out.row_indices)[held_out.row_indices]
    aligned_probabilities = np.concatenate(aligned_splits, axis=1)
    return BlendOptimizer(
        probabilities, y, row_weights, fold_ids, aligned_probabilities, row_fractions
    )


def _align_base_rates(
    probabilities: np.ndarray, y: np.ndarray, row_weights: np.ndarray
) -> np.ndarray:
    """Scale each candidate's odds so that its mean probabilities approach the class rates of `y`.

    After a shift in the base rate, the Brier score favours the candidate whose mean is nearest to
    the new rate, however badly it ranks the rows.
    """
    aligned = np.maximum(probabilities, np.float32(MIN_ALIGNED_PROBABILITY))
    class_totals = np.bincount(y, row_weights, probabilities.shape[2])
    row_weights = row_weights.astype(np.float32)
    observed_fraction = len(y) / (len(y) + BASE_RATE_PRIOR_ROWS)
    target_totals = observed_fraction * class_totals + (1 - observed_fraction) * (
        row_weights @ aligned
    )
    ones = np.ones((probabilities.shape[2], 1), np.float32)
    for _ in range(BASE_RATE_ITERATION_COUNT):
        aligned *= (target_totals / (row_weights @ aligned)).astype(np.float32)[:, None]
        # A product is faster than NumPy's sum along a short last axis.
        aligned /= aligned @ ones
    return aligned


def _minimize_brier_score(gram: np.ndarray, row_count: float) -> np.ndarray:
    """Return the weights w >= 0, summing to 1, that minimize w'Aw, where A = `gram` + ridge.

    They are proportional to the v >= 0 that minimizes v'Av/2 - sum(v), which is a non-negative
    least squares problem on the Cholesky factor of A.
    """
    with IMPORT_LOCK:
        from scipy import optimize

    candidate_count = len(gram)
    jitter = 1e-9 * (1 + gram.max())
    ridge = WEIGHT_PRIOR_ROWS * gram.diagonal().min() / row_count + jitter
    cholesky_factor = np.linalg.cholesky(gram + ridge * np.eye(candidate_count))
    target = np.linalg.solve(cholesky_factor, np.ones(candidate_count))
    weights, _ = optimize.nnls(cholesky_factor.T, target, maxiter=100 * candidate_count)
    min_weight = min(MIN_MEMBER_WEIGHT * weights.sum(), weights.max() / 2)
    weights[weights < min_weight] = 0
    return weights / weights.sum()


def _fit_inverse_temperature(
    probabilities: np.ndarray, y: np.ndarray, row_weights: np.ndarray
) -> float:
    """Minimize the penalized log loss on a grid. A mean of probabilities is underconfident."""
    grid = INVERSE_TEMPERATURE_GRID
    clipped_probabilities = np.maximum(probabilities.T, MIN_TEMPERATURE_FIT_PROBABILITY)
    logits = np.log(clipped_probabilities, dtype=np.float32, order="C")
    normalizers = np.exp(grid.astype(np.float32)[:, None, None] * logits).sum(axis=1)
    true_class_logits = logits[y, np.arange(len(y))]
    log_losses = np.log(normalizers) @ row_weights - grid * (true_class_logits @ row_weights)
    penalties = TEMPERATURE_PRIOR_ROWS * np.log(grid) ** 2
    return float(grid[(log_losses + penalties).argmin()])
