"""Conversion between the Python objects in ``y`` and the classes of a dataset."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dmrun.datasets.arrow_types import is_supported_type
from dmrun.datasets.dataset import Dataset
from dmrun.datasets.option_types import TableLike
from dmrun.datasets.parsing.categories import LevelIndex
from dmrun.datasets.parsing.missing_values import factorize_cells
from dmrun.datasets.readers.in_memory import ColumnLike, align_to_rows, to_1d_array, to_arrow_array
from dmrun.datasets.table import ParsedColumn
from dmrun.learning.preprocessing.feature_table import Feature
from dmrun.utils.exceptions import InputError

MISSING_LABEL_CODE = -1


def parse_verbatim_labels(
    y: ColumnLike, column_name: str, cells: pa.Array
) -> tuple[ParsedColumn, dict[Any, str]]:
    """Parse labels so that two rows have the same class only if their labels are equal.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The labels. Only None, NaN and their equivalents are missing.
    column_name : str
        The name of the target column.
    cells : pyarrow.Array
        The same labels, whose text names the classes as it would in a file.

    Returns
    -------
    column : ParsedColumn
        The class codes in order of first appearance, with distinct names.
    name_by_label : dict
        The name of each label's class.
    """
    codes, labels = _factorize_labels(y)
    if is_supported_type(cells.type):
        texts, text_indices = factorize_cells(cells)
        unique_codes, first_rows = np.unique(codes, return_index=True)
        label_texts = [texts[index] for index in text_indices[first_rows[unique_codes >= 0]]]
    else:
        label_texts = list(map(str, labels))
    label_by_name = {}
    for label, text in zip(labels, label_texts):
        name = text if text and text not in label_by_name else repr(label)
        while name in label_by_name:
            name += "'"
        label_by_name[name] = label
    feature = Feature(column_name, "category", tuple(label_by_name))
    column = ParsedColumn(feature, np.where(codes == MISSING_LABEL_CODE, np.nan, codes))
    return column, {label: name for name, label in label_by_name.items()}


def get_original_labels(y: ColumnLike, X: TableLike, dataset: Dataset) -> np.ndarray:
    """Return the first label of each class, with its original type.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The labels.
    X : table
        The rows, to which `y` is aligned.
    dataset : Dataset
        The dataset that was built from `X` and `y`.

    Returns
    -------
    ndarray of shape (n_classes,)
    """
    values = align_to_rows(y, X, "target")
    first_rows = dataset.source_row_indices[np.unique(dataset.labels, return_index=True)[1]]
    if isinstance(values, np.ndarray) and hasattr(y, "dtype"):
        return np.asarray(values)[first_rows]
    labels = pd.Series(list(_to_series(values).iloc[first_rows]), dtype=object)
    return (labels if isinstance(labels[0], str) else labels.infer_objects()).to_numpy()


def encode_true_labels(
    y: ColumnLike, class_labels: np.ndarray, class_names: tuple[str, ...]
) -> np.ndarray:
    """Encode labels as indices of the classes that they equal.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
    class_labels : ndarray of shape (n_classes,)
        The labels of the training classes.
    class_names : tuple of str
        Their text. It matches a number with a string, since a file's labels have no type.

    Returns
    -------
    ndarray of shape (n_samples,)
        A missing label is `MISSING_LABEL_CODE`, and an unseen label is ``n_classes``.
    """
    index_by_label = {label: index for index, label in enumerate(_to_series(class_labels))}
    class_index = LevelIndex(class_names)

    def find_class(label: object) -> int:
        if any(isinstance(label, str) == isinstance(other, str) for other in index_by_label):
            return index_by_label.get(label, len(class_names))
        index = class_index.find_code(str(label))
        return len(class_names) if index is None else index

    codes, labels = _factorize_labels(y)
    return np.array([*map(find_class, labels), MISSING_LABEL_CODE])[codes]


def _factorize_labels(y: ColumnLike) -> tuple[np.ndarray, list[Any]]:
    """Return each row's code, which may be `MISSING_LABEL_CODE`, and the distinct labels of `y`."""
    try:
        codes, labels = pd.factorize(_to_series(to_1d_array(y)))
    except TypeError as error:
        raise InputError(f"y must have one hashable label for each row ({error}).") from error
    return codes, list(labels)


def _to_series(values: ColumnLike) -> pd.Series:
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        # `tolist` would convert nanoseconds to integers.
        return pd.Series(values)
    cells = values.tolist() if hasattr(values, "tolist") else to_arrow_array(values).to_pylist()
    return pd.Series(cells, dtype=object)
