"""The sufficient statistics of every metric, for many resamples of the test rows at once."""

from typing import NamedTuple

import numpy as np

from dmrun.learning.numerics.jit import jit_kernel

# The class, weight and resampling block of each row.
RowAttributes = tuple[np.ndarray, np.ndarray, np.ndarray]
# See `accumulate_rank_sums`.
SplitAttributes = tuple[np.ndarray, np.ndarray, np.ndarray]

# scikit-learn's lower bound on a probability in the log loss.
MIN_PROBABILITY = float(np.finfo(float).eps)


class MetricSums(NamedTuple):
    """Weighted sums over the test rows, each of shape (class_count, resample_count).

    Attributes
    ----------
    support : ndarray
        The weight of the rows of the class.
    predicted_positives : ndarray
        The weight of the rows that are predicted to be of the class.
    true_positives : ndarray
        The weight of the rows of the class that are predicted correctly.
    log_loss, squared_error : ndarray
        The total log loss and total squared probability error of the rows of the class.
    ranking_weight : ndarray
        The total weight of the splits in the two fields below. A split's weight is the fraction
        of its (positive, negative) pairs that the resample contains. It is 1 for the original
        rows, and 0 if the resample lacks positive or negative rows of that split.
    auc_loss, average_precision_loss : ndarray
        The weighted sums, over the splits, of 1 minus the one-vs-rest AUC and average precision.
    """

    support: np.ndarray
    predicted_positives: np.ndarray
    true_positives: np.ndarray
    log_loss: np.ndarray
    squared_error: np.ndarray
    ranking_weight: np.ndarray
    auc_loss: np.ndarray
    average_precision_loss: np.ndarray

    @property
    def total_weight(self) -> np.ndarray:
        """The weight of all rows in each resample."""
        return self.support.sum(axis=0)


_PREDICTED_POSITIVES_INDEX = MetricSums._fields.index("predicted_positives")
_RANKING_WEIGHT_INDEX = MetricSums._fields.index("ranking_weight")
_AUC_LOSS_INDEX = MetricSums._fields.index("auc_loss")
_AVERAGE_PRECISION_LOSS_INDEX = MetricSums._fields.index("average_precision_loss")

# The totals in `_scan_ranking`: the weights of the rows ranked above the current tie group and of
# the rows in it; the weight of the pairs whose negative row is ranked higher, with a tie as half;
# and the sum of 1 minus the precision at each positive row.
_NEGATIVES_ABOVE = 0
_POSITIVES_ABOVE = 1
_NEGATIVES_TIED = 2
_POSITIVES_TIED = 3
_DISCORDANT_PAIRS = 4
_PRECISION_LOSS = 5
_TOTAL_COUNT = 6


def allocate_sums(class_count: int, resample_count: int) -> np.ndarray:
    """Return the fields of `MetricSums` as one array of zeros."""
    return np.zeros((len(MetricSums._fields), class_count, resample_count))


@jit_kernel
def accumulate_row_sums(
    row_attributes: RowAttributes,
    predicted_labels: np.ndarray,
    probabilities: np.ndarray,
    block_counts: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `sums` the fields that do not depend on the ranking of the rows.

    Parameters
    ----------
    row_attributes : tuple of three ndarray of shape (row_count,)
        The class, weight and resampling block of each row.
    predicted_labels : ndarray of shape (row_count,)
        The predicted class of each row.
    probabilities : ndarray of shape (row_count, class_count)
        The predicted probabilities.
    block_counts : ndarray of shape (block_count, resample_count)
        The number of times that each resample contains each block.
    sums : ndarray of shape (field_count, class_count, resample_count)
        The result of `allocate_sums`.
    """
    y, weights, block_ids = row_attributes
    for i in range(len(y)):
        true_class = np.uint64(y[i])
        predicted_class = np.uint64(predicted_labels[i])
        block_id = np.uint64(block_ids[i])
        squared_error = 0.0
        for label in range(probabilities.shape[1]):
            residual = probabilities[i, label] - (label == y[i])
            squared_error += residual * residual
        probability = min(max(probabilities[i, true_class], MIN_PROBABILITY), 1 - MIN_PROBABILITY)
        log_loss = -np.log(probability)
        # In the order of the fields of MetricSums.
        terms = (1.0, 1.0, np.float64(true_class == predicted_class), log_loss, squared_error)
        for field in range(len(terms)):
            weighted_term = weights[i] * terms[field]
            class_index = predicted_class if field == _PREDICTED_POSITIVES_INDEX else true_class
            for resample in range(block_counts.shape[1]):
                sums[field, class_index, resample] += (
                    weighted_term * block_counts[block_id, resample]
                )


@jit_kernel
def accumulate_rank_sums(
    row_attributes: RowAttributes,
    split_attributes: SplitAttributes,
    class_indices: np.ndarray,
    class_scores: np.ndarray,
    sort_orders: np.ndarray,
    block_counts: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the ranking fields to `sums`, comparing only rows of the same split.

    Parameters
    ----------
    row_attributes, block_counts, sums
        As in `accumulate_row_sums`.
    split_attributes : tuple of three ndarray
        The split of each row; the cumulative sizes of the splits, from 0; and the weight of the
        (positive, negative) pairs, of shape (len(class_indices), split_count).
    class_indices : ndarray of int
        The classes to rank, each against the rest.
    class_scores : ndarray of shape (len(class_indices), row_count)
        The scores of those classes.
    sort_orders : ndarray of shape (len(class_indices), row_count)
        The rows in order of descending score.
    """
    split_ids, split_bounds, pair_weights = split_attributes
    rows_by_split = np.empty(len(split_ids), np.int64)
    for k in range(len(class_indices)):
        label = class_indices[k]
        # A counting sort by split preserves the order of the scores within each split.
        next_positions = split_bounds.copy()
        for i in sort_orders[k]:
            rows_by_split[next_positions[split_ids[i]]] = i
            next_positions[split_ids[i]] += 1
        for split in range(len(split_bounds) - 1):
            if pair_weights[k, split] <= 0:
                continue
            ranked_rows = rows_by_split[split_bounds[split] : split_bounds[split + 1]]
            totals = _scan_ranking(
                row_attributes, label, class_scores[k], ranked_rows, block_counts
            )
            scale = 1 / pair_weights[k, split]
            for resample in range(block_counts.shape[1]):
                negatives = totals[_NEGATIVES_ABOVE, resample]
                pairs = negatives * totals[_POSITIVES_ABOVE, resample]
                sums[_RANKING_WEIGHT_INDEX, label, resample] += scale * pairs
                sums[_AUC_LOSS_INDEX, label, resample] += (
                    scale * totals[_DISCORDANT_PAIRS, resample]
                )
                sums[_AVERAGE_PRECISION_LOSS_INDEX, label, resample] += (
                    scale * negatives * totals[_PRECISION_LOSS, resample]
                )


@jit_kernel
def _scan_ranking(
    row_attributes: RowAttributes,
    label: int,
    scores: np.ndarray,
    ranked_rows: np.ndarray,
    block_counts: np.ndarray,
) -> np.ndarray:
    """Return the totals for class `label`, after visiting the tie groups of `ranked_rows`."""
    y, weights, block_ids = row_attributes
    resample_count = block_counts.shape[1]
    totals = np.zeros((_TOTAL_COUNT, resample_count))
    start = 0
    while start < len(ranked_rows):
        stop = start
        has_positive = False
        while stop < len(ranked_rows) and (
            stop == start or scores[ranked_rows[stop]] == scores[ranked_rows[start]]
        ):
            has_positive |= y[ranked_rows[stop]] == label
            stop += 1
        for rank in range(start, stop):
            i = ranked_rows[rank]
            # A tie group with no positive row is added directly to _NEGATIVES_ABOVE.
            total_index = np.uint64(_NEGATIVES_TIED * has_positive + (y[i] == label))
            block_id = np.uint64(block_ids[i])
            weight = weights[i]
            for resample in range(resample_count):
                totals[total_index, resample] += weight * block_counts[block_id, resample]
        for resample in range(resample_count if has_positive else 0):
            tied_negatives = totals[_NEGATIVES_TIED, resample]
            tied_positives = totals[_POSITIVES_TIED, resample]
            negatives = totals[_NEGATIVES_ABOVE, resample] + tied_negatives
            positives = totals[_POSITIVES_ABOVE, resample] + tied_positives
            false_discovery_rate = negatives / (positives + negatives + 1e-300)
            totals[_DISCORDANT_PAIRS, resample] += tied_positives * (negatives - tied_negatives / 2)
            totals[_PRECISION_LOSS, resample] += tied_positives * false_discovery_rate
            totals[_NEGATIVES_ABOVE, resample] = negatives
            totals[_POSITIVES_ABOVE, resample] = positives
            totals[_NEGATIVES_TIED, resample] = 0.0
            totals[_POSITIVES_TIED, resample] = 0.0
        start = stop
    return totals
