"""The reader for LIBSVM text: a label, followed by ``index:value`` for each non-zero value."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from dmrun.datasets.readers.in_memory import read_array
from dmrun.datasets.table import RawTable
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode

SAMPLE_CHARACTER_COUNT = 20_000
SAMPLE_LINE_COUNT = 5

_NUMBER = r"[-+]?([\d.]+([eE][-+]?\d+)?|(?i:nan|inf(inity)?))"
_LINE_START_PATTERN = re.compile(rf"\s*{_NUMBER}(\s+qid:\d+)?(\s+\d+:{_NUMBER}(\s|$)|\s*(#|$))")
_LINE_PATTERN = re.compile(rf"\s*({_NUMBER}(\s+qid:\d+)?(\s+\d+:{_NUMBER})*)?\s*(#.*)?")


def is_libsvm(text: str) -> bool:
    """Return whether the first data lines of `text` have the LIBSVM syntax."""
    sample = text[:SAMPLE_CHARACTER_COUNT]
    lines = [line for line in sample.splitlines() if line.strip() and not line.startswith("#")]
    if len(lines) > 1 and len(text) > SAMPLE_CHARACTER_COUNT:
        lines.pop()  # The last line of the sample can be truncated.
    has_pairs = any(":" in line for line in lines)
    return has_pairs and all(map(_LINE_START_PATTERN.match, lines[:SAMPLE_LINE_COUNT]))


def read_libsvm(text: str) -> RawTable:
    """Read LIBSVM text.

    Parameters
    ----------
    text : str
        The content of the file.

    Returns
    -------
    RawTable
        The column ``label``, followed by dense feature columns. Each is named by its LIBSVM
        index, as in ``x3``, so that files with different sets of indices are compatible.
    """
    from sklearn.datasets import load_svmlight_file

    try:
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        line_number = _find_invalid_line(text)
        location = f"line {line_number}" if line_number else "a line"
        raise InputError(
            f"{location} does not have the format 'label index:value ...' ({error}). Correct it."
        ) from error
    notices = []
    if " qid:" in text[:SAMPLE_CHARACTER_COUNT]:
        notices.append(Notice.warning(NoticeCode.QUERY_IDS_EXCLUDED, "excluded the query ids"))
    first_index = 0 if (X.indices == 0).any() else 1
    return RawTable(
        ["label", *(f"x{index}" for index in range(first_index, X.shape[1]))],
        [pa.array(y), *read_array(X[:, first_index:]).columns],
        is_typed=True,
        is_feature_matrix=True,
        is_sparse=True,
        declared_target_index=0,
        notices=notices,
    )


def align_index_base(table: RawTable, training_names: Sequence[str]) -> RawTable:
    """Check that a LIBSVM table can have the index base of the training file.

    Indices are never shifted: a row that omits the index 0 does not show its file's base, so it
    would be read differently alone.

    Parameters
    ----------
    table : RawTable
        The output of `read_libsvm` for new rows.
    training_names : sequence of str
        The column names of the training file, which is also LIBSVM text.

    Returns
    -------
    RawTable
        The table, with a warning if only it has the index 0.

    Raises
    ------
    InputError
        If the range of its indices suggests the other base.
    """
    is_zero_based = "x0" in table.column_names
    if is_zero_based == ("x0" in training_names):
        return table
    extra_column_count = len(table.column_names) - len(training_names)
    if extra_column_count == 0 or (is_zero_based and extra_column_count < 0):
        training_base = int(is_zero_based)
        raise InputError(
            f"the indices start at {1 - training_base}, but those of the training file start at "
            f"{training_base}, so it is ambiguous whether equal indices are the same feature. "
            f"Write both files with indices that start at {training_base}."
        )
    if not is_zero_based:
        return table
    message = "matched equal indices, although only this file has the index 0"
    warning = Notice.warning(NoticeCode.INDEX_BASE_INFERRED, message)
    return replace(table, notices=[*table.notices, warning])


def infer_index_base(table: RawTable, feature_count: int) -> int:
    """Return the first index of a LIBSVM `table`, for a training table of `feature_count` columns.

    The training table has another format, and so no base. Only the index 0 or `feature_count`
    shows that of `table`.
    """
    if "x0" in table.column_names:
        return 0
    if f"x{feature_count}" in table.column_names:
        return 1
    raise InputError(
        f"no row has the index 0 or {feature_count}, so it is ambiguous whether the indices start "
        f"at 0 or at 1. Add 0:0 or {feature_count}:0 to a row, or train on a LIBSVM file."
    )


def _find_invalid_line(text: str) -> int | None:
    """Return the one-based number of the first line of `text` with invalid syntax, if any."""
    for line_number, line in enumerate(text.splitlines(), 1):
        if not _LINE_PATTERN.fullmatch(line):
            return line_number
    return None
