"""The only use of scikit-learn's underscore-prefixed functions, which have no public equivalent."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_sample_weight

from dmrun.datasets.option_types import TableLike
from dmrun.datasets.readers.in_memory import collect_lazy_frame, has_column_names


def validate_sample_weight(sample_weight: ArrayLike, row_count: int) -> np.ndarray:
    """Return `sample_weight` as `row_count` non-negative floats, or raise a ValueError."""
    return _check_sample_weight(sample_weight, np.empty(row_count), ensure_non_negative=True)


def take_indices(table: TableLike, indices: ArrayLike, axis: int = 0) -> TableLike:
    """Select rows or columns by position.

    Parameters
    ----------
    table : DataFrame, array-like or sparse matrix
    indices : array-like of int
        The 0-based positions to select.
    axis : {0, 1}, default=0
        0 selects rows and 1 selects columns.

    Returns
    -------
    DataFrame, array-like or sparse matrix
        The selection, with the type of `table` if that type supports indexing along `axis`.
    """
    table = collect_lazy_frame(table)
    is_frame = hasattr(table, "iloc") or hasattr(table, "__arrow_c_stream__")
    is_indexable_list = isinstance(table, list) and axis == 0
    if hasattr(table, "tocsr"):
        table = table.tocsr()
    elif not is_frame and not is_indexable_list:
        table = pd.DataFrame(table) if has_column_names(table) else np.asanyarray(table)
    return _safe_indexing(table, np.asarray(indices), axis=axis)
