"""Comparison of a new dataset with the training datasets of a meta-learner (thesis 5.4)."""

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.meta.predictors.kernel_ridge import compute_mean_squared_distances
from dmrun.runner.meta.predictors.normal_scores import NormalScoreTransformer
from dmrun.utils.errors import format_list

# A dataset is out of distribution if its nearest-neighbour distance exceeds this quantile of the
# training datasets' distances to their nearest other family.
NOVELTY_DISTANCE_QUANTILE = 0.99
MAX_REFERENCE_DATASET_COUNT = 400
# It is also out of distribution if a shape measure exceeds this multiple of the training maximum.
MAX_SHAPE_RATIO = 2
NEAREST_DATASET_COUNT = 3


def compute_percentile_rank(reference_values: pd.Series, value: float) -> float:
    """Return the fraction of the non-missing `reference_values` that are below `value`."""
    return float((reference_values.dropna() < value).mean())


class NoveltyDetector:
    """Detects whether one dataset is outside the distribution of a meta-dataset.

    Parameters
    ----------
    meta_dataset : MetaDataset
        The training datasets.
    measures : DataFrame
        One row, with the new dataset's measures.

    Attributes
    ----------
    distances : ndarray of shape (dataset_count,)
        The mean squared difference of normal scores from each training dataset.
    """

    def __init__(self, meta_dataset: MetaDataset, measures: pd.DataFrame) -> None:
        transformer = NormalScoreTransformer.fit(meta_dataset.measures[list(measures)])
        self._meta_dataset = meta_dataset
        self._measure_values = measures.iloc[0]
        self._training_scores = transformer(meta_dataset.measures)
        [self.distances] = compute_mean_squared_distances(
            transformer(measures), self._training_scores
        )

    def format_novelty_warning(self) -> str | None:
        """Return a warning if the dataset is out of distribution, and otherwise None."""
        shape_descriptions = self._describe_out_of_range_shape()
        if not shape_descriptions and self.distances.min() <= self._compute_distance_threshold():
            return None
        details = f": {'; '.join(shape_descriptions)}" if shape_descriptions else ""
        return (
            f"This dataset is unlike the reference datasets{details}. "
            "Cross-validation with `evaluate` will be more reliable."
        )

    def _compute_distance_threshold(self) -> float:
        families = self._meta_dataset.metadata.family.to_numpy(str)
        permutation = np.random.default_rng(0).permutation(len(families))
        reference_indices = permutation[:MAX_REFERENCE_DATASET_COUNT]
        distances = compute_mean_squared_distances(
            self._training_scores[reference_indices], self._training_scores
        )
        same_family_mask = families[reference_indices, None] == families
        nearest_distances = np.where(same_family_mask, np.inf, distances).min(axis=1)
        return np.quantile(nearest_distances, NOVELTY_DISTANCE_QUANTILE)

    def _describe_out_of_range_shape(self) -> list[str]:
        training_values = self._meta_dataset.measures
        values = self._measure_values
        descriptions = [
            f"{name} is {values[name]:.3g}, and their maximum is {training_values[name].max():.3g}"
            for name in ("n_features", "n_classes", "features_per_sample")
            if name in values and values[name] > MAX_SHAPE_RATIO * training_values[name].max()
        ]
        if "n_samples" in values and values.n_samples < training_values.n_samples.min():
            descriptions.append(
                f"it has {values.n_samples:.0f} rows, and their minimum is "
                f"{training_values.n_samples.min():.0f}"
            )
        return descriptions


def format_nearest_datasets(meta_dataset: MetaDataset, distances: np.ndarray) -> str:
    """Return a sentence that names the nearest datasets, one per family, with their best models.

    Untransformed real datasets are preferred, and are named by their file.
    """
    single_errors = meta_dataset.errors.drop(columns="blend", errors="ignore")
    candidates = meta_dataset.metadata.assign(distance=distances, best=single_errors.idxmin(axis=1))
    untransformed = candidates[candidates.real & ~candidates.derived]
    if untransformed.family.nunique() >= NEAREST_DATASET_COUNT:
        candidates = untransformed.assign(dataset=untransformed.file)
    nearest = candidates.sort_values("distance").drop_duplicates("family")[:NEAREST_DATASET_COUNT]
    descriptions = (f"{row.dataset} (best: {row.best})" for row in nearest.itertuples())
    return f"The most similar reference datasets are {format_list(descriptions)}."
