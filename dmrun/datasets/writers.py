"""Output of data tables as CSV, TSV or Parquet."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dmrun.datasets.paths import split_sheet_path
from dmrun.datasets.readers.arrow import attach_text_metadata
from dmrun.datasets.table import RawTable
from dmrun.utils.atomic_files import open_atomic
from dmrun.utils.csv_escaping import write_csv
from dmrun.utils.exceptions import InputError

DELIMITER_BY_SUFFIX = {".csv": ",", ".tsv": "\t"}
TABLE_SUFFIXES = (*DELIMITER_BY_SUFFIX, ".parquet")
_BATCH_ROW_COUNT = 10_000


def validate_output_path(path: Path, suffixes: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Raise `InputError` unless `path` is a valid output file.

    Parameters
    ----------
    path : Path
        The output path, whose parent directory must exist.
    suffixes : iterable of str
        The allowed extensions, in lower case.
    inputs : iterable of Path, default=()
        The input paths, which must not be overwritten.
    """
    if path.exists() and any(path.samefile(split_sheet_path(source)[0]) for source in inputs):
        raise InputError(f"{path} is an input file, and is never overwritten. Use another path.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the file name must end in {' or '.join(suffixes)}.")
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path}: the output path must be a file in an existing directory.")


def write_table(
    table: pa.Table, path: Path | None, *, header: bool = True, decimal_comma: bool = False
) -> None:
    """Write a table in the format that the extension of `path` specifies.

    Parameters
    ----------
    table : pyarrow.Table
        The table to write.
    path : Path or None
        A path that ends in one of `TABLE_SUFFIXES`, or None to write CSV to standard output.
    header : bool, default=True
        Whether a text file starts with the column names.
    decimal_comma : bool, default=False
        Whether floats in a text file use a decimal comma. A CSV file then uses semicolons.
    """
    rows = _iterate_rows(table)
    if decimal_comma:
        rows = map(_format_decimal_commas, rows)
    column_names = table.column_names if header else None
    if path is None:
        write_csv(sys.stdout, column_names, rows)
        return
    validate_output_path(path, TABLE_SUFFIXES)
    delimiter = DELIMITER_BY_SUFFIX.get(path.suffix.lower())
    if delimiter is None:
        with open_atomic(path) as file:
            pq.write_table(table, file)
        return
    if decimal_comma and delimiter == ",":
        delimiter = ";"
    with open_atomic(path, "w", encoding="utf-8", newline="") as file:
        write_csv(file, column_names, rows, delimiter)


def write_table_in_source_format(source: RawTable, table: pa.Table, path: Path) -> None:
    """Write `table` to `path` with the header setting and the decimal mark of `source`."""
    if not source.is_typed:
        table = attach_text_metadata(table, source)
    write_table(
        table,
        path,
        header=source.has_header or source.is_typed,
        decimal_comma=source.default_decimal_mark == ",",
    )


def _iterate_rows(table: pa.Table) -> Iterator[tuple[object, ...]]:
    for batch in table.to_batches(_BATCH_ROW_COUNT):
        yield from zip(*(column.to_pylist() for column in batch.columns))


def _format_decimal_commas(row: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(str(cell).replace(".", ",") if type(cell) is float else cell for cell in row)
