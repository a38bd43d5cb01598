"""Detection of the repeated header rows in files that were concatenated."""

import operator
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmrun.datasets.readers.column_profile import is_text_cell
from dmrun.datasets.readers.decoding import BYTE_ORDER_MARK


def normalize_header_cell(cell: str) -> str:
    """Return `cell` without the differences that the headers of two exports can have."""
    # After a byte-order mark, a quote is read as part of the cell.
    return cell.removeprefix(BYTE_ORDER_MARK).strip().strip('"').casefold()


def find_repeated_headers(columns: list[pa.Array], header_index: int) -> dict[int, tuple[int, ...]]:
    """Find the rows that have the header's names in any order, or most of them in its order.

    Parameters
    ----------
    columns : list of pyarrow.Array
        String columns of equal length.
    header_index : int
        The row of the header.

    Returns
    -------
    dict
        For each such row below the header, its column for each column of the header.
    """
    raw_names = [column[header_index].as_py() for column in columns]
    names = list(map(normalize_header_cell, raw_names))
    if len(names) == 1 or not any(map(is_text_cell, names)):
        return {}
    # In most files, no other row has a name in the last column, so one pass is enough.
    spellings = {
        template.format(convert(name.strip()))
        for name in raw_names
        for convert in (str, str.lower, str.upper, str.title)
        for template in ("{}", " {}", "{} ", " {} ")
        if name.strip()
    }
    name_array = pa.array([*spellings, raw_names[-1]], pa.string())
    row_indices = pc.indices_nonzero(pc.is_in(columns[-1], name_array))
    if len(row_indices) == 1:
        return {}
    name_counts = sum(
        np.asarray(pc.is_in(column.take(row_indices), name_array), int) for column in columns[1:]
    )
    # The first cell is not counted, since it can start with a byte-order mark.
    row_indices = row_indices.filter(pa.array(2 * (name_counts + 1) > len(columns)))

    rows = zip(*(column.take(row_indices).to_pylist() for column in columns))
    sorted_names = sorted(names)
    order_by_row = {}
    for row_index, row in zip(row_indices.to_pylist(), rows):
        cells = list(map(normalize_header_cell, row))
        if row_index <= header_index:
            continue
        if sorted(cells) == sorted_names:
            order_by_row[row_index] = _match_names(names, cells)
        elif sum(map(operator.eq, cells, names)) > len(names) / 2:
            order_by_row[row_index] = tuple(range(len(names)))
    if not order_by_row:
        return {}
    # If most names are also levels of their columns, as in a grid of letters, these rows are data.
    header_indices = {header_index, *order_by_row}
    level_count = sum(
        not header_indices.issuperset(find_cell(column, name))
        for column, name in zip(columns, raw_names)
    )
    return {} if level_count > len(names) / 2 else order_by_row


def find_cell(column: pa.Array, cell: str) -> list[int]:
    """Return the indices at which `column` equals `cell`."""
    return pc.indices_nonzero(pc.equal(column, cell)).to_pylist()


def align_repeated_tables(
    columns: list[pa.Array], order_by_row: dict[int, tuple[int, ...]]
) -> list[pa.Array]:
    """Reorder the cells below each repeated header in `order_by_row` as in the first header."""
    row_count = len(columns[0])
    identity = tuple(range(len(columns)))
    mask_by_order: dict[tuple[int, ...], np.ndarray] = defaultdict(
        lambda: np.zeros(row_count, bool)
    )
    for (start, order), stop in zip(order_by_row.items(), [*list(order_by_row)[1:], row_count]):
        if order != identity:
            mask_by_order[order][start:stop] = True
    aligned_columns = columns
    for order, mask in mask_by_order.items():
        aligned_columns = [
            pc.if_else(mask, columns[source_index], column)
            for source_index, column in zip(order, aligned_columns)
        ]
    return aligned_columns


def _match_names(names: list[str], cells: list[str]) -> tuple[int, ...]:
    """Return the index in `cells` of each of `names`. Duplicates are matched in order."""
    indices_by_cell = defaultdict(list)
    for index, cell in enumerate(cells):
        indices_by_cell[cell].append(index)
    return tuple(indices_by_cell[name].pop(0) for name in names)
