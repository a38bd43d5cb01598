"""The output of the readers: a table whose columns are not yet parsed."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from dmrun.datasets.arrow_types import is_supported_type, normalize_array_type
from dmrun.datasets.option_types import ColumnKey
from dmrun.learning.preprocessing.feature_table import Feature
from dmrun.utils.errors import build_unknown_name_error
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode

ValueLabels = dict[float | str, str]


class ColumnPosition(int):
    """A one-based column position, which is never matched against numeric column names."""


@dataclass(frozen=True)
class ParsedColumn:
    """A column after type inference.

    Attributes
    ----------
    feature : Feature
        The name, kind, levels and format of the column.
    values : ndarray of shape (n_samples,)
        Numbers, days since 1970 or level codes, with NaN for missing values.
    notice : Notice or None
        A warning about how the column was parsed.
    """

    feature: Feature
    values: np.ndarray
    notice: Notice | None = None


@dataclass
class RawTable:
    """Arrow columns, with the properties of their source that affect parsing.

    Attributes
    ----------
    column_names : list of str
        Whitespace is normalized, and duplicates get a suffix such as ``" (2)"``.
    columns : list of pyarrow.Array
        The columns, after `normalize_array_type`.
    is_typed : bool
        False for text files, in which every cell is a string. In a typed source, digits that
        are stored as strings can be category codes.
    has_header : bool
        False for arrays and for files without a header, whose column names are generated.
    is_feature_matrix : bool
        True for arrays and LIBSVM files, from which no column is excluded automatically.
    is_sparse : bool
        True for LIBSVM files, in which an omitted column contains zeros.
    detected_decimal_mark : str or None
        The decimal mark of the unambiguous numbers, if there are any.
    is_semicolon_delimited : bool
        Whether the delimiter is a semicolon, which suggests a decimal comma.
    has_native_numbers : bool
        True for a workbook in which cells such as 1.445 are stored as numbers, not as text.
    declared_target_index : int or None
        The target column, if the file format specifies one.
    has_declared_levels : bool
        Whether the file declares the levels of its categorical columns, as ARFF does.
    weights : ndarray of shape (n_samples,) or None
        The sample weights.
    verbatim_target : ParsedColumn or None
        The classes of an estimator's ``y``, which are used instead of parsing the target column.
    pandas_index_columns : tuple of int
        The columns from a pandas index, which can identify, group or order the rows.
    empty_row_offsets : tuple of int
        For each empty row that was dropped between data rows, the number of data rows above it.
    notices : list of Notice
        The notices from reading the source.
    value_labels : dict
        For the index of each column of codes that are not yet converted, the label of each code.
    """

    column_names: list[str]
    columns: list[pa.Array]
    is_typed: bool = False
    has_header: bool = True
    is_feature_matrix: bool = False
    is_sparse: bool = False
    detected_decimal_mark: str | None = None
    is_semicolon_delimited: bool = False
    has_native_numbers: bool = False
    declared_target_index: int | None = None
    has_declared_levels: bool = False
    weights: np.ndarray | None = None
    verbatim_target: ParsedColumn | None = None
    pandas_index_columns: tuple[int, ...] = ()
    empty_row_offsets: tuple[int, ...] = ()
    notices: list[Notice] = field(default_factory=list)
    value_labels: dict[int, ValueLabels] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.columns = list(map(normalize_array_type, self.columns))
        name_counts: Counter[str] = Counter()
        for column_index, raw_name in enumerate(self.column_names):
            name = _normalize_whitespace(raw_name)
            name_counts[name] += 1
            if name_counts[name] > 1:
                name = f"{name} ({name_counts[name]})"
            self.column_names[column_index] = name

    @property
    def row_count(self) -> int:
        """The number of data rows."""
        return len(self.columns[0]) if self.columns else 0

    @property
    def source_hint(self) -> str:
        """A suffix for errors about a missing column, whose cause can be the sheet or encoding."""
        codes = (NoticeCode.SHEET_SELECTED, NoticeCode.ENCODING_ASSUMED)
        return "".join(f" (dmrun {notice}.)" for notice in self.notices if notice.code in codes)

    @property
    def default_decimal_mark(self) -> str:
        """The decimal mark for ambiguous numbers."""
        return self.detected_decimal_mark or ("," if self.is_semicolon_delimited else ".")

    def get_column(self, column_index: int) -> pa.Array:
        """Return the column at `column_index`, or raise `InputError` if its type is unsupported."""
        column = self.columns[column_index]
        if not is_supported_type(column.type):
            raise InputError(
                f"column {self.column_names[column_index]!r} has the unsupported type "
                f"{column.type}. Convert it to numbers, dates or text."
            )
        return column

    def has_column(self, name: str) -> bool:
        """Return whether a column is called `name`, ignoring case."""
        return _normalize_whitespace(name).casefold() in map(str.casefold, self.column_names)

    def get_row_number(self, row_index: int | np.integer) -> int:
        """Return the one-based number of the row at `row_index`, counting empty rows."""
        return int(compute_row_numbers(row_index, self.empty_row_offsets))

    def get_column_index(self, key: ColumnKey) -> int:
        """Look up a column.

        Parameters
        ----------
        key : str or int
            Matched as an exact name, then as a case-insensitive name, and then as a one-based
            position. A `ColumnPosition` is matched only as a position.

        Returns
        -------
        int
            The zero-based index of the column.
        """
        name = _normalize_whitespace(str(key))
        if not isinstance(key, ColumnPosition):
            if name in self.column_names:
                return self.column_names.index(name)
            casefolded_names = [column_name.casefold() for column_name in self.column_names]
            if name.casefold() in casefolded_names:
                return casefolded_names.index(name.casefold())
        if not name.isdecimal():
            error = build_unknown_name_error("column", name, self.column_names)
            raise InputError(f"{error}{self.source_hint}")
        column_count = len(self.column_names)
        if not 1 <= int(name) <= column_count:
            raise InputError(f"column position must be from 1 to {column_count}, but got {name}.")
        return int(name) - 1


def generate_column_names(column_count: int) -> list[str]:
    """Return `column_count` default names: ``x1``, ``x2``, and so on."""
    return [f"x{position}" for position in range(1, column_count + 1)]


def compute_row_numbers(row_indices: ArrayLike, empty_row_offsets: tuple[int, ...]) -> np.ndarray:
    """Convert row indices to the row numbers that users see.

    Parameters
    ----------
    row_indices : array-like of int
        Zero-based indices into a `RawTable`.
    empty_row_offsets : tuple of int
        The table's `empty_row_offsets`.

    Returns
    -------
    ndarray
        One-based numbers that start at the first data row and count the dropped empty rows.
    """
    indices = np.asarray(row_indices)
    return indices + 1 + np.searchsorted(empty_row_offsets, indices, "right")


def _normalize_whitespace(name: str) -> str:
    return " ".join(name.split())
