"""Tables of a report that are also saved for a paper."""

import io
from dataclasses import dataclass

import pandas as pd

from dmrun.utils.csv_escaping import write_csv
from dmrun.utils.table_formats import BoldText, format_latex_table, format_markdown_table


@dataclass(frozen=True)
class TableExport:
    """A table in the forms that ``dmrun report --figures`` saves.

    Attributes
    ----------
    name : str
        The stem of its files.
    cells : DataFrame of str
        The formatted table, whose first column has the row labels. A cell may be a `BoldText`.
    records : DataFrame
        The unrounded values, for CSV.
    note : str
        A footnote that explains the marks in `cells`.
    """

    name: str
    cells: pd.DataFrame
    records: pd.DataFrame
    note: str = ""

    def format_files(self) -> dict[str, str]:
        """Return the contents of each file, by its suffix."""
        rows = [list(self.cells.columns), *self.cells.to_numpy(object).tolist()]
        numeric_mask = [index > 0 for index in range(self.cells.shape[1])]
        csv_buffer = io.StringIO()
        values = self.records.astype(object).where(self.records.notna(), None)
        write_csv(csv_buffer, list(values.columns), values.to_numpy().tolist())
        return {
            ".csv": csv_buffer.getvalue(),
            ".md": format_markdown_table(rows, numeric_mask, self.note) + "\n",
            ".tex": format_latex_table(rows, numeric_mask, self.note) + "\n",
        }


def is_bold(cell: object) -> bool:
    """Return whether `cell` is to be shown in bold."""
    return isinstance(cell, BoldText)
