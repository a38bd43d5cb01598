"""Line, bar and scatter plots, for `build_chart`.

Each function draws a DataFrame of points with the columns ``series``, ``x`` and ``y``, and returns
the legend's entries. Lines and bars also need ``half_width``, the half-width of an interval on y.
"""

import pandas as pd
from matplotlib.axes import Axes

from dmrun.reports.charts.chart import LegendEntries
from dmrun.reports.charts.labels import format_label, sort_unique_labels
from dmrun.reports.charts.palette import BLUE, Palette

# The fraction of a category's width over which its series are spread.
LINE_DODGE_WIDTH = 0.6
BAR_GROUP_WIDTH = 0.8
# Tick labels are rotated if they need more than this many characters in total.
MAX_TICK_LABEL_WIDTH = 42
ERROR_BAR_COLOR = "#444444"


def is_numeric_column(column: pd.Series) -> bool:
    """Return whether `column` has an integer or floating-point dtype."""
    return column.dtype.kind in "iuf"


def draw_lines(axes: Axes, points: pd.DataFrame, palette: Palette) -> LegendEntries:
    """Draw `points` with error bars, joined by a line for each series if ``x`` is numeric."""
    is_numeric = is_numeric_column(points.x)
    position_by_category = {x: index for index, x in enumerate(sort_unique_labels(points.x))}
    styles = palette.get_series_styles(sort_unique_labels(points.series))
    legend_entries = {}
    for series_index, (name, style) in enumerate(styles.items()):
        series = points[points.series == name].sort_values("x")
        if is_numeric:
            x = series.x.to_numpy(float)
        else:
            offset = LINE_DODGE_WIDTH * ((series_index + 0.5) / len(styles) - 0.5)
            x = series.x.map(position_by_category).to_numpy(float) + offset
        axes.vlines(
            x,
            series.y - series.half_width,
            series.y + series.half_width,
            color=style["color"],
            linewidth=0.9,
            alpha=0.7,
            gid=f"series{series_index}-intervals",
        )
        [legend_entries[name]] = axes.plot(
            x, series.y, linestyle="-" if is_numeric else "", linewidth=1.2, markersize=4.5, **style
        )
    if is_numeric:
        axes.locator_params(nbins=6, integer=points.x.dtype.kind != "f")
    else:
        _set_category_ticks(axes, [format_label(x, max_length=16) for x in position_by_category])
    return legend_entries


def _set_category_ticks(axes: Axes, labels: list[str]) -> None:
    positions = range(len(labels))
    if max(map(len, labels)) * len(labels) <= MAX_TICK_LABEL_WIDTH:
        axes.set_xticks(positions, labels)
        return
    axes.set_xticks(positions, labels, rotation=40, ha="right")
    # Shrink the axes, so that the rotated labels do not overlap the legend.
    axes.set_position((0.14, 0.36, 0.84, 0.58))


def draw_probability_lines(axes: Axes, points: pd.DataFrame, palette: Palette) -> LegendEntries:
    """Draw `points` as `draw_lines` does, with a y axis from 0 that keeps effects in proportion."""
    legend_entries = draw_lines(axes, points, palette)
    axes.set_ylim(0, min(1.02, 1.15 * points.y.max()))
    return legend_entries


def draw_bars(axes: Axes, points: pd.DataFrame, palette: Palette) -> LegendEntries:
    """Draw `points` as horizontal bars, one for each ``x`` and series."""
    has_classifier_categories = palette.has_classifiers(points.x)
    if has_classifier_categories:
        categories = list(palette.get_series_styles(points.x))
    else:
        categories = sort_unique_labels(points.x)
    styles = palette.get_series_styles(sort_unique_labels(points.series))
    bar_width = BAR_GROUP_WIDTH / len(styles)

    legend_entries = {}
    for series_index, (name, style) in enumerate(styles.items()):
        series = points[points.series == name]
        category_positions = series.x.map(categories.index)
        positions = category_positions + (series_index + 0.5) * bar_width - BAR_GROUP_WIDTH / 2
        if len(styles) > 1:
            colors = [style["color"]]
        elif has_classifier_categories:
            category_styles = palette.get_series_styles(categories)
            colors = [category_styles[category]["color"] for category in series.x]
        else:
            colors = [BLUE]
        legend_entries[name] = axes.barh(positions, series.y, bar_width, color=colors)
        axes.hlines(
            positions,
            series.y - series.half_width,
            series.y + series.half_width,
            color=ERROR_BAR_COLOR,
            linewidth=0.9,
        )
    tick_labels = [format_label(category, max_length=22) for category in categories]
    axes.set_yticks(range(len(categories)), tick_labels)
    axes.invert_yaxis()
    axes.set_position((0.34, 0.14, 0.64, 0.8))
    axes.locator_params(axis="x", nbins=4)
    return legend_entries


def draw_scatter(axes: Axes, points: pd.DataFrame, palette: Palette) -> LegendEntries:
    """Draw `points` as markers, in the style of their series."""
    legend_entries = {}
    for name, style in palette.get_series_styles(sort_unique_labels(points.series)).items():
        series = points[points.series == name]
        [legend_entries[name]] = axes.plot(
            series.x, series.y, linestyle="", markersize=4, markeredgewidth=0, alpha=0.75, **style
        )
    if is_numeric_column(points.x):
        axes.locator_params(axis="x", nbins=5)
    return legend_entries
