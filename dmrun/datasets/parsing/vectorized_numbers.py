"""The fast path for numeric strings, which casts a whole column with Arrow."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmrun.datasets.parsing.missing_values import mask_missing_strings
from dmrun.datasets.parsing.new_decimal_marks import compute_plausible_mask
from dmrun.datasets.parsing.numbers import AMBIGUOUS_NUMBER_PATTERN
from dmrun.learning.preprocessing.feature_table import ColumnFormat

# Arrow reports an invalid cell only after casting all cells, so a long column's prefix is cast
# first.
_LONG_COLUMN_ROW_THRESHOLD = 1000
_PREFIX_ROW_COUNT = 100
_DECIMAL_MARK_SAMPLE_SIZE = 5
# With more digits, Arrow's cast is as fast as `_parse_short_integers`.
_MAX_SHORT_INTEGER_DIGIT_COUNT = 3


def cast_to_floats(cells: pa.Array) -> np.ndarray:
    """Convert `cells` to a float64 array, with NaN for nulls."""
    if not pa.types.is_float64(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    return cells.to_numpy(zero_copy_only=False)


def parse_numbers_vectorized(
    cells: pa.Array, default_decimal_mark: str, training_format: ColumnFormat | None
) -> tuple[np.ndarray, ColumnFormat] | None:
    """Parse a column of strings as numbers without units or thousands separators.

    Parameters
    ----------
    cells : pyarrow.Array
        The strings.
    default_decimal_mark : {".", ","}
        The decimal mark of the source table.
    training_format : ColumnFormat or None
        The format of the training column, when parsing new rows.

    Returns
    -------
    tuple of (ndarray, ColumnFormat) or None
        The values and their decimal mark, or None if a cell is invalid or the mark is ambiguous.
    """
    is_long = len(cells) > _LONG_COLUMN_ROW_THRESHOLD
    if is_long and (integers := _parse_short_integers(cells)) is not None:
        return integers, ColumnFormat()
    attempts = dict.fromkeys([(".", False), (default_decimal_mark, True), (".", True)])
    for decimal_mark, needs_cleaning in attempts:
        try:
            if is_long:
                _cast_strings(cells[:_PREFIX_ROW_COUNT], decimal_mark, needs_cleaning)
            strings, values = _cast_strings(cells, decimal_mark, needs_cleaning)
        except pa.ArrowInvalid:
            continue
        if needs_cleaning and strings.null_count == len(strings):
            return None  # Without any number, a token such as ".c" can be a level.
        column_format = _infer_column_format(
            strings, values, decimal_mark, default_decimal_mark, training_format
        )
        return None if column_format is None else (values, column_format)
    return None


def _get_chunks(cells: pa.Array) -> list[pa.Array]:
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return [chunk for chunk in chunks if len(chunk)]


def _parse_short_integers(strings: pa.Array) -> np.ndarray | None:
    """Parse `strings` from their buffers, or return None unless all are a few digits."""
    if strings.null_count or not pa.types.is_string(strings.type):
        return None
    values = np.empty(len(strings))
    start = 0
    for chunk in _get_chunks(strings):
        _, offset_buffer, data_buffer = chunk.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32)[chunk.offset :][: len(chunk) + 1]
        lengths = np.diff(offsets)
        digit_count = lengths.max()
        if lengths.min() == 0 or digit_count > _MAX_SHORT_INTEGER_DIGIT_COUNT:
            return None
        # The unsigned subtraction wraps around, so every other character exceeds 9.
        digits = np.frombuffer(data_buffer, np.uint8)[offsets[0] : offsets[-1]] - np.uint8(ord("0"))
        if digits.max() > 9:
            return None
        last_indices = offsets[1:] - np.intp(offsets[0] + 1)
        integers = digits.take(last_indices, mode="clip").astype(np.int16)
        for power in range(1, digit_count):
            last_indices -= 1
            cell_digits = digits.take(last_indices, mode="clip") * (lengths > power)
            integers += cell_digits * np.int16(10**power)
        values[start : start + len(chunk)] = integers
        start += len(chunk)
    return values


def _may_contain(strings: pa.Array, character: str) -> bool:
    """Search the data buffers of `strings` for `character`, instead of each cell.

    The buffer of a slice also holds other cells, so only False is conclusive.
    """
    contents = (bytes(chunk.buffers()[2] or b"") for chunk in _get_chunks(strings))
    return any(character.encode() in content for content in contents)


def _cast_strings(
    strings: pa.Array, decimal_mark: str, needs_cleaning: bool
) -> tuple[pa.Array, np.ndarray]:
    """Return the cleaned `strings` and their values, or raise `pyarrow.ArrowInvalid`."""
    if needs_cleaning:
        strings = mask_missing_strings(strings)
    elif pc.min(lengths := pc.binary_length(strings)).as_py() == 0:
        # Empty cells are common, and much faster to find than other missing values.
        strings = pc.if_else(pc.equal(lengths, 0), None, strings)
    if decimal_mark == ".":
        return strings, cast_to_floats(strings)
    # An existing point can be a thousands separator, so replace it to make the cast fail.
    without_points = pc.replace_substring(strings, ".", "x")
    return strings, cast_to_floats(pc.replace_substring(without_points, ",", "."))


def _infer_column_format(
    strings: pa.Array,
    values: np.ndarray,
    decimal_mark: str,
    default_decimal_mark: str,
    training_format: ColumnFormat | None,
) -> ColumnFormat | None:
    """Return the format of `strings`, or None if `decimal_mark` may be a thousands separator."""
    if training_format:
        # Only the slow path decides the mark of a cell that would be read differently alone.
        is_confirmed = training_format.decimal_mark == decimal_mark == default_decimal_mark
        unconfirmed_mask = ~(is_confirmed & compute_plausible_mask(values, training_format))
        unconfirmed_strings = strings.filter(unconfirmed_mask)
        if pc.any(pc.match_substring_regex(unconfirmed_strings, AMBIGUOUS_NUMBER_PATTERN)).as_py():
            return None
    for cell in strings[:_DECIMAL_MARK_SAMPLE_SIZE].to_pylist():
        if cell and decimal_mark in cell and not re.match(AMBIGUOUS_NUMBER_PATTERN, cell):
            return ColumnFormat(decimal_mark)
    if not _may_contain(strings, decimal_mark):
        return ColumnFormat()
    marked_strings = strings.filter(pc.match_substring(strings, decimal_mark))
    if not len(marked_strings):
        return ColumnFormat()
    if not pc.all(pc.match_substring_regex(marked_strings, AMBIGUOUS_NUMBER_PATTERN)).as_py():
        return ColumnFormat(decimal_mark)

    # Three decimal places in every cell are common, so accept them without contrary evidence.
    is_point = decimal_mark == default_decimal_mark == "."
    if not is_point or len(marked_strings) != np.count_nonzero(~np.isnan(values)):
        return None
    return ColumnFormat(decimal_mark, is_decimal_mark_ambiguous=True)
