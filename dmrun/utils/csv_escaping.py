"""CSV output that is safe from formula injection in spreadsheets."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import IO

# A signed amount or word, such as -$1.34 or +ve, cannot call a function or reference a cell.
_SIGNED_LITERAL_PATTERN = re.compile(
    r"[-+]?[$€£¥]? ?([\d.,' ]*([eE][-+]?\d+)?( ?[%$€£¥]| ?°?[^\W\d]{1,4})?|[^\W\d_]+)"
)
_FORMULA_PREFIX_PATTERN = re.compile(r"\s*[-=+@]")
# Matches the output of `escape_formula`. Readers remove the leading apostrophe.
ESCAPED_FORMULA_PATTERN = r"(?s)^'('*\s*[-=+@](.*[^'])?)$"


def escape_formula(cell: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula.

    A string that already looks escaped is escaped again, so that reading restores it.
    """
    if not isinstance(cell, str):
        return cell
    if _FORMULA_PREFIX_PATTERN.match(cell) and not _SIGNED_LITERAL_PATTERN.fullmatch(cell.strip()):
        return f"'{cell}"
    if cell.startswith("'") and re.match(ESCAPED_FORMULA_PATTERN, cell):
        return f"'{cell}"
    return cell


def write_csv(
    file: IO[str],
    header: Sequence[str] | None,
    rows: Iterable[Sequence[object]],
    separator: str = ",",
) -> None:
    """Write `header`, unless it is None, and `rows` to `file`, with formulas escaped."""
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    if header is not None:
        writer.writerow(map(escape_formula, header))
    writer.writerows(map(escape_formula, row) for row in rows)
