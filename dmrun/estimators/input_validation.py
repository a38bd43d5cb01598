"""Input handling for the estimators: dmrun's table parsing, with scikit-learn's checks."""

import warnings
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from dmrun.datasets.dataset import Dataset, InputSchema
from dmrun.datasets.inference_input import describe_out_of_distribution_values, parse_inference_rows
from dmrun.datasets.loading import build_dataset, load_table
from dmrun.datasets.option_types import ColumnOptions, TableLike
from dmrun.datasets.original_labels import parse_verbatim_labels
from dmrun.datasets.readers.in_memory import (
    align_to_rows,
    collect_lazy_frame,
    has_column_names,
    read_in_memory_table,
)
from dmrun.datasets.table import RawTable
from dmrun.estimators.sklearn_compat import validate_sample_weight
from dmrun.learning.preprocessing.feature_table import FeatureTable
from dmrun.utils.exceptions import DataWarning, InputError
from dmrun.utils.notices import Notice, Severity

MIN_TRAINING_ROW_COUNT = 2
# Attributes a warning to the caller of `fit`: helper, validation function, `fit`, caller.
_WARNING_STACK_LEVEL = 4


def validate_training_input(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    column_options: ColumnOptions,
    sample_weight: ArrayLike | None = None,
) -> Dataset:
    """Validate the arguments of ``fit`` and build a dataset from them.

    Parameters
    ----------
    estimator : BaseEstimator
        Its ``n_features_in_`` and ``feature_names_in_`` attributes are set.
    X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        Its labels are used as given: unlike those of a file, no spellings are merged.
    column_options : ColumnOptions
    sample_weight : array-like of shape (n_samples,), optional

    Returns
    -------
    Dataset
        Its source layout has the columns of `X`, followed by the target.

    Warns
    -----
    DataWarning
        For each of the dataset's notices whose severity is ``WARNING``.
    """
    _check_target(y)
    X = collect_lazy_frame(X)
    if not has_column_names(X):
        _check_array_shape(estimator, X, reset=True)
    table, column_options = load_table(X, y, column_options)
    # `load_table` appends y after the columns of X, and sets `target` to its 1-based position.
    assert isinstance(column_options.target, int)
    target_index = column_options.target - 1
    table.verbatim_target, name_by_label = parse_verbatim_labels(
        align_to_rows(y, X, "target"), table.column_names[target_index], table.columns[target_index]
    )
    positive = column_options.positive
    if isinstance(positive, Hashable):
        column_options = replace(column_options, positive=name_by_label.get(positive, positive))
    if has_column_names(X):
        feature_count = target_index - len(table.pandas_index_columns)
        _set_feature_attributes(estimator, X, table.column_names[:feature_count])
    if sample_weight is not None:
        if hasattr(sample_weight, "iloc"):
            sample_weight = align_to_rows(sample_weight, X, "weights")
        table.weights = validate_sample_weight(sample_weight, table.row_count)
    dataset = build_dataset("data", table, column_options)
    emit_data_warnings(dataset.notices)
    return _drop_appended_columns(dataset, estimator.n_features_in_)


def validate_input_table(estimator: BaseEstimator, X: TableLike) -> RawTable:
    """Read `X` as a table. An array must have the fitted `estimator`'s number of features."""
    if not has_column_names(X):
        _check_array_shape(estimator, X, reset=False)
    return read_in_memory_table(X)


def validate_prediction_input(
    estimator: BaseEstimator, X: TableLike, input_schema: InputSchema
) -> FeatureTable:
    """Parse `X` with the training `input_schema`, and warn of out-of-distribution values."""
    features = parse_inference_rows(validate_input_table(estimator, X), input_schema)
    emit_data_warnings(describe_out_of_distribution_values(features, input_schema))
    return features


def set_input_tags(tags: Tags) -> Tags:
    """Declare in `tags` that X may be sparse or contain NaN or strings, and that y is required."""
    tags.input_tags.allow_nan = True
    tags.input_tags.sparse = True
    tags.input_tags.string = True
    tags.target_tags.required = True
    return tags


def _check_target(y: ArrayLike | None) -> None:
    # scikit-learn's estimator checks match the wording of the first error and of the warning.
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None.")
    if isinstance(y, str | int | Iterator):
        raise InputError(
            f"y must be a sequence with one label for each row, but got type {type(y).__name__}."
        )
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if len(shape) == 2 and shape[1] == 1 and not has_column_names(y):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected.",
            DataConversionWarning,
            stacklevel=_WARNING_STACK_LEVEL,
        )


def _check_array_shape(estimator: BaseEstimator, X: TableLike, *, reset: bool) -> None:
    """Apply scikit-learn's shape checks to `X`, without converting or checking its values."""
    try:
        validate_data(
            estimator,
            X,
            reset=reset,
            accept_sparse=True,
            dtype=None,
            ensure_all_finite=False,
            ensure_min_samples=MIN_TRAINING_ROW_COUNT if reset else 1,
        )
    except ValueError as error:
        raise InputError(str(error)) from error


def _set_feature_attributes(
    estimator: BaseEstimator, X: TableLike, fallback_names: list[str]
) -> None:
    """Set ``n_features_in_``, and ``feature_names_in_`` if all column names of `X` are strings."""
    # The `columns` of an Arrow table are its arrays, so `column_names` takes precedence.
    column_names = getattr(X, "column_names", getattr(X, "columns", fallback_names))
    feature_names = np.array(list(column_names), object)
    estimator.n_features_in_ = len(feature_names)
    vars(estimator).pop("feature_names_in_", None)
    if all(isinstance(name, str) for name in feature_names):
        estimator.feature_names_in_ = feature_names


def _drop_appended_columns(dataset: Dataset, feature_count: int) -> Dataset:
    """Remove separately passed groups and times from the source layout, as new rows lack them."""
    layout = dataset.source_layout
    column_names = (*layout.column_names[:feature_count], layout.column_names[layout.target_index])
    layout = layout._replace(column_names=column_names, target_index=feature_count)
    return replace(dataset, source_layout=layout)


def emit_data_warnings(notices: Iterable[Notice], stack_level: int = _WARNING_STACK_LEVEL) -> None:
    """Issue a `DataWarning` for each warning in `notices`, attributed to `stack_level`."""
    for notice in notices:
        if notice.severity is Severity.WARNING:
            warnings.warn(DataWarning(notice), stacklevel=stack_level)
