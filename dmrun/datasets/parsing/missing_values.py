"""Missing-value tokens, and normalization of text cells."""

import re
import string
import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmrun.datasets.arrow_types import to_contiguous_array

# All tokens are case-folded. Stata, SAS and SPSS write a point, with an optional reason.
_POINT_TOKENS = {".", "._", *(f".{letter}" for letter in string.ascii_lowercase)}
# Excel's errors, followed by the most common ones in German, French, Spanish and Russian.
_SPREADSHEET_ERROR_TOKENS = {
    *("#n/a", "#na", "#null!", "#div/0!", "#value!", "#ref!", "#num!", "#name?"),
    *("#spill!", "#calc!", "#field!", "#error!"),
    *("#nv", "#wert!", "#valeur!", "#n/d", "#¡valor!", "#¡div/0!", "#н/д"),
}
# These are never words, so they are missing values even among labels.
MISSING_LABEL_TOKENS = (
    {"", "?", "<na>", "<null>", "\\n"} | _POINT_TOKENS | _SPREADSHEET_ERROR_TOKENS
)
MISSING_VALUE_TOKENS = MISSING_LABEL_TOKENS | {"na", "n/a", "n.a.", "nan", "null", "nat"}
# The additional tokens are valid categories, so they are missing values only in numeric columns.
MISSING_NUMBER_TOKENS = MISSING_VALUE_TOKENS | {
    *("none", "nil", "missing", "unknown", "-", "--", "\u2014", "nd"),
}
# Beside punctuation marks or file extensions, "." and ".c" are levels.
_POINT_LIKE_LEVEL_PATTERN = re.compile(r"[,:;!]|\.[a-z]\w+", re.IGNORECASE)
# Arrow converts the case of ASCII letters much faster than that of other letters.
_ASCII_LOWERCASE_NUMBER_TOKENS = MISSING_NUMBER_TOKENS | {
    token.upper().encode().lower().decode() for token in MISSING_NUMBER_TOKENS
}
_PREFIX_ROW_COUNT = 5
_MAX_STRING_ARRAY_BYTES = 2**31


def normalize_text(cell: str) -> str:
    """Return `cell` in Unicode form NFC, with its whitespace stripped and collapsed."""
    return " ".join(unicodedata.normalize("NFC", cell).split())


def select_missing_tokens(texts: list[str], tokens: set[str]) -> set[str]:
    """Return the `tokens` that denote a missing value in a column with the distinct `texts`."""
    if _POINT_TOKENS.isdisjoint(map(str.casefold, texts)):
        return tokens
    levels = [text for text in texts if text.casefold() not in tokens]
    if not levels:
        return tokens - (_POINT_TOKENS - {"."})
    return (
        tokens - _POINT_TOKENS if any(map(_POINT_LIKE_LEVEL_PATTERN.fullmatch, levels)) else tokens
    )


def mask_missing_strings(strings: pa.Array) -> pa.Array:
    """Strip `strings`, and replace those in `MISSING_NUMBER_TOKENS` with nulls."""
    strings = pc.utf8_trim_whitespace(strings)
    tokens = pa.array(_ASCII_LOWERCASE_NUMBER_TOKENS, strings.type)
    return pc.if_else(pc.is_in(pc.ascii_lower(strings), tokens), None, strings)


def factorize_cells(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """Encode an array as indices into its distinct strings.

    Parameters
    ----------
    cells : pyarrow.Array
        An array of any type that can be cast to string.

    Returns
    -------
    texts : list of str
        The distinct values in order of first appearance, after `normalize_text`, which can make
        some of them equal. Null and NaN become the empty string.
    text_indices : ndarray of shape (n_samples,)
        The index of each cell in `texts`.
    """
    if pa.types.is_floating(cells.type):
        # A float NaN is always missing, whereas the string "nan" can be a level.
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    # Only the indices are concatenated, which avoids copies of the strings.
    is_small_text = pa.types.is_string(cells.type) and cells.nbytes < _MAX_STRING_ARRAY_BYTES
    strings = pc.fill_null(cells if is_small_text else cells.cast(pa.large_string()), "")
    encoded = to_contiguous_array(strings.dictionary_encode())
    texts = [normalize_text(cell) for cell in encoded.dictionary.to_pylist()]
    return texts, encoded.indices.to_numpy()


def count_texts(texts: list[str], text_indices: np.ndarray) -> Counter[str]:
    """Return the row count of each distinct text, from the output of `factorize_cells`."""
    text_counts: Counter[str] = Counter()
    for text, row_count in zip(texts, np.bincount(text_indices, minlength=len(texts)).tolist()):
        text_counts[text] += row_count
    return text_counts


def compute_blank_mask(cells: pa.Array) -> pa.Array:
    """Return a mask of the `cells` that are null, NaN, empty or only whitespace."""
    if not pa.types.is_string(cells.type):
        return pc.is_null(cells, nan_is_null=True)
    empty_mask = pc.equal(pc.binary_length(cells), 0)
    return pc.fill_null(pc.or_(empty_mask, pc.utf8_is_space(cells)), True)


def is_empty_column(cells: pa.Array) -> bool:
    """Return whether all `cells` are blank."""
    # Test the first cell and then a prefix, which is enough for most columns of a wide table.
    if len(cells) and pa.types.is_string(cells.type) and (cells[0].as_py() or "").strip():
        return False
    return all(
        pc.all(compute_blank_mask(chunk), min_count=0).as_py()
        for chunk in (cells[:_PREFIX_ROW_COUNT], cells)
    )
