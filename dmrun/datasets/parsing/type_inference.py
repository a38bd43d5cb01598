"""Type inference: parsing of one column as numbers, dates or categories."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dmrun.datasets.arrow_types import is_text_type
from dmrun.datasets.parsing.categories import parse_categorical_column, parse_with_training_levels
from dmrun.datasets.parsing.date_columns import (
    is_timestamp_type,
    parse_date_column,
    parse_new_dates,
    parse_timestamp_column,
)
from dmrun.datasets.parsing.date_syntax import is_date
from dmrun.datasets.parsing.dates import parse_dates
from dmrun.datasets.parsing.missing_values import (
    MISSING_NUMBER_TOKENS,
    count_texts,
    factorize_cells,
    select_missing_tokens,
)
from dmrun.datasets.parsing.numbers import (
    AMBIGUOUS_NUMBER_PATTERN,
    BOOLEAN_TOKENS,
    DAY_UNIT,
    is_number_or_date,
    parse_numbers,
    validate_column_format,
)
from dmrun.datasets.parsing.numeric_codes import (
    MAX_CATEGORY_CODE_COUNT,
    has_significant_trailing_zeros,
    is_measurement,
)
from dmrun.datasets.parsing.numeric_dates import convert_numeric_dates
from dmrun.datasets.parsing.sentinels import find_sentinel_values, mask_sentinel_values
from dmrun.datasets.parsing.vectorized_numbers import cast_to_floats, parse_numbers_vectorized
from dmrun.datasets.table import ParsedColumn, RawTable
from dmrun.learning.preprocessing.feature_table import SECONDS_PER_DAY, ColumnFormat, Feature
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option

TYPE_SAMPLE_SIZE = 200
BLOCK_ROW_COUNT = 2**15
TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# Trees and neural networks compute in float32.
MAX_ABSOLUTE_VALUE = 1e30


def parse_column(
    table: RawTable,
    column_index: int,
    training_feature: Feature | None = None,
    *,
    detect_sentinels: bool = True,
) -> ParsedColumn:
    """Parse one column.

    Parameters
    ----------
    table : RawTable
        The source table.
    column_index : int
        The column to parse.
    training_feature : Feature, optional
        The kind, levels and format that the column must match. By default, they are inferred.
    detect_sentinels : bool, default=True
        Whether to detect numbers such as -999 that denote a missing value. With a
        `training_feature`, its sentinel values apply instead.

    Returns
    -------
    ParsedColumn
        A column of kind ``"number"``, ``"date"`` or ``"category"``, or of the training kind.
    """
    cells = table.get_column(column_index)
    if training_feature is not None and training_feature.has_levels:
        return parse_with_training_levels(table, column_index, training_feature)
    try:
        if training_feature is not None and training_feature.kind == "date":
            return parse_new_dates(table, column_index, training_feature)
        column = _parse_cells(table, column_index, cells, training_feature)
        if not column.feature.has_levels:
            column = _add_value_range(column, table, training_feature, detect_sentinels)
        if training_feature:
            _validate_against_training(column, training_feature)
        else:
            column = convert_numeric_dates(column) or column
    except InputError as error:
        raise InputError(f"column {table.column_names[column_index]!r}: {error}") from error
    return column


def _validate_against_training(column: ParsedColumn, training_feature: Feature) -> None:
    feature = column.feature
    if np.isnan(feature.column_format.min_value):  # All values are missing.
        return
    if feature.kind != training_feature.kind:
        raise InputError(
            f"the values are {feature.kind}s, but the training values are "
            f"{training_feature.kind}s. Use the same type in both tables."
        )
    validate_column_format(column.values, feature.column_format, training_feature.column_format)


def _compute_range(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and the maximum of `values`, which are NaN if all values are missing."""
    min_value = float(np.fmin.reduce(values, initial=np.nan))
    max_value = float(np.fmax.reduce(values, initial=np.nan))
    return min_value, max_value


def _add_value_range(
    column: ParsedColumn, table: RawTable, training_feature: Feature | None, detect_sentinels: bool
) -> ParsedColumn:
    """Mask the sentinel values of `column`, and record them and the range in its format."""
    values = column.values
    min_value, max_value = _compute_range(values)
    sentinel_values = None
    if training_feature:
        sentinel_values = training_feature.column_format.sentinel_values
    elif detect_sentinels and column.feature.kind == "number":
        sentinel_values = find_sentinel_values(values, min_value, max_value) or None
    if sentinel_values:
        values = mask_sentinel_values(values, sentinel_values)
        min_value, max_value = _compute_range(values)
    if max(-min_value, max_value) > MAX_ABSOLUTE_VALUE:
        row_number = table.get_row_number((np.abs(values) > MAX_ABSOLUTE_VALUE).argmax())
        raise InputError(
            f"row {row_number} is infinite or exceeds {MAX_ABSOLUTE_VALUE:g} in magnitude. Replace "
            "the value, or leave the cell empty."
        )
    # Blocks stay in the cache, and the first usually decides a column of non-integers.
    starts = range(0, len(values), BLOCK_ROW_COUNT)
    blocks = (values[start : start + BLOCK_ROW_COUNT] for start in starts)
    is_integer = not any((np.floor(block) < block).any() for block in blocks)
    column_format = column.feature.column_format._replace(
        min_value=min_value,
        max_value=max_value,
        is_integer=is_integer,
        sentinel_values=sentinel_values,
    )
    feature = Feature(column.feature.name, column.feature.kind, column_format=column_format)
    return ParsedColumn(feature, values, column.notice)


def _parse_cells(
    table: RawTable, column_index: int, cells: pa.Array, training_feature: Feature | None
) -> ParsedColumn:
    """Parse `cells` according to their Arrow type."""
    name = table.column_names[column_index]
    data_type = cells.type
    if pa.types.is_dictionary(data_type):
        if training_feature is None:
            return parse_categorical_column(table, column_index)
        return _parse_cells(table, column_index, cells.cast(data_type.value_type), training_feature)
    if is_timestamp_type(data_type):
        return parse_timestamp_column(name, cells)
    if pa.types.is_time(data_type) or pa.types.is_duration(data_type):
        ticks = cast_to_floats(cells.cast(f"int{data_type.bit_width}"))
        seconds = ticks / TICKS_PER_SECOND[data_type.unit]
        feature = Feature(name, "number", column_format=ColumnFormat(unit=DAY_UNIT))
        return ParsedColumn(feature, seconds / SECONDS_PER_DAY)
    if not is_text_type(data_type):
        return ParsedColumn(Feature(name, "number"), cast_to_floats(cells))

    training_format = training_feature.column_format if training_feature else None
    result = parse_numbers_vectorized(cells, table.default_decimal_mark, training_format)
    if result is None:
        date_column = parse_date_column(table, column_index, cells)
        return date_column or _parse_strings(table, column_index, cells, training_feature)
    values, column_format = result
    if training_feature is None and (
        (table.is_typed and _is_integer_code_column(values))
        or (column_format.decimal_mark == "." and _is_version_column(cells, values))
    ):
        numbers = _add_value_range(
            ParsedColumn(Feature(name, "number"), values), table, None, False
        )
        if not convert_numeric_dates(numbers):
            return parse_categorical_column(table, column_index, MISSING_NUMBER_TOKENS)
    return ParsedColumn(Feature(name, "number", column_format=column_format), values)


def _is_integer_code_column(values: np.ndarray) -> bool:
    distinct_values = np.unique(values[~np.isnan(values)])
    has_few_values = 2 < len(distinct_values) <= MAX_CATEGORY_CODE_COUNT
    return has_few_values and bool((distinct_values % 1 == 0).all())


def _is_version_column(cells: pa.Array, values: np.ndarray) -> bool:
    """Return whether `cells` has few distinct `values`, and trailing zeros that are significant."""
    sample = values[:: max(1, len(values) // TYPE_SAMPLE_SIZE)]
    if len(np.unique(sample)) > min(MAX_CATEGORY_CODE_COUNT, len(sample) / 2):
        return False
    text_counts = count_texts(*factorize_cells(cells))
    has_few_values = len(text_counts) <= MAX_CATEGORY_CODE_COUNT
    return has_few_values and has_significant_trailing_zeros(text_counts)


def _parse_strings(
    table: RawTable, column_index: int, cells: pa.Array, training_feature: Feature | None
) -> ParsedColumn:
    """Parse the distinct strings of `cells` one by one, and fall back to categories."""
    name = table.column_names[column_index]
    texts, text_indices = factorize_cells(cells)
    missing_tokens = MISSING_NUMBER_TOKENS
    if training_feature is None:
        missing_tokens = select_missing_tokens(texts, missing_tokens)
    present_indices = [
        index for index, text in enumerate(texts) if text.casefold() not in missing_tokens
    ]
    present_texts = [texts[index] for index in present_indices]
    feature, present_values = _parse_dates_or_numbers(name, present_texts, table, training_feature)
    values = np.full(len(texts), np.nan)
    values[present_indices] = present_values
    is_invalid_text = np.zeros(len(texts), bool)
    is_invalid_text[present_indices] = np.isnan(present_values)
    if not is_invalid_text.any():
        notice = _build_decimal_mark_notice(feature, texts, values, table)
        return ParsedColumn(feature, values[text_indices], notice)

    invalid_row_mask = is_invalid_text[text_indices]
    row_index = invalid_row_mask.argmax()
    row_number = table.get_row_number(row_index)
    invalid_text = texts[text_indices[row_index]]
    description = (
        f"row {row_number} contains {invalid_text!r}, which is not a "
        f"{(training_feature or feature).kind} in the format of the "
        f"{'training' if training_feature else 'other'} rows"
    )
    row_counts = np.bincount(text_indices, minlength=len(texts))[present_indices]
    if training_feature or is_measurement(feature, present_texts, present_values, row_counts):
        raise InputError(
            f"{description}. Correct or empty the cell, or exclude the column with "
            f"{format_option('ignore')}."
        )
    column = parse_categorical_column(table, column_index, factorized_cells=(texts, text_indices))
    if np.count_nonzero(~np.isnan(values)) <= is_invalid_text.sum():
        return column
    warning = Notice.warning(
        NoticeCode.MIXED_COLUMN_AS_CATEGORY,
        f"parsed {name!r} as categorical: {description}",
        column_name=name,
        row_number=row_number,
        value=invalid_text,
    )
    return replace(column, notice=warning)


def _parse_dates_or_numbers(
    name: str, texts: list[str], table: RawTable, training_feature: Feature | None
) -> tuple[Feature, np.ndarray]:
    """Return the feature `name` and the value of each of `texts`, with NaN for invalid ones."""
    training_format = training_feature.column_format if training_feature else None
    values = np.full(len(texts), np.nan)
    sample = texts[:TYPE_SAMPLE_SIZE]
    if sum(map(is_date, sample)) > len(sample) / 2:
        dates = parse_dates(pa.array(texts))
        return Feature(name, "date", column_format=dates.column_format), dates.days
    if training_feature or any(
        is_number_or_date(text) or text.casefold() in BOOLEAN_TOKENS for text in sample
    ):
        values, column_format = parse_numbers(texts, table, training_format)
        return Feature(name, "number", column_format=column_format), values
    return Feature(name, "number"), values


def _build_decimal_mark_notice(
    feature: Feature, texts: list[str], values: np.ndarray, table: RawTable
) -> Notice | None:
    """Show the value of the first ambiguous number, unless it was parsed in the default way."""
    column_format = feature.column_format
    if not column_format.decimal_mark:
        return None
    ambiguous_indices = (
        index for index, text in enumerate(texts) if re.match(AMBIGUOUS_NUMBER_PATTERN, text)
    )
    example_index = next(ambiguous_indices, None)
    if example_index is None:
        return None
    text = texts[example_index]
    if "," in text:
        is_notable = column_format.is_decimal_mark_ambiguous and not table.detected_decimal_mark
    else:
        is_notable = column_format.decimal_mark == ","
    if not is_notable:
        return None
    value = float(values[example_index])
    return Notice.warning(
        NoticeCode.DECIMAL_MARK_INFERRED,
        f"in column {feature.name!r}, parsed {text!r} as {value:g}",
        column_name=feature.name,
        text=text,
        value=value,
    )
