"""Parsing of categorical columns, which merges the spelling variants of each level."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa

from dmrun.datasets.parsing.missing_values import (
    MISSING_NUMBER_TOKENS,
    MISSING_VALUE_TOKENS,
    count_texts,
    factorize_cells,
    select_missing_tokens,
)
from dmrun.datasets.table import ParsedColumn, RawTable
from dmrun.learning.preprocessing.feature_table import Feature
from dmrun.utils.notices import Notice, NoticeCode

# A case variant is a typo if the most common variant is at least this many times as frequent.
MIN_TYPO_FREQUENCY_RATIO = 10

# A leading zero or an unsigned exponent, as in 2E1, indicates a code and not a number.
_NUMERIC_LEVEL_PATTERN = re.compile(r"[-+]?(0|[1-9]\d*)(\.\d*)?([eE][-+]\d{1,3})?")


class LevelIndex:
    """A lookup of level codes that tolerates spelling variants.

    Parameters
    ----------
    levels : tuple of str
        The training levels.

    Attributes
    ----------
    code_by_level : dict
        The code of each training level, followed by those that `get_or_add_code` added.
    """

    def __init__(self, levels: tuple[str, ...]) -> None:
        self.code_by_level = {level: code for code, level in enumerate(levels)}
        self._is_numeric = _is_plainly_numeric(levels, ",")
        self._code_by_key: dict[str, int] = {}
        for level, code in self.code_by_level.items():
            for key in _build_lookup_keys(level, ",", self._is_numeric):
                self._code_by_key.setdefault(key, code)

    def find_code(self, text: str, decimal_mark: str | None = None) -> int | None:
        """Return the code of the level that matches `text` most closely, or None."""
        if text in self.code_by_level:
            return self.code_by_level[text]
        for key in _build_lookup_keys(text, decimal_mark, self._is_numeric):
            if key in self._code_by_key:
                return self._code_by_key[key]
        return None

    def get_or_add_code(self, text: str, decimal_mark: str | None = None) -> int:
        """Return the code of `text`, appending it as a new level if no level matches."""
        code = self.find_code(text, decimal_mark)
        if code is None:
            return self.code_by_level.setdefault(text, len(self.code_by_level))
        return code


def normalize_level(text: str, decimal_mark: str | None, is_numeric: bool) -> str:
    """Return the canonical spelling of a level.

    Parameters
    ----------
    text : str
        The cell.
    decimal_mark : str or None
        The decimal mark of the source table.
    is_numeric : bool
        Whether the levels are numbers. Otherwise, 3.1 and 3.10 are different codes.

    Returns
    -------
    str
        A number in fixed-point notation without trailing zeros, other ASCII text without a final
        full stop, or non-ASCII text in Unicode form NFKC.
    """
    number = text.replace(decimal_mark or ".", ".")
    if is_numeric and _NUMERIC_LEVEL_PATTERN.fullmatch(number):
        digits = f"{Decimal(number):f}"
        return digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return text.removesuffix(".") if text.isascii() else unicodedata.normalize("NFKC", text)


def is_declared_categorical(table: RawTable, column_index: int) -> bool:
    """Return whether the file declares the levels of the column, which are then never merged."""
    return table.has_declared_levels and pa.types.is_dictionary(table.columns[column_index].type)


def parse_categorical_column(
    table: RawTable,
    column_index: int,
    missing_tokens: set[str] = MISSING_VALUE_TOKENS,
    factorized_cells: tuple[list[str], np.ndarray] | None = None,
) -> ParsedColumn:
    """Parse a column as categories.

    Parameters
    ----------
    table : RawTable
        The source table.
    column_index : int
        The column to parse.
    missing_tokens : set of str, default=MISSING_VALUE_TOKENS
        The case-folded strings that denote a missing value.
    factorized_cells : tuple, optional
        The output of `factorize_cells` for the column, if the caller has computed it.

    Returns
    -------
    ParsedColumn
        Level codes in order of first appearance, with a warning if spellings were merged.
    """
    name = table.column_names[column_index]
    texts, text_indices = factorized_cells or factorize_cells(table.get_column(column_index))
    if is_declared_categorical(table, column_index):
        missing_tokens = {""}
        level_by_text = {text: text for text in texts}
    else:
        missing_tokens = select_missing_tokens(texts, missing_tokens)
        text_counts = count_texts(texts, text_indices)
        level_by_text = _merge_spelling_variants(text_counts, table.detected_decimal_mark)

    code_by_level: dict[str, int] = {}
    codes = [
        np.nan
        if text.casefold() in missing_tokens
        else code_by_level.setdefault(level_by_text[text], len(code_by_level))
        for text in texts
    ]
    merged_texts = [
        text
        for text in level_by_text
        if text not in code_by_level and text.casefold() not in missing_tokens
    ]
    notice = None
    if merged_texts:
        example = merged_texts[0]
        notice = Notice.warning(
            NoticeCode.LEVELS_MERGED,
            f"in column {name!r}, merged {example!r} into {level_by_text[example]!r}",
            column_name=name,
            value=example,
            level=level_by_text[example],
        )
    feature = Feature(name, "category", tuple(code_by_level))
    return ParsedColumn(feature, np.array(codes, float)[text_indices], notice)


def parse_with_training_levels(
    table: RawTable, column_index: int, training_feature: Feature
) -> ParsedColumn:
    """Encode a column by the levels of `training_feature`, and append its unseen levels."""
    level_index = LevelIndex(training_feature.levels)
    texts, text_indices = factorize_cells(table.get_column(column_index))
    codes = [
        np.nan
        if text not in level_index.code_by_level and text.casefold() in MISSING_VALUE_TOKENS
        else level_index.get_or_add_code(text, table.detected_decimal_mark)
        for text in texts
    ]
    feature = replace(training_feature, levels=tuple(level_index.code_by_level))
    return ParsedColumn(feature, np.array(codes, float)[text_indices])


def _is_plainly_numeric(texts: Iterable[str], decimal_mark: str | None) -> bool:
    """Return whether the distinct `texts` are numbers, and no non-integer has two spellings."""
    spelling_by_number: dict[str, str] = {}
    for text in texts:
        spelling = text.replace(decimal_mark or ".", ".")
        if _NUMERIC_LEVEL_PATTERN.fullmatch(spelling):
            number = normalize_level(spelling, None, is_numeric=True)
            if "." in number and spelling_by_number.setdefault(number, spelling) != spelling:
                return False
        elif not text.isdecimal() and text.casefold() not in MISSING_NUMBER_TOKENS:
            return False
    return True


def _merge_spelling_variants(text_counts: Counter[str], decimal_mark: str | None) -> dict[str, str]:
    """Map each text to its level: the most common equivalent spelling, or the text itself."""
    is_numeric = _is_plainly_numeric(text_counts, decimal_mark)
    normalized = {text: normalize_level(text, decimal_mark, is_numeric) for text in text_counts}
    variants_by_key = defaultdict(list)
    for text, _ in text_counts.most_common():
        variants_by_key[normalized[text].casefold()].append(text)

    level_by_text = {}
    for text, row_count in text_counts.items():
        dominant_text = variants_by_key[normalized[text].casefold()][0]
        is_same_level = (
            normalized[text] == normalized[dominant_text]
            or _is_same_word(normalized[text], normalized[dominant_text])
            or row_count <= text_counts[dominant_text] / MIN_TYPO_FREQUENCY_RATIO
        )
        level_by_text[text] = dominant_text if is_same_level else text
    return level_by_text


def _is_same_word(first: str, second: str) -> bool:
    """Return whether `first` and `second` are conventional capitalizations of one word.

    Case is significant in codes, such as the genotypes AA and Aa or the vowels hid and hId.
    """
    capitalizations = (first.lower(), first.upper(), first.title(), first.capitalize())
    is_word = len(first) > 2 or first.casefold() == "no"
    return is_word and first in capitalizations and second in capitalizations


def _build_lookup_keys(text: str, decimal_mark: str | None, is_numeric: bool) -> tuple[str, ...]:
    """Return the keys of `text`, strictest first. Spreadsheets strip the leading zeros of codes."""
    # A batch without the non-numeric codes can have passed through floats, which turns 2 into 2.0.
    normalized = normalize_level(text, decimal_mark, is_numeric or text.endswith((".0", ",0")))
    return normalized, f"any case {normalized.casefold()}", f"no zeros {normalized.lstrip('0')}"
