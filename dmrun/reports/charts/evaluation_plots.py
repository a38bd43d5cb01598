"""Plots of classifier performance, for `build_chart`."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmrun.diagnostics.text.formatting import format_percentage
from dmrun.reports.charts.chart import LegendEntries
from dmrun.reports.charts.labels import format_label
from dmrun.reports.charts.palette import BLUE, VERMILION, Palette

MAX_ANNOTATED_CLASS_COUNT = 7
# Confusion matrix cells above this fraction are dark, so their text is white.
DARK_CELL_FRACTION = 0.45


def draw_learning_curve(
    axes: Axes,
    score_by_row_count: dict[int, float],
    extrapolated_row_count: int,
    extrapolated_score: float,
    extrapolated_interval: tuple[float, float],
) -> LegendEntries:
    """Draw `score_by_row_count` on a log axis, and a dashed line to the extrapolated point."""
    row_counts = sorted(score_by_row_count)
    scores = [score_by_row_count[row_count] for row_count in row_counts]
    [measured_line] = axes.plot(row_counts, scores, color=BLUE, marker="o")
    [extrapolated_line] = axes.plot(
        [row_counts[-1], extrapolated_row_count],
        [scores[-1], extrapolated_score],
        color=VERMILION,
        linestyle="--",
    )
    axes.vlines(extrapolated_row_count, *extrapolated_interval, color=VERMILION)
    ticks = [*row_counts, extrapolated_row_count]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()
    return {"measured": measured_line, "extrapolated": extrapolated_line}


def draw_confusion_matrix(
    axes: Axes, fractions: np.ndarray, class_names: tuple[str, ...]
) -> LegendEntries:
    """Draw `fractions`, a confusion matrix whose rows are the true classes and sum to 1."""
    positions = np.arange(len(class_names))
    # The square root makes rare errors visible.
    axes.pcolormesh(positions, positions, np.sqrt(fractions), cmap="Blues", vmin=0, vmax=1)
    if len(class_names) <= MAX_ANNOTATED_CLASS_COUNT:
        for (true_label, predicted_label), fraction in np.ndenumerate(fractions):
            color = "white" if fraction > DARK_CELL_FRACTION else "black"
            text = format_percentage(fraction, decimals=0)
            axes.text(predicted_label, true_label, text, ha="center", va="center", color=color)
    tick_labels = [format_label(name, max_length=12) for name in class_names]
    font_size = min(9.5, 170 / len(class_names))
    axes.set_xticks(positions, tick_labels, rotation=90, size=font_size)
    axes.set_yticks(positions, tick_labels, size=font_size)
    axes.invert_yaxis()
    axes.set_position((0.24, 0.2, 0.72, 0.72))
    return {}


def draw_confidence_intervals(axes: Axes, table: pd.DataFrame, palette: Palette) -> LegendEntries:
    """Draw a horizontal interval for each row of `table`, from top to bottom.

    `table` has the columns ``classifier``, ``title``, ``value``, ``low`` and ``high``.
    """
    styles = palette.get_series_styles(table.classifier)
    for position, row in enumerate(table.itertuples()):
        style = styles[row.classifier]
        axes.hlines(position, row.low, row.high, color=style["color"], linewidth=1.5)
        axes.plot(row.value, position, **style)
    axes.set_yticks(range(len(table)), [format_label(title) for title in table.title])
    axes.invert_yaxis()
    axes.set_position((0.44, 0.14, 0.54, 0.8))
    axes.locator_params(axis="x", nbins=3)
    return {}
