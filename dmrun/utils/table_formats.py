"""LaTeX and Markdown tables, in which every cell is escaped so that it renders as text."""

import re
from collections.abc import Sequence

_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, LaTeX parses these two as arguments of the preceding line break.
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "\u2013": "--",
        **{character: f"\\{character}" for character in "&%$#_{}"},
    }
)
_NUMBER_PATTERN = re.compile(r"(?P<mantissa>-?[\d.]+)(?:e(?P<exponent>[-+]\d+))?")
# An underscore inside a word is not emphasis, and is common in names, so it is not escaped.
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")


class BoldText(str):
    """A cell that is set in bold."""


def format_latex_table(
    rows: Sequence[Sequence[str]], numeric_mask: Sequence[bool], note: str = ""
) -> str:
    """Format a ``tabular`` environment with the rules of the booktabs package.

    Parameters
    ----------
    rows : sequence of sequence of str
        The header, then the data rows.
    numeric_mask : sequence of bool
        Which columns are numeric. They are right-aligned, with signs and exponents in math mode.
    note : str, optional
        A footnote.
    """
    header, *body = (
        " & ".join(map(_format_latex_cell, row, numeric_mask)) + r" \\" for row in rows
    )
    alignments = "".join("r" if is_numeric else "l" for is_numeric in numeric_mask)
    lines = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    if note:
        text = note.translate(_LATEX_ESCAPES)
        lines.append(rf"\multicolumn{{{len(numeric_mask)}}}{{l}}{{\footnotesize {text}}} \\")
    return "\n".join([rf"\begin{{tabular}}{{{alignments}}}", *lines, r"\end{tabular}"])


def _format_latex_cell(text: str, is_numeric: bool) -> str:
    if isinstance(text, BoldText):
        return rf"\textbf{{{text.translate(_LATEX_ESCAPES)}}}"
    match = _NUMBER_PATTERN.fullmatch(text) if is_numeric else None
    if match is None:
        return text.translate(_LATEX_ESCAPES)
    if match["exponent"]:
        return rf"${match['mantissa']} \times 10^{{{int(match['exponent'])}}}$"
    return f"${text}$" if text.startswith("-") else text


def format_markdown_table(
    rows: Sequence[Sequence[str]], numeric_mask: Sequence[bool], note: str = ""
) -> str:
    """Format a Markdown pipe table. The parameters are those of `format_latex_table`."""
    header, *body = (list(map(_format_markdown_cell, row)) for row in rows)
    delimiter_row = ["---:" if is_numeric else "---" for is_numeric in numeric_mask]
    table = "\n".join(f"| {' | '.join(row)} |" for row in (header, delimiter_row, *body))
    return f"{table}\n\n{_format_markdown_cell(note)}" if note else table


def _format_markdown_cell(text: str) -> str:
    escaped_text = _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", text)
    return f"**{escaped_text}**" if isinstance(text, BoldText) else escaped_text
