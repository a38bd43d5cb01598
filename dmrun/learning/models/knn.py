"""Nearest-neighbour search and voting."""

from dataclasses import dataclass

import numpy as np

from dmrun.learning.models.base import FittedModel, are_valid_indices, smooth_votes
from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.numerics.jit import LOW_32_BITS_MASK, IntLike, jit_inner_kernel, jit_kernel

# A point's sort key has the bits of its distance in the high half and its tie-breaking rank in the
# low half. This key is larger than that of any point.
SENTINEL_KEY = np.int64(np.iinfo(np.int64).max)
CHUNK_SIZE_MULTIPLE = 64
# The fold of a query that may have neighbours in every fold.
NO_FOLD = -1
# The multiplier that gives the predicted class the highest probability in a tied vote.
TIE_BREAKING_FACTOR = 1 + 1e-9


@jit_inner_kernel
def _find_next_key(
    distance_bits: np.ndarray,
    ranks: np.ndarray,
    folds: np.ndarray,
    excluded_fold: int,
    previous_key: IntLike,
) -> IntLike:
    """Return the smallest key above `previous_key` among the points outside `excluded_fold`."""
    min_key = SENTINEL_KEY
    for j in range(len(distance_bits)):
        key = (np.int64(distance_bits[j]) << 32) | ranks[j]
        is_candidate = (folds[j] != excluded_fold) & (key > previous_key)
        min_key = min(min_key, key if is_candidate else SENTINEL_KEY)
    return min_key


@jit_kernel
def _select_neighbours(
    distances: np.ndarray,
    first_row: int,
    query_folds: np.ndarray,
    point_attributes: tuple[np.ndarray, np.ndarray, np.ndarray],
    neighbour_indices: np.ndarray,
) -> None:
    """Fill `neighbour_indices` from `first_row` with the nearest points in other folds, in order.

    This is a tournament selection over chunks of points: after each neighbour, only the chunk that
    contained it is searched again.
    """
    folds, ranks, points_by_rank = point_attributes
    chunk_size = CHUNK_SIZE_MULTIPLE * (1 + int(np.sqrt(len(folds))) // CHUNK_SIZE_MULTIPLE)
    chunk_keys = np.empty((len(folds) + chunk_size - 1) // chunk_size, np.int64)
    for i in range(len(distances)):
        distance_bits = distances[i].view(np.int32)
        query_fold = query_folds[first_row + i]
        key = np.int64(-1)
        start_chunk = 0
        stop_chunk = len(chunk_keys)
        for neighbour in range(neighbour_indices.shape[1]):
            for chunk in range(start_chunk, stop_chunk):
                start = chunk * chunk_size
                stop = (chunk + 1) * chunk_size
                chunk_keys[chunk] = _find_next_key(
                    distance_bits[start:stop], ranks[start:stop], folds[start:stop], query_fold, key
                )
            key = SENTINEL_KEY
            for chunk in range(len(chunk_keys)):
                key = min(key, chunk_keys[chunk])
            point = points_by_rank[key & LOW_32_BITS_MASK]
            neighbour_indices[first_row + i, neighbour] = point
            start_chunk = point // chunk_size
            stop_chunk = start_chunk + 1


def find_nearest_neighbours(
    pairwise_distances: PairwiseDistances,
    folds: np.ndarray,
    k: int,
    X_query: np.ndarray | None = None,
) -> np.ndarray:
    """Find the nearest neighbours of each point outside its fold, or those of new rows.

    Ties are broken in a fixed random order, because datasets are often sorted by class.

    Parameters
    ----------
    pairwise_distances : PairwiseDistances
        The points.
    folds : ndarray of shape (point_count,)
        The fold index of each point.
    k : int
        The number of neighbours. It is limited to the number of candidates that every query has.
    X_query : ndarray of shape (query_count, feature_count), optional
        New rows, whose neighbours may be in any fold. By default, the points are the queries.

    Returns
    -------
    ndarray of shape (query_count, k)
        The indices of the neighbours, nearest first.
    """
    point_count = pairwise_distances.row_count
    points_by_rank = np.random.default_rng(0).permutation(point_count)
    ranks = points_by_rank.argsort().astype(np.uint32)
    if X_query is None:
        queries = None
        query_folds = folds
        candidate_count = point_count - np.bincount(folds).max()
    else:
        queries = pairwise_distances.transform_points(X_query)
        query_folds = np.full(len(X_query), NO_FOLD, np.int32)
        candidate_count = point_count
    neighbour_indices = np.zeros((len(query_folds), min(k, candidate_count)), np.int32)
    point_attributes = (folds, ranks, points_by_rank)
    pairwise_distances.scan_blocks(
        _select_neighbours, query_folds, point_attributes, neighbour_indices, queries=queries
    )
    return neighbour_indices


@jit_kernel
def predict_for_each_k(
    neighbour_indices: np.ndarray, y: np.ndarray, sample_weights: np.ndarray, class_count: int
) -> np.ndarray:
    """Predict by weighted vote for every number of neighbours up to the maximum.

    A tie is resolved in favour of the class that reached its total first, whose neighbours are
    nearer.

    Parameters
    ----------
    neighbour_indices : ndarray of shape (query_count, max_k)
        The result of `find_nearest_neighbours`.
    y : ndarray of shape (point_count,)
        The class indices of the points.
    sample_weights : ndarray of shape (point_count,)
        The weight of each point's vote.
    class_count : int
        The number of classes.

    Returns
    -------
    ndarray of shape (max_k, query_count)
        Row ``k - 1`` holds the predictions of ``k`` neighbours.
    """
    query_count, max_k = neighbour_indices.shape
    predictions = np.empty((max_k, query_count), np.int32)
    votes = np.empty(class_count)
    for i in range(query_count):
        votes[:] = 0.0
        best_label = y[neighbour_indices[i, 0]]
        for k in range(max_k):
            label = y[neighbour_indices[i, k]]
            votes[label] += sample_weights[neighbour_indices[i, k]]
            if votes[label] > votes[best_label]:
                best_label = label
            predictions[k, i] = best_label
    return predictions


def compute_vote_probabilities(
    neighbour_indices: np.ndarray,
    y: np.ndarray,
    sample_weights: np.ndarray,
    class_count: int,
    predicted_labels: np.ndarray,
) -> np.ndarray:
    """Compute smoothed class probabilities from the votes of the neighbours.

    Parameters
    ----------
    neighbour_indices, y, sample_weights, class_count
        As for `predict_for_each_k`.
    predicted_labels : ndarray of shape (query_count,)
        The predicted classes, which get the highest probability even if the vote is tied.

    Returns
    -------
    ndarray of shape (query_count, class_count)
    """
    query_count, neighbour_count = neighbour_indices.shape
    query_indices = np.arange(query_count)
    flat_indices = (query_indices[:, None] * class_count + y[neighbour_indices]).ravel()
    vote_weights = sample_weights[neighbour_indices].ravel()
    votes = np.bincount(flat_indices, vote_weights, query_count * class_count)
    votes = votes.reshape(-1, class_count)
    votes[query_indices, predicted_labels] *= TIE_BREAKING_FACTOR
    return smooth_votes(votes, neighbour_count)


@dataclass(frozen=True)
class KnnModel(FittedModel):
    """A k-nearest-neighbours classifier. The scores are probabilities.

    Attributes
    ----------
    X : ndarray of shape (row_count, feature_count)
        The training rows.
    y : ndarray of shape (row_count,)
        Their class indices.
    sample_weights : ndarray of shape (row_count,)
        The weights of their votes.
    class_count : int
        The number of classes.
    neighbour_count : int
        The number of neighbours that vote.
    """

    X: np.ndarray
    y: np.ndarray
    sample_weights: np.ndarray
    class_count: int
    neighbour_count: int

    has_training_rows = True

    def find_neighbours(self, X: np.ndarray) -> np.ndarray:
        """Return the indices of the training rows nearest to each row of `X`, nearest first."""
        folds = np.zeros(len(self.y), np.int32)
        return find_nearest_neighbours(PairwiseDistances(self.X), folds, self.neighbour_count, X)

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        vote_args = (self.find_neighbours(X), self.y, self.sample_weights, self.class_count)
        predicted_labels = predict_for_each_k(*vote_args)[-1]
        return compute_vote_probabilities(*vote_args, predicted_labels)

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        row_count = len(self.y)
        return (
            self.X.shape == (row_count, feature_count)
            and self.y.shape == (row_count,)
            and self.sample_weights.shape == (row_count,)
            and self.class_count == class_count
            and self.neighbour_count > 0
            and are_valid_indices(self.y, class_count)
        )
