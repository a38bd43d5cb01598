"""The decimal mark of new rows. Other cells can cause a rejection, but never change a value."""

import numpy as np

from dmrun.datasets.table import RawTable
from dmrun.learning.preprocessing.feature_table import ColumnFormat
from dmrun.utils.exceptions import InputError

# The two interpretations differ by a factor of 1,000, and this is about their geometric midpoint.
MAX_MAGNITUDE_RATIO = 30
# The stricter ratio to the training range for a decimal mark that neither file indicates.
MAX_UNEXPECTED_MARK_MAGNITUDE_RATIO = 2


def compute_plausible_mask(
    values: np.ndarray, training_format: ColumnFormat, max_ratio: float = MAX_MAGNITUDE_RATIO
) -> np.ndarray:
    """Test whether each number is plausible for a training column.

    Parameters
    ----------
    values : ndarray of shape (n_values,)
    training_format : ColumnFormat
        The range of the training column, and whether it contains only integers.
    max_ratio : float, default=MAX_MAGNITUDE_RATIO
        The factor by which a magnitude may lie outside the training magnitudes.

    Returns
    -------
    ndarray of bool of shape (n_values,)
        False also for a non-integer if the training column has none.
    """
    low = training_format.min_value
    high = training_format.max_value
    min_magnitude = 0 if low <= 0 <= high else min(abs(low), abs(high))
    magnitudes = np.abs(values)
    mask = (min_magnitude / max_ratio <= magnitudes) & (
        magnitudes <= training_format.max_abs_value * max_ratio
    )
    if training_format.is_integer:
        mask &= np.floor(values) == values
    return mask | np.isin(values, training_format.sentinel_values or ())


def resolve_new_decimal_mark(
    values_by_mark: dict[str, np.ndarray], table: RawTable, training_format: ColumnFormat
) -> tuple[str | None, np.ndarray]:
    """Select the decimal mark of a column of new rows.

    Parameters
    ----------
    values_by_mark : dict
        The cells' values with the mark "." and with ",", or NaN where that mark is invalid.
    table : RawTable
        The new rows.
    training_format : ColumnFormat

    Returns
    -------
    decimal_mark : str or None
        None if no cell depends on it.
    conflict_mask : ndarray of bool
        The cells that have the other mark, when each is read alone.
    """
    point_values = values_by_mark["."]
    comma_values = values_by_mark[","]
    marks = np.full(len(point_values), "")
    marks[np.isnan(comma_values) & ~np.isnan(point_values)] = "."
    marks[np.isnan(point_values) & ~np.isnan(comma_values)] = ","
    evident_marks = set(marks.tolist()) - {""}
    # The decimal reading of an ambiguous number is the smaller one.
    for separator, other_mark in (".,", ",."):
        mask = np.abs(values_by_mark[separator]) < np.abs(values_by_mark[other_mark])
        if mask.any():
            readings = {mark: values[mask] for mark, values in values_by_mark.items()}
            marks[mask] = _read_ambiguous_cells(
                readings, separator, evident_marks, table, training_format
            )

    used_marks = list(dict.fromkeys(marks[marks != ""].tolist()))
    if not used_marks:
        return None, marks != ""
    preferred_marks = (training_format.decimal_mark, table.default_decimal_mark, *used_marks)
    decimal_mark = next(mark for mark in preferred_marks if mark in used_marks)
    return decimal_mark, (marks != "") & (marks != decimal_mark)


def _read_ambiguous_cells(
    values_by_mark: dict[str, np.ndarray],
    separator: str,
    evident_marks: set[str],
    table: RawTable,
    training_format: ColumnFormat,
) -> np.ndarray:
    """Return the mark of each cell such as 1.445: by the training range, or else by default."""
    if table.has_native_numbers and separator == ".":
        return np.full(len(values_by_mark["."]), ".")
    delimiter_mark = "," if table.is_semicolon_delimited else "."
    expected_marks = {delimiter_mark, training_format.decimal_mark}
    plausible_by_mark = {}
    for mark, values in values_by_mark.items():
        is_expected = mark in expected_marks
        max_ratio = MAX_MAGNITUDE_RATIO if is_expected else MAX_UNEXPECTED_MARK_MAGNITUDE_RATIO
        plausible_by_mark[mark] = compute_plausible_mask(values, training_format, max_ratio)
    is_decided = plausible_by_mark["."] != plausible_by_mark[","]
    if expected_marks == {separator} and not training_format.is_integer:
        # A small measurement with the training file's mark is not a number of thousands.
        is_decided &= plausible_by_mark[separator]

    is_decimal_point = separator == "." and not training_format.is_integer
    default_mark = training_format.decimal_mark or ("." if is_decimal_point else delimiter_mark)
    has_file_mark = table.detected_decimal_mark or table.is_semicolon_delimited
    is_contradicted = has_file_mark and table.default_decimal_mark != default_mark
    if is_contradicted and not evident_marks and not is_decided.all():
        example = f"{values_by_mark[separator][is_decided.argmin()]:.3f}".replace(".", separator)
        raise InputError(
            f"the separator in {example!r} is ambiguous, and this file and the training file have "
            "different decimal marks. Remove thousands separators, or use more decimal places."
        )
    return np.where(is_decided, np.where(plausible_by_mark["."], ".", ","), default_mark)
