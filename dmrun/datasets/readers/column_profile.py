"""A summary of a sample of rows, against which a row is tested for being data."""

from collections.abc import Sequence
from typing import NamedTuple

from dmrun.datasets.parsing.missing_values import MISSING_NUMBER_TOKENS
from dmrun.datasets.parsing.numbers import is_number_or_date


class ColumnProfile(NamedTuple):
    """The kind of cells in a sample of one column.

    Attributes
    ----------
    is_numeric : bool
        Whether it has over twice as many numbers and dates as text cells.
    levels : frozenset of str
        The distinct non-empty cells, if it is not numeric and they recur. Otherwise it is empty.
    is_complete : bool
        Whether no cell is empty.
    """

    is_numeric: bool
    levels: frozenset[str]
    is_complete: bool


def build_column_profiles(rows: Sequence[Sequence[str]]) -> list[ColumnProfile]:
    """Return the profile of each column of `rows`, which have equal lengths."""
    return [_build_profile([cell.strip() for cell in cells]) for cells in zip(*rows)]


def is_text_cell(cell: str) -> bool:
    """Return whether `cell` is neither a number, a date nor a missing value."""
    return cell.casefold() not in MISSING_NUMBER_TOKENS and not is_number_or_date(cell)


def is_numeric_column(cells: Sequence[str]) -> bool:
    """Return whether `cells` has over twice as many numbers and dates as text cells."""
    other_cells = [cell for cell in cells if not is_number_or_date(cell)]
    text_count = sum(cell.casefold() not in MISSING_NUMBER_TOKENS for cell in other_cells)
    return len(cells) - len(other_cells) > 2 * text_count


def _build_profile(cells: list[str]) -> ColumnProfile:
    present_cells = list(filter(None, cells))
    is_numeric = is_numeric_column(present_cells)
    levels = frozenset(present_cells)
    if is_numeric or len(levels) > len(present_cells) / 2:
        levels = frozenset()
    return ColumnProfile(is_numeric, levels, len(present_cells) == len(cells))
