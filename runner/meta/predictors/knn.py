"""A nearest-neighbour meta-learner, with measure weights tuned by coordinate descent.

It differs from the thesis's method in five ways. Real datasets can be neighbours. Measures are
compared by their normal scores, so none dominates. Error proxies are first centred on their mean.
Many neighbours are averaged. A measure's weight can be zero.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset, inverse_sqrt_transform, sqrt_transform
from dmrun.runner.meta.metrics import compute_error_profiles, compute_pearson_correlation
from dmrun.runner.meta.predictors.kernel_ridge import compute_error_proxy_mask
from dmrun.runner.meta.predictors.normal_scores import NormalScoreTransformer
from dmrun.runner.meta.predictors.prediction_intervals import IntervalCovariates, IntervalModel

WEIGHT_GRID = (0, 1, 3, 9)
# A neighbour's weight is proportional to distance ** -power. Each must be a power of 2.
DISTANCE_POWER_GRID = (2, 4, 8, 16, 32)
DISTANCE_OFFSET = np.float32(0.01)
MAX_TUNING_DATASET_COUNT = 1200
MAX_PASS_COUNT = 3
# A non-zero weight is accepted only if the mean gain over families is this many standard errors.
MIN_GAIN_STANDARD_ERRORS = 1.0


class DistanceWeights(NamedTuple):
    """The weight of each measure in the L1 distance, and the power of the inverse distance."""

    weights: dict[str, int]
    power: int


class _MeasureEmbedding:
    """The transform from measures to the coordinates in which distances are computed."""

    def __init__(self, meta_dataset: MetaDataset, input_names: list[str]) -> None:
        proxy_mask = compute_error_proxy_mask(
            meta_dataset.measures[input_names].to_numpy(float), sqrt_transform(meta_dataset.errors)
        )
        self._input_names = input_names
        self._proxy_names = [name for name, is_proxy in zip(input_names, proxy_mask) if is_proxy]
        self._transformer = NormalScoreTransformer.fit(self._centre_proxies(meta_dataset.measures))

    def __call__(self, measures: pd.DataFrame) -> np.ndarray:
        """Return coordinates of shape (measure_count, dataset_count)."""
        return self._transformer(self._centre_proxies(measures)).T.astype(np.float32)

    def estimate_hardness(self, measures: pd.DataFrame) -> np.ndarray:
        """Return each dataset's mean square root of the error proxies, or 0 if there are none."""
        return np.nan_to_num((measures[self._proxy_names].clip(0) ** 0.5).mean(axis=1))

    def _centre_proxies(self, measures: pd.DataFrame) -> pd.DataFrame:
        """Subtract the hardness from each proxy, since it would otherwise dominate them all."""
        if len(self._proxy_names) < 2:
            return measures[self._input_names]
        sqrt_proxies = measures[self._proxy_names].clip(0) ** 0.5
        centred_proxies = sqrt_proxies.sub(self.estimate_hardness(measures), axis=0)
        return measures[self._input_names].assign(**centred_proxies)


class KnnPredictor:
    """Predicts each classifier's error as an inverse-distance average over training datasets.

    Parameters
    ----------
    meta_dataset : MetaDataset
        The training datasets.
    distance_weights : DistanceWeights
        Its measures are the inputs.
    """

    def __init__(self, meta_dataset: MetaDataset, distance_weights: DistanceWeights) -> None:
        self.meta_dataset = meta_dataset
        self._distance_weights = distance_weights
        self._embedding = _MeasureEmbedding(meta_dataset, list(distance_weights.weights))

    def compute_distances(self, measures: pd.DataFrame) -> np.ndarray:
        """Return the distance from each row of `measures` to each training dataset."""
        weighted_coordinates = zip(
            self._distance_weights.weights.values(),
            self._embedding(measures),
            self._embedding(self.meta_dataset.measures),
        )
        distances = sum(
            weight * _compute_absolute_differences(query_values, training_values)
            for weight, query_values, training_values in weighted_coordinates
            if weight
        )
        return np.asarray(distances)

    def predict_errors(self, measures: pd.DataFrame) -> np.ndarray:
        """Return errors of shape (dataset_count, classifier_count) for the rows of `measures`."""
        return self._average_neighbours(measures, self.compute_distances(measures))

    def fit_interval_model(self) -> IntervalModel:
        """Fit an interval model to the leave-one-family-out residuals of the training datasets."""
        permutation = np.random.default_rng(0).permutation(len(self.meta_dataset))
        sample = self.meta_dataset.select_by_indices(permutation[:MAX_TUNING_DATASET_COUNT])
        sample_families = sample.metadata.family.to_numpy(str)
        training_families = self.meta_dataset.metadata.family.to_numpy(str)
        same_family_mask = sample_families[:, None] == training_families
        distances = np.where(same_family_mask, np.inf, self.compute_distances(sample.measures))
        errors = self._average_neighbours(sample.measures, distances)
        covariates = IntervalCovariates.from_metadata(sample.metadata, sample.measures)
        return IntervalModel.fit(sample, errors, covariates)

    def _average_neighbours(self, measures: pd.DataFrame, distances: np.ndarray) -> np.ndarray:
        """Average the mean, the standard deviation and the profile of the errors separately.

        A neighbour with large errors then cannot dominate the ranking. The mean is shifted by the
        difference in estimated hardness.
        """
        training = self.meta_dataset
        sqrt_errors = sqrt_transform(training.errors)
        similarities = _compute_similarities(distances, self._distance_weights.power)
        weights = similarities * training.sample_weights
        weights /= weights.sum(axis=1, keepdims=True)
        training_hardness = self._embedding.estimate_hardness(training.measures)
        mean_offsets = weights @ (sqrt_errors.mean(axis=1) - training_hardness)
        means = self._embedding.estimate_hardness(measures) + mean_offsets
        standard_deviations = weights @ sqrt_errors.std(axis=1)
        profiles = weights @ compute_error_profiles(training.errors.to_numpy())
        return inverse_sqrt_transform(means[:, None] + standard_deviations[:, None] * profiles)


def _compute_absolute_differences(
    query_values: np.ndarray, training_values: np.ndarray
) -> np.ndarray:
    return np.abs(query_values[:, None] - training_values)


def _compute_similarities(distances: np.ndarray, power: int) -> np.ndarray:
    """Return ``(min_distance / distance) ** power`` for each row, by repeated squaring."""
    distances = distances + DISTANCE_OFFSET
    # The floor keeps the result out of float32's subnormal range, where arithmetic is slow.
    min_ratio = np.float32(1e-20 ** (1 / power))
    similarities = np.maximum(distances.min(axis=1, keepdims=True) / distances, min_ratio)
    for _ in range(power.bit_length() - 1):
        similarities *= similarities
    return similarities


class DistanceWeightSearch:
    """Coordinate descent on the leave-one-family-out mean Pearson correlation.

    Parameters
    ----------
    meta_dataset : MetaDataset
        The training datasets, of which at most `MAX_TUNING_DATASET_COUNT` are scored.
    input_names : list of str
        The measures to weight.
    preferred_experiments : iterable of str
        Their datasets have priority for scoring, followed by the other real datasets.
    """

    def __init__(
        self,
        meta_dataset: MetaDataset,
        input_names: list[str],
        preferred_experiments: Iterable[str],
    ) -> None:
        metadata = meta_dataset.metadata
        errors = meta_dataset.errors.to_numpy()
        is_preferred = metadata.experiment.isin(preferred_experiments).to_numpy()
        random_keys = np.random.default_rng(0).random(len(meta_dataset))
        sort_keys = random_keys - metadata.real.to_numpy(float) - 2 * is_preferred
        self._scored_indices = np.argsort(sort_keys)[:MAX_TUNING_DATASET_COUNT]
        self._input_names = input_names
        self._true_errors = errors[self._scored_indices]
        self._coordinates = _MeasureEmbedding(meta_dataset, input_names)(meta_dataset.measures)
        weighted_profiles = compute_error_profiles(errors) * meta_dataset.sample_weights[:, None]
        self._weighted_profiles = weighted_profiles.astype(np.float32)
        _, family_codes = np.unique(metadata.family.to_numpy(str), return_inverse=True)
        scored_family_codes = family_codes[self._scored_indices]
        _, self._scored_family_indices = np.unique(scored_family_codes, return_inverse=True)
        same_family_mask = scored_family_codes[:, None] == family_codes
        self._same_family_penalties = np.where(same_family_mask, np.inf, 0).astype(np.float32)

    def tune_power(self) -> DistanceWeights:
        """Tune only the power, with a weight of 1 for every measure."""
        weights = np.ones(len(self._input_names), int)
        return self._build_result(weights, self._compute_distances(weights))

    def tune_weights_and_power(self) -> DistanceWeights:
        """Tune the power and each weight in turn, for at most `MAX_PASS_COUNT` passes."""
        weights = np.ones(len(self._input_names), int)
        for _ in range(MAX_PASS_COUNT):
            previous_weights = weights.copy()
            # Recompute the distances in each pass, so that rounding errors do not accumulate.
            distances = self._compute_distances(weights)
            power = self._select_power(distances)
            scores = self._score_families(distances, power)
            for index in range(len(weights)):
                differences = self._compute_measure_differences(index)
                for weight in _list_candidate_weights(weights, index):
                    trial_distances = distances + int(weight - weights[index]) * differences
                    trial_scores = self._score_families(trial_distances, power)
                    if _is_improvement(trial_scores, scores, removes_measure=weight == 0):
                        distances = trial_distances
                        scores = trial_scores
                        weights[index] = weight
            if (weights == previous_weights).all():
                break
        return self._build_result(weights, distances)

    def _build_result(self, weights: np.ndarray, distances: np.ndarray) -> DistanceWeights:
        weights_by_name = dict(zip(self._input_names, weights.tolist()))
        return DistanceWeights(weights_by_name, self._select_power(distances))

    def _compute_distances(self, weights: np.ndarray) -> np.ndarray:
        return self._same_family_penalties + sum(
            int(weight) * self._compute_measure_differences(index)
            for index, weight in enumerate(weights)
            if weight
        )

    def _compute_measure_differences(self, measure_index: int) -> np.ndarray:
        values = self._coordinates[measure_index]
        return _compute_absolute_differences(values[self._scored_indices], values)

    def _select_power(self, distances: np.ndarray) -> int:
        return max(
            DISTANCE_POWER_GRID, key=lambda power: self._score_families(distances, power).mean()
        )

    def _score_families(self, distances: np.ndarray, power: int) -> np.ndarray:
        """Return each family's mean Pearson correlation."""
        predicted_profiles = _compute_similarities(distances, power) @ self._weighted_profiles
        correlations = compute_pearson_correlation(self._true_errors, predicted_profiles)
        family_sums = np.bincount(self._scored_family_indices, np.nan_to_num(correlations))
        return family_sums / np.bincount(self._scored_family_indices)


def _list_candidate_weights(weights: np.ndarray, index: int) -> list[int]:
    """Return 0 and the grid values adjacent to ``weights[index]``. One weight must stay nonzero."""
    grid_index = WEIGHT_GRID.index(weights[index])
    candidates = {0, *WEIGHT_GRID[max(grid_index - 1, 0) : grid_index + 2]} - {weights[index]}
    if weights.sum() == weights[index]:
        candidates.discard(0)
    return sorted(candidates)


def _is_improvement(trial_scores: np.ndarray, scores: np.ndarray, *, removes_measure: bool) -> bool:
    """Require a significant mean gain, or only a non-negative one to remove a measure."""
    gains = trial_scores - scores
    if removes_measure:
        return bool(gains.mean() >= 0)
    min_gain = MIN_GAIN_STANDARD_ERRORS * gains.std() / len(gains) ** 0.5 + 1e-6
    return bool(gains.mean() >= min_gain)
