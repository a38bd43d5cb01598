"""AUC and average precision of scores from several models, one for each split.

Two models' scores are not comparable: a small difference between their intercepts can reverse the
order of all their rows. So the rows are ranked within each split, and the splits are averaged.
"""

from functools import cached_property

import numpy as np
from scipy.special import digamma

from dmrun.learning.metrics.sufficient_statistics import (
    MetricSums,
    accumulate_rank_sums,
    allocate_sums,
)

CHANCE_AUC = 0.5
# A class is ranked within the splits if those that have both positive and negative rows contain at
# least this fraction of its positive rows, or of its negative rows.
MIN_COMPARABLE_FRACTION = 0.5


class SplitRanking:
    """The one-vs-rest rankings of some classes, within each split.

    Parameters
    ----------
    y, weights, split_ids : ndarray of shape (row_count,)
        The class, weight and split of each row.
    class_indices : ndarray of int
        The classes to rank.
    groups : ndarray of shape (row_count,) or None
        The group of each row.

    Attributes
    ----------
    positive_weights, negative_weights : ndarray of shape (len(class_indices), split_count)
        The weight of the rows of each class, and of the other rows.
    is_comparable : ndarray of shape (len(class_indices), split_count)
        Whether both weights are positive. The other splits are omitted from the averages.
    """

    def __init__(
        self,
        y: np.ndarray,
        weights: np.ndarray,
        split_ids: np.ndarray,
        class_indices: np.ndarray,
        groups: np.ndarray | None,
    ) -> None:
        self.y = y.astype(np.int32, copy=False)
        self.weights = weights
        self.split_ids = split_ids.astype(np.int64, copy=False)
        self.class_indices = class_indices
        self.groups = groups

        split_sizes = np.bincount(self.split_ids)
        split_count = len(split_sizes)
        class_count = int(max(y.max(), class_indices.max(initial=0))) + 1
        cell_ids = y.astype(np.int64) * split_count + self.split_ids
        class_weights = np.bincount(cell_ids, weights, class_count * split_count)
        class_weights = class_weights.reshape(class_count, split_count)
        self.positive_weights = class_weights[class_indices]
        self.negative_weights = class_weights.sum(axis=0) - self.positive_weights
        pair_weights = self.positive_weights * self.negative_weights
        self.is_comparable = pair_weights > 0
        split_bounds = np.concatenate([[0], split_sizes.cumsum()])
        self._split_attributes = (self.split_ids, split_bounds, pair_weights)

    def select_classes(self, class_mask: np.ndarray, split_ids: np.ndarray) -> "SplitRanking":
        """Return the ranking of ``class_indices[class_mask]`` within `split_ids`."""
        class_indices = self.class_indices[class_mask]
        return SplitRanking(self.y, self.weights, split_ids, class_indices, self.groups)

    def accumulate_sums(
        self, scores: np.ndarray, block_ids: np.ndarray, block_counts: np.ndarray, sums: np.ndarray
    ) -> None:
        """Add the ranking fields of `MetricSums` to `sums`.

        Parameters
        ----------
        scores : ndarray of shape (row_count, class_count)
            The score of each class.
        block_ids : ndarray of shape (row_count,)
            The resampling block of each row.
        block_counts : ndarray of shape (block_count, resample_count)
            The count of each block in each resample.
        sums : ndarray of shape (field_count, class_count, resample_count)
            The result of `allocate_sums`.
        """
        class_scores = np.ascontiguousarray(scores.T[self.class_indices], float)
        accumulate_rank_sums(
            (self.y, self.weights, block_ids),
            self._split_attributes,
            self.class_indices,
            class_scores,
            (-class_scores).argsort(axis=1),
            block_counts,
            sums,
        )

    @cached_property
    def chance_average_precisions(self) -> np.ndarray:
        """The expected average precision of a random order, for each class; NaN if undefined.

        For n rows and a prior p, it is ``p + (1 - p) * (H(n) - 1) / (n - 1)``, where H is the
        harmonic number. It exceeds p because each positive row counts towards its own precision.
        """
        split_weights = np.bincount(self.split_ids, self.weights)
        with np.errstate(divide="ignore", invalid="ignore"):
            priors = self.positive_weights / split_weights
            row_counts = split_weights**2 / np.bincount(self.split_ids, self.weights**2)
            row_counts = np.maximum(row_counts / self._estimate_design_effects(priors)[:, None], 2)
            harmonic_numbers = digamma(row_counts + 1) + np.euler_gamma
            values = priors + (1 - priors) * (harmonic_numbers - 1) / (row_counts - 1)
            return values.sum(axis=1, where=self.is_comparable) / self.is_comparable.sum(axis=1)

    def _estimate_design_effects(self, priors: np.ndarray) -> np.ndarray:
        """Return the number of rows that count as one, because groups share their labels."""
        design_effects = np.ones(len(self.class_indices))
        if self.groups is None:
            return design_effects
        cell_ids = self.split_ids * (int(self.groups.max()) + 1) + self.groups
        cell_ids = np.unique(cell_ids, return_inverse=True)[1]
        for index, label in enumerate(self.class_indices):
            residuals = self.weights * ((self.y == label) - priors[index, self.split_ids])
            cell_sums = np.bincount(cell_ids, residuals)
            design_effects[index] = np.fmax(cell_sums @ cell_sums / (residuals @ residuals), 1)
        return design_effects


class RankingScorer:
    """Rank each class within the splits if possible, and otherwise across them.

    If most rows are in splits of one class, as in leave-one-out, the scores must be pooled. Holding
    out rows of a class shifts the model against that class, so the pooled value is too low: a model
    that predicts its training priors has an AUC of 0. A pooled value below chance therefore
    measures only that shift, and is raised to chance.

    Parameters
    ----------
    y, weights, split_ids, class_indices, groups
        As in `SplitRanking`.

    Attributes
    ----------
    by_split : SplitRanking
        The ranking of all of `class_indices` within the splits.
    has_pooled_classes : bool
        Whether any class is ranked across the splits.
    """

    def __init__(
        self,
        y: np.ndarray,
        weights: np.ndarray,
        split_ids: np.ndarray,
        class_indices: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> None:
        ranking = SplitRanking(y, weights, split_ids, class_indices, groups)
        side_weights = np.array([ranking.positive_weights, ranking.negative_weights])
        comparable_weights = side_weights.sum(axis=2, where=ranking.is_comparable)
        min_weights = MIN_COMPARABLE_FRACTION * side_weights.sum(axis=2)
        pooled_mask = (comparable_weights < min_weights).all(axis=0)

        self.by_split = ranking
        self.has_pooled_classes = bool(pooled_mask.any())
        self._unpooled = ranking
        self._pooled = None
        if self.has_pooled_classes:
            self._unpooled = ranking.select_classes(~pooled_mask, split_ids)
            self._pooled = ranking.select_classes(pooled_mask, np.zeros_like(split_ids))

    def accumulate_sums(
        self, scores: np.ndarray, block_ids: np.ndarray, block_counts: np.ndarray, sums: np.ndarray
    ) -> None:
        """Add the ranking fields to `sums`; see `SplitRanking.accumulate_sums`."""
        self._unpooled.accumulate_sums(scores, block_ids, block_counts, sums)
        if self._pooled is not None:
            self._pooled.accumulate_sums(scores, block_ids, block_counts, sums)

    def clip_to_chance(self, sums: np.ndarray) -> None:
        """Modify `sums` so that no pooled class is ranked worse than by chance."""
        if self._pooled is None:
            return
        fields = MetricSums(*sums)
        indices = self._pooled.class_indices
        chance_precisions = self._pooled.chance_average_precisions[:, None]
        for losses, chance_value in (
            (fields.auc_loss, CHANCE_AUC),
            (fields.average_precision_loss, chance_precisions),
        ):
            max_losses = (1 - chance_value) * fields.ranking_weight[indices]
            losses[indices] = np.fmin(losses[indices], max_losses)

    def compute_sums(self, scores: np.ndarray) -> MetricSums:
        """Return the ranking fields for `scores` on all rows, as a single resample."""
        sums = _compute_full_sample_sums(self, scores)
        self.clip_to_chance(sums)
        return MetricSums(*sums)

    def compute_chance_average_precision(self) -> float:
        """Return the expected average precision of a random order; NaN if it is undefined."""
        values = self._unpooled.chance_average_precisions
        if self._pooled is not None:
            values = np.concatenate([values, self._pooled.chance_average_precisions])
        return _average_defined_values(values)

    def estimate_average_precision_bias(self, scores: np.ndarray) -> float:
        """Estimate by how much the splits' average precision exceeds that of one large test set.

        The large test set is approximated by pooling the rows' percentiles within their splits,
        which do not depend on any model's calibration.

        Parameters
        ----------
        scores : ndarray of shape (row_count, class_count)
            The score of each class.

        Returns
        -------
        float
            A non-negative value.
        """
        ranking = self._unpooled
        percentiles = np.zeros(scores.shape)
        for split_id in range(ranking.is_comparable.shape[1]):
            row_indices = np.flatnonzero(ranking.split_ids == split_id)
            for label in ranking.class_indices:
                percentiles[row_indices, label] = _compute_percentiles(scores[row_indices, label])
        class_mask = ranking.is_comparable.any(axis=1)
        merged_ranking = ranking.select_classes(class_mask, np.zeros_like(ranking.split_ids))

        def compute_precisions(split_ranking: SplitRanking) -> np.ndarray:
            sums = MetricSums(*_compute_full_sample_sums(split_ranking, percentiles))
            indices = merged_ranking.class_indices
            return 1 - sums.average_precision_loss[indices] / sums.ranking_weight[indices]

        differences = compute_precisions(ranking) - compute_precisions(merged_ranking)
        pooled_count = 0 if self._pooled is None else len(self._pooled.class_indices)
        return max(float(differences.sum()) / max(len(differences) + pooled_count, 1), 0.0)


def _compute_full_sample_sums(
    ranking: SplitRanking | RankingScorer, scores: np.ndarray
) -> np.ndarray:
    """Return the sums of `ranking` for one resample that contains every row once."""
    sums = allocate_sums(scores.shape[1], 1)
    ranking.accumulate_sums(scores, np.zeros(len(scores), np.int64), np.ones((1, 1)), sums)
    return sums


def _compute_percentiles(scores: np.ndarray) -> np.ndarray:
    """Return the mid-rank of each of `scores`, scaled to the open interval from 0 to 1."""
    sorted_scores = np.sort(scores)
    rank_sums = sorted_scores.searchsorted(scores) + sorted_scores.searchsorted(scores, "right")
    return rank_sums / (2 * len(scores))


def _average_defined_values(values: np.ndarray) -> float:
    defined_values = values[np.isfinite(values)]
    return float(defined_values.mean()) if len(defined_values) else np.nan
