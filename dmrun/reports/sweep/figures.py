"""Conversion of a `FigureSpec`, which maps a query's columns to chart channels, to a block."""

import json
import textwrap
from functools import partial
from typing import NamedTuple

import pandas as pd

from dmrun.generators import GENERATORS
from dmrun.reports.charts.chart import DEFAULT_HEIGHT_INCHES, Chart, build_chart
from dmrun.reports.charts.labels import format_label, sort_unique_labels
from dmrun.reports.charts.palette import MAX_SERIES_COUNT, Palette
from dmrun.reports.charts.series_plots import (
    draw_bars,
    draw_lines,
    draw_scatter,
    is_numeric_column,
)
from dmrun.reports.page import ReportBlock
from dmrun.reports.queries import fetch_rows, format_subquery, load_report_query
from dmrun.runner.ids import derive_seed
from dmrun.runner.jobs.generator_spec import GeneratorSpec
from dmrun.runner.store.duckdb_utils import quote_identifier
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.sweep.tables.analysis import FigureSpec
from dmrun.utils.errors import build_unknown_name_error
from dmrun.utils.exceptions import InputError
from dmrun.utils.intervals import compute_t_interval_half_width

# By FigureSpec.kind. The kinds "table" and "data" do not plot the query's rows.
PLOT_FUNCTIONS = {"lines": draw_lines, "bars": draw_bars, "scatter": draw_scatter}

MAX_PANEL_COUNT = 12
MAX_POINT_COUNT = 1200
MAX_CATEGORY_COUNT = 40
MAX_CATEGORY_LENGTH = 200
MIN_CATEGORY_HEIGHT_INCHES = 0.2
MIN_BAR_HEIGHT_INCHES = 0.07
# Rows that differ only in these columns are samples for a confidence interval.
REPLICATE_COLUMNS = ("repeat", "family")
NUMBER_OR_BOOLEAN_PATTERN = r"[-+.\de]+|true|false"


class _ColumnMapping(NamedTuple):
    """The query column that is mapped to each chart channel."""

    x: str
    y: str
    series: str | None
    panel: str | None


def build_figure_block(
    snapshot: StoreSnapshot, figure_spec: FigureSpec, palette: Palette
) -> ReportBlock:
    """Run a figure's query, and build its charts or table.

    Parameters
    ----------
    snapshot : StoreSnapshot
        The store to query.
    figure_spec : FigureSpec
        The query, the kind of figure and the columns to plot.
    palette : Palette
        The styles of the page's classifiers.

    Returns
    -------
    ReportBlock
        If the query or a column name is invalid, the block has an ``error_message`` instead of
        charts, so that the rest of the report is still built.
    """
    block = ReportBlock(title=figure_spec.title, sql=textwrap.dedent(figure_spec.sql).strip())
    if figure_spec.caption:
        block.paragraphs.append(figure_spec.caption)
    try:
        if figure_spec.kind == "table":
            table = snapshot.fetch_dataframe(figure_spec.sql)
            block.table = None if table.empty else table
        elif figure_spec.kind == "data":
            block.charts = _build_generated_data_charts(snapshot, figure_spec, palette)
        else:
            block.charts, truncation_notes = _build_query_charts(snapshot, figure_spec, palette)
            block.paragraphs += truncation_notes
    except InputError as error:
        block.error_message = str(error).splitlines()[0]
        block.paragraphs.append(f"Not drawn: {block.error_message}")
        return block
    if block.table is None and not block.charts:
        block.paragraphs.append("No results yet.")
    return block


def _build_query_charts(
    snapshot: StoreSnapshot, figure_spec: FigureSpec, palette: Palette
) -> tuple[list[Chart], list[str]]:
    """Return a chart for each panel, and a note for each channel whose values were truncated."""
    subquery = format_subquery(figure_spec.sql)
    column_names, _ = snapshot.fetch_columns_and_rows(f"FROM ({subquery}) LIMIT 0")
    mapping = _resolve_column_mapping(figure_spec, column_names)
    points = _fetch_points(snapshot, figure_spec, mapping, column_names)

    max_count_by_channel = {"panel": MAX_PANEL_COUNT, "series": MAX_SERIES_COUNT}
    if figure_spec.kind == "bars" or not is_numeric_column(points.x):
        points["x"] = points.x.map(partial(format_label, max_length=MAX_CATEGORY_LENGTH))
        max_count_by_channel = {"x": MAX_CATEGORY_COUNT} | max_count_by_channel
    truncation_notes = []
    for channel, max_count in max_count_by_channel.items():
        values = sort_unique_labels(points[channel])
        if len(values) > max_count:
            truncation_notes.append(
                f"Only the first {max_count} of {len(values)} {channel} values are shown."
            )
        points = points[points[channel].isin(values[:max_count])]

    for channel, column_name in (("series", mapping.series), ("panel", mapping.panel)):
        # A label such as "50" or "true" is ambiguous without its column name.
        is_ambiguous = points[channel].str.fullmatch(NUMBER_OR_BOOLEAN_PATTERN).all()
        if is_ambiguous and column_name != channel:
            points[channel] = f"{column_name} " + points[channel]

    charts = [
        _build_panel_chart(points[points.panel == title], title, figure_spec, mapping, palette)
        for title in sort_unique_labels(points.panel)
    ]
    return charts, truncation_notes


def _resolve_column_mapping(figure_spec: FigureSpec, column_names: list[str]) -> _ColumnMapping:
    """Infer the channels that `figure_spec` omits from the query's `column_names`."""
    panel = figure_spec.panel or ("panel" if "panel" in column_names else None)
    series = figure_spec.by
    is_classifier_unmapped = "classifier" not in (figure_spec.x, panel)
    if not series and "classifier" in column_names[1:] and is_classifier_unmapped:
        series = "classifier"
    candidate_names = [name for name in column_names if name not in (series, panel)] or column_names
    x = figure_spec.x or candidate_names[0]
    y = figure_spec.y or candidate_names[-1]
    for name in (x, y, series, panel):
        if name and name not in column_names:
            raise build_unknown_name_error("column", name, column_names)

    # Map the remaining columns too, unless an explicit x or y selects from a wider query.
    if not (figure_spec.x or figure_spec.y):
        unmapped_names = (
            name for name in candidate_names if name not in (x, y, *REPLICATE_COLUMNS)
        )
        series = series or next(unmapped_names, None)
        panel = panel or next(unmapped_names, None)
    return _ColumnMapping(x, y, series, panel)


def _fetch_points(
    snapshot: StoreSnapshot,
    figure_spec: FigureSpec,
    mapping: _ColumnMapping,
    column_names: list[str],
) -> pd.DataFrame:
    """Return a sample of the rows for a scatter plot, and otherwise means with 95% intervals."""
    subquery = format_subquery(figure_spec.sql)
    is_scatter = figure_spec.kind == "scatter"
    key_names = dict.fromkeys(filter(None, (mapping.x, mapping.series, mapping.panel)))
    if "family" in column_names and "family" not in key_names and not is_scatter:
        # Average each family's repeats first, so that the interval is over independent samples.
        subquery = load_report_query(
            "family_means",
            key_columns=", ".join(map(quote_identifier, key_names)),
            y=quote_identifier(mapping.y),
            subquery=subquery,
        )
    points_sql = load_report_query(
        "figure_points",
        panel=_format_label_expression(mapping.panel),
        series=_format_label_expression(mapping.series),
        x=quote_identifier(mapping.x),
        y=quote_identifier(mapping.y),
        subquery=subquery,
    )
    if is_scatter:
        sample_rank = "row_number() OVER (PARTITION BY panel ORDER BY hash(series, x, y))"
        return snapshot.fetch_dataframe(
            f"{points_sql} QUALIFY {sample_rank} <= {MAX_POINT_COUNT} ORDER BY ALL"
        )
    points = snapshot.fetch_dataframe(
        "SELECT panel, series, x, avg(y) AS y, stddev(y) AS standard_deviation, "
        f"count(*) AS sample_count FROM ({points_sql}) GROUP BY ALL"
    )
    points["half_width"] = compute_t_interval_half_width(
        points.standard_deviation.astype(float), points.sample_count
    )
    return points


def _format_label_expression(column_name: str | None) -> str:
    """Return SQL for `column_name` as text, which is empty for NULL or for no column."""
    return f"coalesce({quote_identifier(column_name)}::VARCHAR, '')" if column_name else "''"


def _build_panel_chart(
    points: pd.DataFrame,
    title: str,
    figure_spec: FigureSpec,
    mapping: _ColumnMapping,
    palette: Palette,
) -> Chart:
    draw_series = partial(PLOT_FUNCTIONS[figure_spec.kind], points=points, palette=palette)
    if figure_spec.kind != "bars":
        return build_chart(draw_series, title=title, x_label=mapping.x, y_label=mapping.y)
    height_inches = max(
        DEFAULT_HEIGHT_INCHES,
        MIN_CATEGORY_HEIGHT_INCHES * points.x.nunique(),
        MIN_BAR_HEIGHT_INCHES * len(points),
    )
    # The bars are horizontal, so the y column is on the x axis.
    return build_chart(draw_series, title=title, x_label=mapping.y, height_inches=height_inches)


def _build_generated_data_charts(
    snapshot: StoreSnapshot, figure_spec: FigureSpec, palette: Palette
) -> list[Chart]:
    """Regenerate the datasets that the query selects, and plot their first two features."""
    sql = (
        "SELECT dataset, generator, params, dataset_id "
        f"FROM ({format_subquery(figure_spec.sql)}) LIMIT {MAX_PANEL_COUNT}"
    )
    charts = []
    for dataset_name, generator_name, params_json, dataset_id in fetch_rows(snapshot, sql):
        if generator_name not in GENERATORS:
            continue
        generator_spec = GeneratorSpec(generator_name, json.loads(params_json))
        X, y = generator_spec.generate_data(derive_seed(dataset_id))
        second_column = min(1, X.shape[1] - 1)
        series_names = [f"class {label}" for label in y]
        points = pd.DataFrame({"x": X[:, 0], "y": X[:, second_column], "series": series_names})
        step = len(points) // MAX_POINT_COUNT + 1
        draw_series = partial(draw_scatter, points=points[::step], palette=palette)
        charts.append(
            build_chart(draw_series, title=dataset_name, x_label="feature 1", y_label="feature 2")
        )
    return charts
