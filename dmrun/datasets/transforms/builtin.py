"""The configuration of the built-in transforms, which subsample a dataset or add noise to it.

Each transform has a separate random stream. Along a grid, a smaller sample is therefore a subset
of a larger one, and a higher noise level includes the changes of a lower one.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import partial
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le, Lt

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.splitting.holdout import draw_holdout_mask, split_train_test
from dmrun.datasets.transforms import operations

# Increment this whenever a change in this package alters the data. It is hashed into the ids of
# transformed datasets.
TRANSFORM_VERSION = 1


class DatasetTooSmallError(Exception):
    """The dataset is too small for a transform. The message is its size, such as "846 rows"."""


class _Partition(IntEnum):
    """The rows that a random stream applies to. The values are part of the seed."""

    TRAIN = 0
    TEST = 1


@dataclass(frozen=True, kw_only=True)
class TransformConfig:
    """The built-in transforms, in order of application. The defaults change nothing.

    Attributes
    ----------
    relabel : int, optional
        The one-based position of the feature that becomes the target. This creates a new dataset,
        so it is applied by `swap_target` when a sweep is planned.
    classes : int, optional
        The number of classes to keep, largest first.
    imbalance : float, optional
        The ratio of the largest class size to the smallest, which is reached by dropping rows.
    holdout : float, default=0.0
        The fraction of rows to use as a test set.
    rows : int, optional
        The number of training rows to sample.
    most_rows : int, optional
        Like `rows`, but a smaller dataset is used in full.
    copies : int, default=1
        The number of copies of each training row. The copies of a row form a group.
    features : int, optional
        The number of features to sample.
    input_noise : float, default=0.0
        The standard deviation of Gaussian noise, relative to that of each numeric feature.
    nuisance : int, default=0
        The number of standard normal features to append.
    missing : float, default=0.0
        The fraction of cells to replace with missing values.
    label_noise : float, default=0.0
        The fraction of training labels to flip.
    noisy_test : bool, default=False
        Whether predictions are scored against noisy labels too.
    """

    relabel: Annotated[int, Ge(1)] | None = None
    classes: Annotated[int, Ge(2)] | None = None
    imbalance: Annotated[float, Ge(1), Le(1e6)] | None = None
    holdout: Annotated[float, Ge(0), Lt(1)] = 0.0
    rows: Annotated[int, Ge(4)] | None = None
    most_rows: Annotated[int, Ge(4)] | None = None
    copies: Annotated[int, Ge(1)] = 1
    features: Annotated[int, Ge(1)] | None = None
    input_noise: Annotated[float, Ge(0), Le(1e6)] = 0.0
    nuisance: Annotated[int, Ge(0)] = 0
    missing: Annotated[float, Ge(0), Lt(1)] = 0.0
    label_noise: Annotated[float, Ge(0), Le(1)] = 0.0
    noisy_test: bool = False

    @property
    def _row_limit(self) -> int | None:
        return min(filter(None, (self.rows, self.most_rows)), default=None)

    def compute_class_counts(self, dataset: Dataset) -> np.ndarray:
        """Compute the number of training rows of each class, before `copies`.

        Parameters
        ----------
        dataset : Dataset
            The untransformed dataset.

        Returns
        -------
        ndarray of shape (n_classes,)
            The counts, with 0 for dropped classes. With `holdout`, they are approximate.

        Raises
        ------
        DatasetTooSmallError
            If `dataset` has too few rows or classes.
        """
        original_counts = np.bincount(dataset.labels)
        selected_classes = np.argsort(-original_counts, kind="stable")[: self.classes]
        counts = original_counts[selected_classes]
        class_count = len(counts)
        if class_count < (self.classes or 0):
            raise DatasetTooSmallError(f"{class_count} classes")
        if self.imbalance:
            relative_sizes = np.geomspace(self.imbalance, 1, class_count)
            smallest_size = (counts / relative_sizes).min()
            counts = (relative_sizes * smallest_size).round().astype(int)
            if counts.min() < operations.MIN_CLASS_ROW_COUNT:
                raise DatasetTooSmallError(f"{original_counts.max():,} rows in its largest class")
        counts = np.maximum(((1 - self.holdout) * counts).round().astype(int), 1)
        row_count = counts.sum()
        if (self.rows or 0) > row_count:
            raise DatasetTooSmallError(f"{row_count:,} {'training ' if self.holdout else ''}rows")
        row_limit = self._row_limit
        if row_limit:
            if row_limit < min(operations.MIN_CLASS_ROW_COUNT * class_count, row_count):
                raise DatasetTooSmallError(f"{row_limit} rows for {class_count} classes")
            counts = operations.limit_class_counts(counts, row_limit)
        return np.bincount(selected_classes, counts, len(original_counts)).astype(int)

    def compute_shape(self, dataset: Dataset) -> dict[str, int]:
        """Return the `Dataset.shape` of `dataset` after the transforms, without applying them."""
        class_counts = self.compute_class_counts(dataset)
        feature_count = len(dataset.features)
        if feature_count < (self.features or 0):
            raise DatasetTooSmallError(f"{feature_count:,} features")
        return {
            "n_samples": int(class_counts.sum()) * self.copies,
            "n_features": (self.features or feature_count) + self.nuisance,
            "n_classes": int(np.count_nonzero(class_counts)),
        }

    def transform_dataset(self, dataset: Dataset, seed: int) -> Dataset:
        """Apply all transforms except `relabel` and `label_noise`.

        Parameters
        ----------
        dataset : Dataset
            The dataset. The transforms of features apply to its test set too.
        seed : int
            The seed of all random streams.

        Returns
        -------
        Dataset
            The transformed dataset.
        """
        if self.holdout:
            dataset = self._apply_holdout(dataset, seed)
        else:
            class_counts = self.compute_class_counts(dataset)
            dataset = operations.subsample_classes(dataset, class_counts, _create_rng(seed, "rows"))
        if self.copies > 1:
            dataset = operations.repeat_rows(dataset, self.copies)
        if self.features:
            shuffled_indices = _create_rng(seed, "features").permutation(len(dataset.features))
            dataset = operations.select_features(
                dataset, np.sort(shuffled_indices[: self.features])
            )
        if self.input_noise:
            noise_scales = self.input_noise * operations.compute_feature_scales(dataset)
            add_noise = partial(operations.add_input_noise, noise_scales=noise_scales)
            dataset = _transform_partitions(dataset, add_noise, seed, "input_noise")
        if self.nuisance:
            add_features = partial(operations.add_nuisance_features, feature_count=self.nuisance)
            dataset = _transform_partitions(dataset, add_features, seed, "nuisance")
        if self.missing:
            add_missing = partial(operations.add_missing_values, fraction=self.missing)
            dataset = _transform_partitions(dataset, add_missing, seed, "missing")
        return dataset

    def apply_label_noise(self, dataset: Dataset, seed: int) -> Dataset:
        """Apply `label_noise` to `dataset`. Unless `noisy_test` is set, store its `true_labels`."""
        if not self.label_noise:
            return dataset
        rng = _create_rng(seed, "label_noise")
        noisy_labels = operations.flip_labels(dataset.labels, self.label_noise, rng)
        if not self.noisy_test:
            return replace(dataset, labels=noisy_labels, true_labels=dataset.labels)
        test_data = dataset.test_data
        if test_data is not None:
            test_rng = _create_rng(seed, "label_noise", _Partition.TEST)
            test_labels = operations.flip_labels(
                test_data.labels, self.label_noise, test_rng, len(test_data.class_names)
            )
            test_data = replace(test_data, labels=test_labels)
        return replace(dataset, labels=noisy_labels, test_data=test_data)

    def _apply_holdout(self, dataset: Dataset, seed: int) -> Dataset:
        # Apply these first, so that the test rows have the training classes and proportions.
        class_config = TransformConfig(classes=self.classes, imbalance=self.imbalance)
        dataset = class_config.transform_dataset(dataset, seed)
        rng = _create_rng(seed, "holdout")
        holdout_mask = draw_holdout_mask(dataset, self.holdout, rng)
        if not holdout_mask.any():
            raise DatasetTooSmallError(
                f"{len(dataset.labels):,} rows: too few rows or groups for a holdout of "
                f"{self.holdout:g}"
            )
        available_indices = np.flatnonzero(~holdout_mask)
        available_labels = dataset.labels[available_indices]
        class_counts = operations.limit_class_counts(np.bincount(available_labels), self._row_limit)
        sample_indices = operations.draw_class_sample(available_labels, class_counts, rng)
        return split_train_test(dataset, available_indices[sample_indices], holdout_mask, rng)


TRANSFORM_NAMES = tuple(field.name for field in fields(TransformConfig))


def _create_rng(
    seed: int, stream_name: str, partition: _Partition = _Partition.TRAIN
) -> np.random.Generator:
    return np.random.default_rng([seed, partition.value, *stream_name.encode()])


def _transform_partitions(
    dataset: Dataset, transform: Callable, seed: int, stream_name: str
) -> Dataset:
    """Call ``transform(data, rng)`` on the training rows and the test rows, with separate RNGs."""
    test_data = dataset.test_data
    if test_data is not None:
        test_data = transform(test_data, _create_rng(seed, stream_name, _Partition.TEST))
    return replace(transform(dataset, _create_rng(seed, stream_name)), test_data=test_data)
