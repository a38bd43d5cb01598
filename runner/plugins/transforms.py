"""Custom transforms.

A transform that does not receive the labels is applied to the full dataset before splitting. A
transform that receives them is a resampler: it is applied to the training rows of each split, so
that it cannot leak information into the test rows.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.splits import get_dependence_groups, seed_splitter
from dmrun.learning.models.estimator_labels import encode_estimator_labels
from dmrun.learning.options import EvaluationOptions, ScalingMethod
from dmrun.learning.preprocessing.class_labels import rank_classes
from dmrun.learning.preprocessing.feature_table import Feature, FeatureTable
from dmrun.runner.plugins.estimators import parse_class_keys
from dmrun.runner.plugins.plugin import PLUGIN_SEED_MODULUS, Plugin
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_shape

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.base import BaseEstimator

_EXPECTED_SIGNATURES = (
    "expected a function f(X, value) or f(X, y, value), or a sampler with a fit_resample method, "
    "such as SMOTE"
)
# The row index that marks a row which a resampler created.
_SYNTHETIC_ROW_INDEX = -1


@dataclass(frozen=True)
class PluginTransform:
    """A custom transform at one grid point.

    Attributes
    ----------
    name : str
        The name under which the sweep file declares the transform.
    plugin : Plugin
        The function or sampler.
    value : object
        The argument ``value`` of the function. False disables the transform.
    """

    name: str
    plugin: Plugin
    value: object

    def __post_init__(self) -> None:
        if _is_sampler(self.plugin) and not isinstance(self.value, bool):
            raise InputError(
                f"{self.name} = {self.value!r}: the value of a sampler must be true or false. Set "
                f"its parameters in `settings` of [transform.{self.name}]."
            )

    @property
    def is_enabled(self) -> bool:
        """Whether `value` is anything other than False."""
        return self.value is not False

    @functools.cached_property
    def is_resampler(self) -> bool:
        """Whether the transform receives the labels."""
        return _is_sampler(self.plugin) or _has_parameter(self.plugin.load_object(), "y")

    def transform_features(self, dataset: Dataset, seed: int) -> Dataset:
        """Apply a transform that does not receive the labels.

        Parameters
        ----------
        dataset : Dataset
            The dataset. Its test rows are appended to the same DataFrame, so that their category
            levels get the same codes.
        seed : int
            The random seed, for a function that has a parameter ``seed``.

        Returns
        -------
        Dataset
            The same rows, with the transformed features.
        """
        import pandas as pd

        test_data = dataset.test_data
        partitions = [dataset, test_data] if test_data else [dataset]
        frames = [partition.to_dataframe() for partition in partitions]
        input_frame = pd.concat(frames, ignore_index=True)
        output_frame = pd.DataFrame(self._call_function(input_frame.copy(), seed=seed))
        if not output_frame.index.sort_values().equals(input_frame.index):
            raise ValueError(
                f"transform {self.name!r} must return its {len(input_frame):,} input rows with "
                "their index. To add or remove rows, let it take y too: it is then applied to the "
                "training rows of each split."
            )
        table = _build_feature_table(output_frame.sort_index(), dataset.features)
        row_count = len(dataset.labels)
        if test_data:
            test_data = replace(test_data, values=table.values[row_count:], features=table.features)
        return replace(
            dataset, values=table.values[:row_count], features=table.features, test_data=test_data
        )

    def resample_training_rows(
        self, X: np.ndarray, y: np.ndarray, class_names: tuple[str, ...], seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Apply a resampler to the training rows of one split.

        Parameters
        ----------
        X : ndarray of shape (n_samples, n_features)
            The encoded features.
        y : ndarray of shape (n_samples,)
            Indices into `class_names`. The resampler receives the classes in sorted order.
        class_names : tuple of str
            The name of each class.
        seed : int
            The random seed.

        Returns
        -------
        X_resampled : ndarray of shape (n_resampled, n_features)
        y_resampled : ndarray of shape (n_resampled,)
        """
        if _is_sampler(self.plugin):
            sampler = seed_splitter(_build_sampler(self.plugin), seed)
            labels = encode_estimator_labels(sampler, y, class_names)
            output = sampler.fit_resample(X.copy(), labels.copy())
        else:
            labels = rank_classes(class_names)[y]
            output = self._call_function(X.copy(), labels.copy(), seed=seed)
        X_resampled = np.asarray(output[0], float)
        y_resampled = np.asarray(output[1])
        has_valid_shape = X_resampled.shape == (len(y_resampled), X.shape[1])
        if not has_valid_shape or not np.isin(y_resampled, labels).all():
            raise ValueError(
                f"transform {self.name!r} must return X with {X.shape[1]} columns, and y with one "
                "of the input classes for each row."
            )
        sorted_labels, first_rows = np.unique(labels, return_index=True)
        label_indices = np.searchsorted(sorted_labels, y_resampled.astype(labels.dtype))
        return X_resampled, y[first_rows][label_indices]

    def _call_function(self, *data: object, seed: int) -> Any:
        function = self.plugin.load_object()
        return function(*data, self.value, **_build_keyword_arguments(self.plugin, seed))


def check_transform_plugin(plugin: Plugin) -> None:
    """Raise `InputError` unless `plugin` is a sampler, or a function with a supported signature."""
    if _is_sampler(plugin):
        # The constructor validates the names in `settings`.
        _build_sampler(plugin)
        return
    function = plugin.load_object()
    if not callable(function) or inspect.isclass(function):
        raise InputError(
            f"{_EXPECTED_SIGNATURES}, but got {function!r}. Put a scikit-learn transformer in your "
            "classifier's Pipeline."
        )
    parameter_names = ["X", "y", "value"] if _has_parameter(function, "y") else ["X", "value"]
    try:
        inspect.signature(function).bind(*parameter_names, **_build_keyword_arguments(plugin, 0))
    except TypeError as error:
        raise InputError(f"{_EXPECTED_SIGNATURES}: {error}.") from error


def encode_as_numeric(dataset: Dataset, scale: ScalingMethod) -> Dataset:
    """Encode `dataset` as the numeric matrix that samplers require, without using the labels."""
    encoded_dataset, column_names = dataset.encode_features(scale)
    features = tuple(Feature(name, "number") for name in column_names)
    return replace(dataset, values=encoded_dataset.X, features=features)


def resample_splits(
    dataset: Dataset, resamplers: list[PluginTransform], options: EvaluationOptions
) -> Dataset:
    """Resample the training rows of each split.

    Parameters
    ----------
    dataset : Dataset
        The output of `encode_as_numeric`.
    resamplers : list of PluginTransform
        The resamplers, in the order of application.
    options : EvaluationOptions
        The options that determine the splits.

    Returns
    -------
    Dataset
        A dataset with predefined splits that have the same test rows. Each synthetic row is
        appended, and is a training row of only the split that created it.
    """
    problem = CrossValidationProblem(dataset, options)
    X = dataset.values
    y = dataset.labels
    X_blocks = [X]
    y_blocks = [y]
    splits = []
    row_count = len(y)
    for split_index, (train_rows, test_rows) in enumerate(problem.splits):
        train_indices = np.sort(problem.input_indices[train_rows])
        test_indices = np.sort(problem.input_indices[test_rows])
        X_resampled = X[train_indices]
        y_resampled = y[train_indices]
        for resampler in resamplers:
            X_resampled, y_resampled = resampler.resample_training_rows(
                X_resampled, y_resampled, dataset.class_names, options.seed + split_index
            )
        row_indices = _find_original_rows(X, y, train_indices, X_resampled, y_resampled)
        synthetic_mask = row_indices == _SYNTHETIC_ROW_INDEX
        X_blocks.append(X_resampled[synthetic_mask])
        y_blocks.append(y_resampled[synthetic_mask])
        synthetic_indices = np.arange(row_count, row_count + synthetic_mask.sum())
        row_count += len(synthetic_indices)
        check_shape(row_count, X.shape[1])
        splits.append((np.r_[row_indices[~synthetic_mask], synthetic_indices], test_indices))

    def pad_column(column: np.ndarray | None, fill_value: float = 0) -> Any:
        if column is None:
            return None
        return np.pad(column, (0, row_count - len(y)), constant_values=fill_value)

    return replace(
        dataset,
        values=np.vstack(X_blocks),
        labels=np.concatenate(y_blocks),
        true_labels=pad_column(dataset.true_labels),
        sample_weights=pad_column(dataset.sample_weights, 1),
        groups=pad_column(get_dependence_groups(dataset)),
        source_row_indices=pad_column(dataset.source_row_indices),
        resampled_mask=np.arange(row_count) >= len(y),
        times=None,
        predefined_splits=tuple(splits),
    )


def _find_original_rows(
    X: np.ndarray,
    y: np.ndarray,
    train_indices: np.ndarray,
    X_resampled: np.ndarray,
    y_resampled: np.ndarray,
) -> np.ndarray:
    """Return the index in `X` of each resampled row, or `_SYNTHETIC_ROW_INDEX`.

    Each training row is matched at most once, so additional copies of it are synthetic.
    """
    unmatched_indices: dict[tuple[bytes, int], list[int]] = {}
    for index in train_indices[::-1].tolist():
        unmatched_indices.setdefault((X[index].tobytes(), y[index]), []).append(index)
    row_indices = []
    for row, label in zip(X_resampled, y_resampled):
        candidates = unmatched_indices.get((row.tobytes(), label))
        row_indices.append(candidates.pop() if candidates else _SYNTHETIC_ROW_INDEX)
    return np.array(row_indices, int)


def _has_parameter(function: Callable[..., object], name: str) -> bool:
    return name in inspect.signature(function).parameters


def _is_sampler(plugin: Plugin) -> bool:
    return hasattr(plugin.load_object(), "fit_resample")


def _build_sampler(plugin: Plugin) -> "BaseEstimator":
    """Build a new sampler from the class or instance that `plugin` refers to."""
    source = plugin.load_object()
    settings = parse_class_keys(plugin.settings)
    if inspect.isclass(source):
        return source(**settings)
    from sklearn.base import clone

    return clone(source).set_params(**settings)


def _build_keyword_arguments(plugin: Plugin, seed: int) -> dict[str, Any]:
    if _has_parameter(plugin.load_object(), "seed"):
        return {"seed": seed % PLUGIN_SEED_MODULUS} | plugin.settings
    return plugin.settings


def _build_feature_table(
    frame: "pd.DataFrame", input_features: tuple[Feature, ...]
) -> FeatureTable:
    """Infer each column's kind from its dtype. A text feature of `input_features` remains text."""
    import pandas as pd

    text_names = {feature.name for feature in input_features if feature.kind == "text"}
    features = []
    columns = []
    for name, column in frame.items():
        if column.dtype.kind in "biuf":
            features.append(Feature(str(name), "number"))
            columns.append(column.to_numpy(float, na_value=np.nan))
        elif column.dtype.kind == "M":
            epoch = pd.Timestamp(0, tz=column.dt.tz)
            features.append(Feature(str(name), "date"))
            columns.append((column - epoch) / pd.Timedelta(days=1))
        else:
            codes, unique_values = pd.factorize(column)
            levels = tuple(map(str, unique_values))
            features.append(
                Feature(str(name), "text" if name in text_names else "category", levels)
            )
            columns.append(np.where(codes < 0, np.nan, codes))
    values = np.column_stack(columns)
    infinite_mask = np.isinf(values).any(axis=0)
    if infinite_mask.any():
        feature_name = features[infinite_mask.argmax()].name
        raise ValueError(f"a transform returned an infinite value in column {feature_name!r}.")
    return FeatureTable(values, tuple(features))
