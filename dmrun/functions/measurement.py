"""``dmrun.measure`` and ``dmrun.hardness``."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dmrun.commands.common.arguments import (
    ColumnKeys,
    ColumnOrValues,
    PathLike,
    Seed,
    parse_shared_options,
)
from dmrun.commands.hardness import compute_hardness_columns
from dmrun.commands.measure import get_output_columns, measure_datasets, requires_cross_validation
from dmrun.datasets.dataset import Dataset
from dmrun.datasets.loading import load_single_dataset, unpack_data_pair
from dmrun.datasets.option_types import Breakdown, ColumnKey, TableLike
from dmrun.datasets.original_labels import get_original_labels
from dmrun.functions.common import build_result_frame, create_listener, load_input_datasets
from dmrun.learning.options import DistanceMetric, ScalingMethod
from dmrun.learning.preprocessing.class_labels import infer_numeric_labels
from dmrun.runner.plugins.measures import MeasureSelection, resolve_measures

# A label such as 007 is a code, and not a number.
_ZERO_PADDED_PATTERN = re.compile(r"0[0-9]")


def measure(
    X: PathLike | TableLike,
    y: ArrayLike | None = None,
    *,
    only: MeasureSelection | None = None,
    scale: ScalingMethod | None = None,
    distance: DistanceMetric | None = None,
    by: Breakdown | None = None,
    target: ColumnKey | None = None,
    ignore: ColumnKeys = (),
    keep: ColumnKeys = (),
    category: ColumnKeys = (),
    group: ColumnOrValues | None = None,
    time: ColumnOrValues | None = None,
    encoding: str | None = None,
    seed: Seed = 0,
    progress: bool = False,
) -> pd.DataFrame:
    """Compute data complexity measures of a classification problem.

    Parameters
    ----------
    X : path, list of paths, DataFrame, array-like, sparse matrix or tuple (X, y)
        The data. A path may be a glob pattern, or the name of a bundled dataset such as ``"iris"``.
    y : array-like of shape (n_samples,), optional
        The class labels. By default, they are a column of `X`.
    only : str, callable, dict or list of these, optional
        Measure names, groups, symbols such as ``"review.N1"``, and custom measures: functions of
        ``(X, y)``, or ``"FILE:NAME"``. The keys of a dict name its measures. By default, all
        built-in measures.
    scale : {"standard", "robust", "minmax", "none"}, optional
        The scaling of numeric features; by default, "standard".
    distance : {"euclidean", "gower"}, optional
        The distance metric. By default, the one in each measure's paper.
    by : {"feature", "pair", "class"}, optional
        Return a value for each feature, class pair or class, instead of the average.
    target : str or int, optional
        The target column; by default, it is inferred. Columns are names or 1-based positions.
    ignore : str, int or list of these, default=()
        Columns to exclude from the features.
    keep : str, int or list of these, default=()
        Columns to use although they are detected as identifiers.
    category : str, int or list of these, default=()
        Numeric columns to read as categorical.
    group : str, int or array-like of shape (n_samples,), optional
        The group column, or the group of each row. The rows of a group are assigned to one fold.
        "none" disables group detection.
    time : str, int or array-like of shape (n_samples,), optional
        The time column, or the time of each row. Validation trains on earlier rows and tests on
        later rows. "none" disables drift detection.
    encoding : str, optional
        The encoding of text files, such as "cp1250". By default UTF-8, UTF-16 or cp1252.
    seed : int, RandomState, Generator or None, default=0
        The seed for folds and samples.
    progress : bool, default=False
        Print notices and progress to standard error.

    Returns
    -------
    DataFrame
        The columns ``dataset``, ``measure``, ``value`` and ``note``. `by` adds ``feature``,
        ``class``, or ``class`` and ``other``. ``attrs["notices"]`` has the messages of the
        notices, and ``attrs["notice_codes"]`` has their codes.

    Raises
    ------
    InputError
        If the data or an option is invalid.
    """
    column_options, evaluation_options = parse_shared_options(
        scale=scale,
        distance=distance,
        target=target,
        ignore=ignore,
        keep=keep,
        category=category,
        group=group,
        time=time,
        encoding=encoding,
        seed=seed,
    )
    measures = resolve_measures(only or "all")
    with create_listener(progress) as listener:
        datasets = load_input_datasets(
            X, y, column_options, listener, detect_leakage=requires_cross_validation(measures)
        )
        records = measure_datasets(datasets, evaluation_options, listener, measures=measures, by=by)
    return build_result_frame(records, listener, get_output_columns(by)).astype({"value": float})


def hardness(
    X: PathLike | TableLike,
    y: ArrayLike | None = None,
    *,
    scale: ScalingMethod | None = None,
    distance: DistanceMetric | None = None,
    target: ColumnKey | None = None,
    ignore: ColumnKeys = (),
    keep: ColumnKeys = (),
    category: ColumnKeys = (),
    group: ColumnOrValues | None = None,
    time: ColumnOrValues | None = None,
    encoding: str | None = None,
    seed: Seed = 0,
    progress: bool = False,
) -> pd.DataFrame:
    """Compute the instance hardness of each labelled row.

    Parameters
    ----------
    X : path, DataFrame, array-like, sparse matrix or tuple (X, y)
        One dataset.
    y : array-like of shape (n_samples,), optional
        The class labels. By default, they are a column of `X`.
    scale, distance : str, optional
        The feature scaling and the distance metric, as for `measure`.
    target, ignore, keep, category, group, time, encoding : optional
        The column options, as for `measure`.
    seed : int, RandomState, Generator or None, default=0
        The seed for folds and samples.
    progress : bool, default=False
        Print notices and progress to standard error.

    Returns
    -------
    DataFrame
        One row for each labelled row, with the index of `X` if that is a pandas DataFrame. The
        columns are the 1-based ``row`` number, ``label``, the hardness measures
        ``disagreeing_neighbours``, ``on_boundary``, ``distance_ratio`` and ``local_set_size``,
        and the blend's out-of-fold ``label_probability`` and ``likely_label``. Labels keep
        their type, and those of a file are numbers or booleans if all of them are.
        ``attrs["notices"]`` and ``attrs["notice_codes"]`` are as for `measure`.

    Raises
    ------
    InputError
        If the data or an option is invalid.
    """
    column_options, evaluation_options = parse_shared_options(
        scale=scale,
        distance=distance,
        target=target,
        ignore=ignore,
        keep=keep,
        category=category,
        group=group,
        time=time,
        encoding=encoding,
        seed=seed,
    )
    table, labels = unpack_data_pair(X, y)
    with create_listener(progress) as listener:
        dataset = load_single_dataset(table, column_options, listener, labels)
        columns = compute_hardness_columns(dataset, evaluation_options, listener)
    label_by_name = pd.Series(_get_class_labels(table, labels, dataset), dataset.class_names)
    for column_name in ("label", "likely_label"):
        columns[column_name] = label_by_name.loc[columns[column_name]].to_numpy()
    row_indices = dataset.source_row_indices
    index = table.index[row_indices] if hasattr(table, "iloc") else row_indices
    return build_result_frame(columns, listener).set_axis(index)


def _get_class_labels(X: PathLike | TableLike, y: ArrayLike | None, dataset: Dataset) -> np.ndarray:
    """Return the label of each class, with the type that it has in `y` or in its column of `X`."""
    target_index = dataset.source_layout.target_index
    if y is not None and not np.isscalar(y):
        labels = get_original_labels(y, X, dataset)
    elif isinstance(X, pd.DataFrame) and target_index < len(X.columns):
        labels = get_original_labels(X.iloc[:, target_index], X, dataset)
    elif any(_ZERO_PADDED_PATTERN.match(name) for name in dataset.class_names):
        return np.array(dataset.class_names, object)
    else:
        return infer_numeric_labels(dataset.class_names)
    # The name of a class is its most common spelling, which need not be its first.
    is_text = all(isinstance(label, str) for label in labels)
    return np.array(dataset.class_names, object) if is_text else labels
