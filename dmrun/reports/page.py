"""The structure of a report, and its rendering as one self-contained HTML file."""

import base64
import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, get_args

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from dmrun.reports.charts.chart import Chart, ImageFormat
from dmrun.reports.table_export import TableExport, is_bold
from dmrun.utils.atomic_files import open_atomic
from dmrun.utils.errors import build_write_error

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
MAX_TABLE_ROW_COUNT = 300
# A table shows a float as an integer up to MAX_INTEGER_CELL_VALUE if it has no fractional part, in
# fixed point within the range below, and otherwise with three significant digits.
MAX_INTEGER_CELL_VALUE = 1e12
MIN_FIXED_POINT_CELL_VALUE = 1e-3
MAX_FIXED_POINT_CELL_VALUE = 1e4
MAX_FILE_NAME_LENGTH = 80
MAX_FILE_NAME_TITLE_LENGTH = 40


class HypothesisResult(NamedTuple):
    """A tested hypothesis of a sweep.

    Attributes
    ----------
    verdict : str
        ``"holds"``, ``"fails"`` or ``"inconclusive"``.
    statement : str
        The hypothesis.
    evidence : str
        The estimated effect, with its interval and sample size.
    sql : str
        The query that returns the effects.
    figure_block : ReportBlock or None
        The block to link to.
    """

    verdict: str
    statement: str
    evidence: str
    sql: str
    figure_block: "ReportBlock | None"


@dataclass(eq=False)
class ReportBlock:
    """A unit of content within a section. Every attribute is optional.

    Attributes
    ----------
    title : str
        The subheading.
    paragraphs : list of str
        Plain text, in which backticks mark code.
    charts : list of Chart
    table : DataFrame or None
    table_export : TableExport or None
        The forms in which `ReportPage.save_figures` saves `table`.
    hypotheses : list of HypothesisResult
    sql : str or None
        The query behind the charts or the table; collapsed by default.
    code_listing : str or None
        Other preformatted text; collapsed by default.
    error_message : str or None
        Why the block's query failed, if it did.
    """

    title: str = ""
    paragraphs: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    table: pd.DataFrame | None = None
    table_export: TableExport | None = None
    hypotheses: list[HypothesisResult] = field(default_factory=list)
    sql: str | None = None
    code_listing: str | None = None
    error_message: str | None = None


@dataclass
class ReportSection:
    """A `title` and its `blocks`. A section without blocks is not rendered.

    `file_prefix` distinguishes the files of its exported tables from those of another sweep.
    """

    title: str
    blocks: list[ReportBlock]
    file_prefix: str = ""


@dataclass
class ReportPage:
    """A report.

    Attributes
    ----------
    title : str
    sections : list of ReportSection
    summary : list of str
        The opening paragraphs, of which the first is emphasized.
    warnings : list of str
        Paragraphs that qualify the summary, shown below it.
    has_index : bool
        Whether to list every block that has a title.
    """

    title: str
    sections: list[ReportSection] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    has_index: bool = False

    @property
    def blocks(self) -> list[ReportBlock]:
        """The blocks of all sections, in order."""
        return [block for section in self.sections for block in section.blocks]

    def render_html(self) -> str:
        """Return the page as an HTML document with embedded images."""
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["format_cell"] = _format_cell
        environment.filters["encode_data_uri"] = _encode_data_uri
        environment.tests["bold"] = is_bold
        return environment.get_template("page.html").render(
            page=self,
            sections=[section for section in self.sections if section.blocks],
            anchors={block: f"b{number}" for number, block in enumerate(self.blocks, 1)},
            file_names=self._build_chart_file_names(),
            max_row_count=MAX_TABLE_ROW_COUNT,
        )

    def save_figures(self, output_directory: Path) -> None:
        """Save the charts and exported tables in `output_directory`, creating it if necessary."""
        try:
            output_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = "cannot create the figure directory"
            raise build_write_error(message, output_directory, error) from error
        file_names = self._build_chart_file_names()
        for block in self.blocks:
            for chart, image_format in itertools.product(block.charts, get_args(ImageFormat)):
                path = output_directory / f"{file_names[chart.figure]}.{image_format}"
                with open_atomic(path) as file:
                    file.write(chart.render_image(image_format, block.title))
        for stem, export in self._name_table_exports().items():
            for suffix, text in export.format_files().items():
                with open_atomic(output_directory / f"{stem}{suffix}") as file:
                    file.write(text.encode())

    def _name_table_exports(self) -> dict[str, TableExport]:
        """Return the exported tables by unique file name, without a suffix."""
        exports: dict[str, TableExport] = {}
        for section in self.sections:
            for export in filter(None, (block.table_export for block in section.blocks)):
                prefix = section.file_prefix[:MAX_FILE_NAME_TITLE_LENGTH]
                stem = sanitize_file_name(f"{prefix} {export.name}", MAX_FILE_NAME_LENGTH)
                exports[f"{stem}-{len(exports)}" if stem in exports else stem] = export
        return exports

    def _build_chart_file_names(self) -> dict[Figure, str]:
        """Return a unique, descriptive file name for each chart, without a suffix."""
        file_names: dict[Figure, str] = {}
        for block in self.blocks:
            for chart in block.charts:
                description = f"{block.title[:MAX_FILE_NAME_TITLE_LENGTH]} {chart.name}"
                stem = sanitize_file_name(description, MAX_FILE_NAME_LENGTH)
                file_names[chart.figure] = f"{len(file_names) + 1:03}-{stem}"
        return file_names


def sanitize_file_name(title: str, max_length: int = 50) -> str:
    """Reduce `title` to at most `max_length` word characters, dots and hyphens."""
    return re.sub(r"[^\w.]+", "-", title).strip("-.")[:max_length] or "figure"


def _encode_data_uri(chart: Chart, heading: str) -> str:
    """Encode `chart` for an ``img`` element, in which SVG cannot run scripts or load resources."""
    encoded_image = base64.b64encode(chart.render_image("svg", heading)).decode()
    return f"data:image/svg+xml;base64,{encoded_image}"


def _format_cell(value: object) -> str:
    # pd.isna returns an array for a list value.
    if pd.isna(value) is True:
        return ""
    if not isinstance(value, float):
        return str(value)
    if value.is_integer() and abs(value) < MAX_INTEGER_CELL_VALUE:
        return f"{value:.0f}"
    if MIN_FIXED_POINT_CELL_VALUE <= abs(value) < MAX_FIXED_POINT_CELL_VALUE:
        return f"{value:.4f}"
    return f"{value:.3g}"
