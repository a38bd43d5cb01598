"""Conversion of an OpenML task's splits to a fold table."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dmrun.datasets.remote.errors import IncompleteDownloadError
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_shape

NEVER_TESTED = -1
_COLUMN_TYPES = {
    "type": pa.dictionary(pa.int32(), pa.string()),
    "rowid": pa.uint32(),
    "repeat": pa.uint16(),
    "fold": pa.uint32(),
}
_INVALID_FILE_REASON = "the task's splits are truncated or corrupt"


def convert_to_fold_table(path: Path, split_count: int | None) -> None:
    """Replace OpenML's splits with a Parquet file that has a column of test folds per repeat.

    Parameters
    ----------
    path : Path
        An ARFF file with a line ``type,rowid,repeat,fold`` for each row of each split.
    split_count : int or None
        The number of splits in all the repeats, if the task states it.

    Raises
    ------
    InputError
        If the file is incomplete, or a fold table cannot represent its splits.
    """
    lines = _read_lines(path)
    row_indices, repeats, folds = (
        lines[name].to_numpy().astype(np.int64) for name in ("rowid", "repeat", "fold")
    )
    test_mask = lines["type"].cast(pa.string()).to_pandas().eq("TEST").to_numpy()
    row_count = int(row_indices.max()) + 1
    repeat_count = int(repeats.max()) + 1
    check_shape(row_count, repeat_count)

    split_ids = repeats * (folds.max() + 1) + folds
    distinct_split_ids, line_counts = np.unique(split_ids, return_counts=True)
    is_complete = (
        split_count in (None, len(distinct_split_ids))
        and (line_counts == line_counts[0]).all()
        and len(np.unique(split_ids[test_mask])) == len(distinct_split_ids)
    )
    if not is_complete:
        raise IncompleteDownloadError(_INVALID_FILE_REASON)

    test_folds = np.full((repeat_count, row_count), NEVER_TESTED, np.int32)
    test_folds[repeats[test_mask], row_indices[test_mask]] = folds[test_mask]
    is_partition = line_counts[0] == row_count and np.array_equal(
        test_folds[repeats, row_indices] == folds, test_mask
    )
    if not is_partition:
        raise InputError(
            "the task's splits omit rows, train on test rows, or test a row twice in one repeat. "
            "Use a task with cross-validation or a holdout."
        )
    columns = {f"repeat{repeat}": values for repeat, values in enumerate(test_folds)}
    pyarrow.parquet.write_table(pa.table(columns), path)


def _read_lines(path: Path) -> pa.Table:
    """Read the data section with Arrow, because liac-arff is slow on millions of lines."""
    names = []
    with path.open("rb") as file:
        for line in file:
            if declaration := re.match(rb"@attribute\s+(\w+)", line, re.IGNORECASE):
                names.append(declaration[1].decode())
            elif line.strip().lower() == b"@data":
                break
        try:
            lines = pyarrow.csv.read_csv(
                pa.py_buffer(file.read()),
                pyarrow.csv.ReadOptions(column_names=names),
                convert_options=pyarrow.csv.ConvertOptions(
                    column_types=_COLUMN_TYPES, include_columns=list(_COLUMN_TYPES), null_values=[]
                ),
            )
        except (pa.ArrowInvalid, pa.ArrowKeyError):
            raise IncompleteDownloadError(_INVALID_FILE_REASON) from None
    if not lines.num_rows:
        raise IncompleteDownloadError(_INVALID_FILE_REASON)
    return lines
