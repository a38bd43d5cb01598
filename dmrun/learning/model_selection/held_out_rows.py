"""The held-out rows on which predictions are scored, and their bootstrap samples."""

from functools import cached_property

import numpy as np

from dmrun.learning.metrics.ranking import RankingScorer
from dmrun.learning.metrics.registry import Metric
from dmrun.learning.metrics.sufficient_statistics import (
    MetricSums,
    accumulate_row_sums,
    allocate_sums,
)
from dmrun.learning.model_selection.labelled_data import LabelledData
from dmrun.learning.model_selection.random_streams import RandomStream
from dmrun.learning.model_selection.splits import get_dependence_groups
from dmrun.learning.numerics.sampling import compute_class_weights

BOOTSTRAP_SAMPLE_COUNT = 200
MAX_RESAMPLING_BLOCK_COUNT = 500


class BlockBootstrap:
    """The bootstrap samples of a dataset. All classifiers use them, so comparisons are paired.

    A block is the unit of resampling: a row, a group or a time window, or on a large dataset a
    random set of those.

    Parameters
    ----------
    labelled_data : LabelledData
        The rows to resample.
    seed : int
        The seed of the blocks and the samples.

    Attributes
    ----------
    block_ids : ndarray of shape (row_count,)
        The block of each row.
    """

    def __init__(self, labelled_data: LabelledData, seed: int) -> None:
        unit_ids = get_dependence_groups(labelled_data)
        if unit_ids is None:
            unit_ids = np.arange(len(labelled_data.labels))
        self._rng = np.random.default_rng([seed, RandomStream.BOOTSTRAP])
        block_id_by_unit = self._rng.permutation(unit_ids.max() + 1) % MAX_RESAMPLING_BLOCK_COUNT
        self.block_ids = block_id_by_unit[unit_ids]

    @cached_property
    def in_bag_counts(self) -> np.ndarray:
        """The count of each block in each sample, of shape (block_count, sample_count)."""
        block_count = self.block_ids.max() + 1
        drawn_blocks = self._rng.integers(block_count, size=(block_count, BOOTSTRAP_SAMPLE_COUNT))
        flat_indices = drawn_blocks * BOOTSTRAP_SAMPLE_COUNT + np.arange(BOOTSTRAP_SAMPLE_COUNT)
        counts = np.bincount(flat_indices.ravel(), minlength=block_count * BOOTSTRAP_SAMPLE_COUNT)
        return counts.reshape(block_count, -1).astype(float)

    @cached_property
    def out_of_bag_indicators(self) -> np.ndarray:
        """1.0 where `in_bag_counts` is 0, and 0.0 elsewhere."""
        return (self.in_bag_counts == 0).astype(float)


class HeldOutRows:
    """The concatenated test rows of all splits. A row can occur more than once.

    Parameters
    ----------
    labelled_data : LabelledData
        All the rows.
    test_indices_by_split : list of ndarray
        The indices in `labelled_data` of each split's test rows.
    block_ids : ndarray of shape (row_count,)
        The block in `bootstrap` of each row of `labelled_data`.
    bootstrap : BlockBootstrap
        The bootstrap samples.

    Attributes
    ----------
    row_indices, y, block_ids, weights : ndarray of shape (held_out_count,)
        For each held-out row: its index in `labelled_data`, its true class, its block, and its
        sample weight, normalized to a mean of 1.
    split_slices : list of slice
        The range of each split in those arrays.
    split_ids : ndarray of shape (held_out_count,)
        The split of each held-out row.
    class_counts : ndarray of shape (class_count,)
        The total weight of each class.
    positive_class_indices : ndarray of int
        The positive class, or all classes if there is none.
    cluster_ids : ndarray of shape (held_out_count,) or None
        Rows with the same id have dependent losses. None if all rows are independent.
    """

    def __init__(
        self,
        labelled_data: LabelledData,
        test_indices_by_split: list[np.ndarray],
        block_ids: np.ndarray,
        bootstrap: BlockBootstrap,
    ) -> None:
        self.bootstrap = bootstrap
        self.row_indices = np.concatenate(test_indices_by_split)
        split_sizes = [len(test_indices) for test_indices in test_indices_by_split]
        stops = np.cumsum(split_sizes).tolist()
        self.split_slices = [slice(stop - size, stop) for size, stop in zip(split_sizes, stops)]
        self.split_ids = np.repeat(np.arange(len(split_sizes)), split_sizes)
        self.block_ids = block_ids[self.row_indices]
        self._groups = labelled_data.groups
        self.cluster_ids = _get_cluster_ids(labelled_data, self.row_indices)

        true_labels = labelled_data.true_labels
        labels = labelled_data.labels if true_labels is None else true_labels
        self.y = labels[self.row_indices].astype(np.int32)
        sample_weights = labelled_data.sample_weights
        weights = (
            np.ones(len(self.y)) if sample_weights is None else sample_weights[self.row_indices]
        )
        self.weights = weights / weights.mean()

        self.class_count = len(labelled_data.class_names)
        self.class_counts = np.bincount(self.y, self.weights, self.class_count)
        positive_index = labelled_data.positive_class_index
        self.positive_class_indices = (
            np.arange(self.class_count) if positive_index is None else np.array([positive_index])
        )

    @cached_property
    def ranking_scorer(self) -> RankingScorer:
        """The scorer of the ranking metrics."""
        groups = None if self._groups is None else self._groups[self.row_indices]
        return RankingScorer(
            self.y, self.weights, self.split_ids, self.positive_class_indices, groups
        )

    def compute_error_weights(self, metric: Metric) -> np.ndarray:
        """Return the cost of misclassifying each row under ``metric.error_weighting``."""
        present_mask = self.class_counts > 0
        class_weights = np.zeros(self.class_count)
        class_weights[present_mask] = compute_class_weights(
            self.class_counts[present_mask], metric.error_weighting or "none"
        )
        return class_weights[self.y] * self.weights

    def compute_sums(
        self,
        predicted_labels: np.ndarray,
        probabilities: np.ndarray,
        block_counts: np.ndarray | None = None,
        *,
        ranking_scores: np.ndarray | None = None,
        metric: Metric | None = None,
        clip_to_chance: bool = True,
    ) -> np.ndarray:
        """Compute the sufficient statistics of every metric.

        Parameters
        ----------
        predicted_labels : ndarray of shape (held_out_count,)
            The predicted classes.
        probabilities : ndarray of shape (held_out_count, class_count)
            The predicted probabilities.
        block_counts : ndarray of shape (block_count, resample_count), optional
            The count of each block in each resample. By default, one resample with every row.
        ranking_scores : ndarray of shape (held_out_count, class_count), optional
            The scores for the ranking metrics; by default, `probabilities`.
        metric : Metric, optional
            If given, only the statistics of this metric are computed.
        clip_to_chance : bool, default True
            Whether to apply `RankingScorer.clip_to_chance`.

        Returns
        -------
        ndarray of shape (field_count, class_count, resample_count)
            The fields of `MetricSums`.
        """
        if block_counts is None:
            block_counts = np.ones((MAX_RESAMPLING_BLOCK_COUNT, 1))
        block_counts = np.ascontiguousarray(block_counts)
        sums = allocate_sums(probabilities.shape[1], block_counts.shape[1])
        if metric is None or not metric.is_ranking:
            self._accumulate_row_sums(
                predicted_labels, probabilities, self.block_ids, block_counts, sums
            )
        if metric is None or metric.is_ranking:
            scores = probabilities if ranking_scores is None else ranking_scores
            self.ranking_scorer.accumulate_sums(scores, self.block_ids, block_counts, sums)
            if clip_to_chance:
                self.ranking_scorer.clip_to_chance(sums)
        return sums

    def compute_split_sums(
        self, predicted_labels: np.ndarray, probabilities: np.ndarray, ranking_scores: np.ndarray
    ) -> np.ndarray:
        """Return the result of `compute_sums`, with each split's rows as one resample."""
        split_counts = np.eye(len(self.split_slices))
        sums = allocate_sums(probabilities.shape[1], len(split_counts))
        self._accumulate_row_sums(
            predicted_labels, probabilities, self.split_ids, split_counts, sums
        )
        self.ranking_scorer.by_split.accumulate_sums(
            ranking_scores, self.split_ids, split_counts, sums
        )
        return sums

    def score_predictions(
        self,
        metric: Metric,
        predicted_labels: np.ndarray,
        probabilities: np.ndarray,
        block_counts: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return `metric` on each resample; see `compute_sums` for the other parameters."""
        sums = self.compute_sums(predicted_labels, probabilities, block_counts, metric=metric)
        return self.compute_metric(metric, sums)

    def compute_metric(self, metric: Metric, sums: np.ndarray) -> np.ndarray:
        """Return `metric` on each resample in `sums`, with NaN where it is undefined."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return metric.compute_value(MetricSums(*sums), self.positive_class_indices)

    def compute_baseline(self, metric: Metric) -> float:
        """Return `metric` for a predictor that uses only the class priors of these rows."""
        if metric.has_small_sample_bias:
            chance_value = self.ranking_scorer.compute_chance_average_precision()
            if np.isfinite(chance_value):
                return chance_value
        priors = self.class_counts / self.class_counts.sum()
        return float(metric.compute_baseline(priors, self.positive_class_indices))

    def _accumulate_row_sums(
        self,
        predicted_labels: np.ndarray,
        probabilities: np.ndarray,
        block_ids: np.ndarray,
        block_counts: np.ndarray,
        sums: np.ndarray,
    ) -> None:
        accumulate_row_sums(
            (self.y, self.weights, block_ids),
            predicted_labels.astype(np.int32, copy=False),
            np.ascontiguousarray(probabilities),
            block_counts,
            sums,
        )


def _get_cluster_ids(labelled_data: LabelledData, row_indices: np.ndarray) -> np.ndarray | None:
    """Return the dependence group of each of `row_indices`, or None if all are independent."""
    group_ids = get_dependence_groups(labelled_data)
    if group_ids is not None:
        return group_ids[row_indices]
    has_repeated_rows = np.bincount(row_indices).max() > 1
    return row_indices if has_repeated_rows else None
