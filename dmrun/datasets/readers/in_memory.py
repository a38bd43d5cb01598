"""The readers for Python objects: DataFrames, Arrow and Polars tables, and arrays."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from dmrun.datasets.option_types import TableLike
from dmrun.datasets.readers.arrow import read_arrow_table
from dmrun.datasets.table import RawTable, generate_column_names
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_shape

# Inputs are duck-typed, so that pandas and Polars need not be imported to recognize them.
# A Series, Arrow array, NumPy array, sequence or table of one column.
ColumnLike: TypeAlias = Any

_NUMERIC_DTYPE_KINDS = "fiu"
_STRING_DTYPE_KINDS = "US"


def collect_lazy_frame(X: TableLike) -> TableLike:
    """Run the query of `X` if it is a Polars LazyFrame, and otherwise return `X`."""
    return X.collect() if _is_lazy_frame(X) else X


def has_column_names(X: TableLike) -> bool:
    """Return whether `X` is a table with named columns, as opposed to an array."""
    if _is_lazy_frame(X):
        return True
    is_record_array = getattr(getattr(X, "dtype", None), "names", None)
    is_record_list = isinstance(X, list) and X and isinstance(X[0], Mapping)
    # A SciPy DOK matrix is also a Mapping.
    is_mapping = isinstance(X, Mapping) and not hasattr(X, "toarray")
    is_arrow_stream = hasattr(X, "__arrow_c_stream__")
    return bool(is_record_array or is_record_list or is_mapping or is_arrow_stream)


def read_in_memory_table(X: TableLike) -> RawTable:
    """Convert any table or array `X` to a `RawTable`."""
    X = collect_lazy_frame(X)
    if not has_column_names(X):
        return read_array(X)
    if isinstance(X, pa.Table):
        return read_arrow_table(X)
    if _is_arrow_stream(X):
        return _read_arrow_stream(X)
    return _read_dataframe(X)


def read_array(X: TableLike) -> RawTable:
    """Convert an array to a table in which every column is a feature.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features) or (n_samples,)
        The values. Masked elements are missing values.

    Returns
    -------
    RawTable
        A table with generated column names.
    """
    if hasattr(X, "toarray"):
        check_shape(*X.shape)
        X = X.toarray(order="F")
    try:
        array = X if np.ma.isMaskedArray(X) else np.asarray(X)
    except ValueError as error:
        raise InputError("the rows of X differ in length.") from error
    if array.dtype.kind in _STRING_DTYPE_KINDS and not isinstance(X, np.ndarray):
        array = np.asarray(X, object)  # Otherwise NumPy converts numbers in mixed rows to strings.
    if array.ndim not in (1, 2):
        raise InputError(f"X must have 1 or 2 dimensions, but it is {array.ndim}-dimensional.")
    if array.ndim == 1:
        array = array[:, None]
    check_shape(*array.shape)
    columns = [to_arrow_array(column) for column in array.T]
    return RawTable(
        generate_column_names(len(columns)),
        columns,
        # A string array is parsed like a text file, in which digits are numbers.
        is_typed=array.dtype.kind not in _STRING_DTYPE_KINDS,
        has_header=False,
        is_feature_matrix=True,
    )


def to_1d_array(values: ColumnLike) -> ColumnLike:
    """Convert `values` to a one-dimensional array or Series, preserving any pandas index."""
    values = collect_lazy_frame(values)
    if len(getattr(values, "shape", ())) == 2 and values.shape[1] == 1:
        if _is_pandas_object(values):
            return values.iloc[:, 0]
        if has_column_names(values):
            return pa.table(values)[0]
        return np.asanyarray(values).reshape(-1)
    if hasattr(values, "__array__") and not hasattr(values, "__len__"):
        return to_1d_array(np.asarray(values))
    if not hasattr(values, "dtype") and not isinstance(values, pa.Array | pa.ChunkedArray):
        if not hasattr(values, "__iter__") or isinstance(values, Mapping | set):
            raise InputError(f"expected a value for each row, but got {values!r:.60}.")
        return to_1d_array(np.array(list(values), object))
    if hasattr(values, "shape") and len(values.shape) != 1:
        raise InputError(f"expected one column of values, but got shape {tuple(values.shape)}.")
    return values


def align_to_rows(values: ColumnLike, X: TableLike, values_name: str) -> ColumnLike:
    """Order a column by the rows of a table.

    Parameters
    ----------
    values : array-like of shape (n_samples,)
        One value for each row.
    X : table
        The rows. If both arguments have a pandas index, they are aligned by it.
    values_name : str
        The name of `values` in error messages, such as ``"target"``.

    Returns
    -------
    array-like of shape (n_samples,)
        `values` in one dimension and in the order of `X`. The caller must check its length.

    Raises
    ------
    InputError
        If the indexes have different labels, or differ in order while either is a default index.
    """
    values = to_1d_array(values)
    if not (_is_pandas_object(values) and _is_pandas_object(X)) or len(values) != len(X):
        return values
    if X.index.equals(values.index):
        return values
    has_unique_indexes = X.index.is_unique and values.index.is_unique
    if has_unique_indexes and X.index.nlevels == values.index.nlevels:
        positions = values.index.get_indexer(X.index)
        if positions.min() >= 0:
            # A default index may have been reset after a shuffle, and then identifies no row.
            if _has_default_index(X) or _has_default_index(values):
                raise InputError(
                    f"the pandas indexes of X and the {values_name} are in different orders, and "
                    "one is the default range, so their rows can be paired in two ways. Call "
                    f".to_numpy() on the {values_name} to pair by position, or .loc[X.index] to "
                    "pair by index."
                )
            return values.iloc[positions]
    raise InputError(
        f"X and the {values_name} have different pandas indexes, so their rows cannot be aligned. "
        f"Use the same index, or call .to_numpy() on the {values_name} to align by position."
    )


def to_arrow_array(values: ColumnLike) -> pa.Array:
    """Convert 1-D `values` to Arrow. None and NaN become null, and mixed types become strings."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if _is_arrow_stream(values):
        return pa.chunked_array(values)
    if hasattr(values.dtype, "fill_value"):  # A pandas SparseDtype.
        values = np.asarray(values)
    try:
        array = pa.array(values, from_pandas=True)
        if pa.types.is_list(array.type):
            # The order of a set of strings differs between processes.
            cells = [sorted(cell, key=str) if isinstance(cell, set) else cell for cell in values]
            return pa.array(cells, array.type, from_pandas=True)
        return array
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        import pandas as pd

        missing_mask = np.asarray(pd.isna(values)) | np.ma.getmask(values)
        encoded_values = [str(value).encode(errors="replace") for value in values]
        return pa.array(encoded_values, pa.string(), mask=missing_mask)


def _is_lazy_frame(value: object) -> bool:
    return hasattr(type(value), "collect") and hasattr(type(value), "collect_schema")


def _is_pandas_object(value: object) -> bool:
    return hasattr(value, "iloc")


def _has_default_index(value: TableLike) -> bool:
    """Return whether the pandas object `value` has the unnamed index 0 to n - 1."""
    index = value.index
    return index.name is None and np.array_equal(index, np.arange(len(index)))


def _is_arrow_stream(value: object) -> bool:
    """Return whether `value` exports an Arrow stream and is not a pandas object."""
    return hasattr(value, "__arrow_c_stream__") and not _is_pandas_object(value)


def _read_arrow_stream(X: TableLike) -> RawTable:
    try:
        array = pa.chunked_array(X)
    except pa.ArrowException as error:
        raise InputError(
            f"a column of X has a type that Arrow does not support ({error}). Cast it."
        ) from error
    if pa.types.is_struct(array.type):
        return read_arrow_table(pa.table(X))
    return RawTable([getattr(X, "name", None) or "x1"], [array], is_typed=True)


def _read_dataframe(X: TableLike) -> RawTable:
    """Read `X` with pandas, and append its named or datetime index levels as columns."""
    import pandas as pd

    try:
        frame = pd.DataFrame(X)
    except ValueError as error:
        raise InputError(f"X cannot be converted to a DataFrame ({error}).") from error
    check_shape(*frame.shape)
    dtypes = set(frame.dtypes)
    is_homogeneous = len(dtypes) == 1 and all(
        isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC_DTYPE_KINDS for dtype in dtypes
    )
    if is_homogeneous:
        # Slicing one array is much faster than iterating over the columns of a DataFrame.
        columns = [to_arrow_array(column) for column in frame.to_numpy().T]
    else:
        columns = [to_arrow_array(column) for _, column in frame.items()]
    column_names = [str(name) for name in frame.columns]
    for level, level_name in enumerate(frame.index.names):
        level_values = frame.index.get_level_values(level)
        is_datetime = level_values.dtype.kind == "M"
        if (level_name is not None or is_datetime) and str(level_name) not in column_names:
            column_names.append("index" if level_name is None else str(level_name))
            columns.append(to_arrow_array(level_values))
    index_columns = tuple(range(frame.shape[1], len(column_names)))
    return RawTable(column_names, columns, is_typed=True, pandas_index_columns=index_columns)
