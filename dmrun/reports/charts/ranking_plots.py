"""Charts that compare classifiers over many datasets."""

from collections.abc import Collection
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from dmrun.reports.charts.chart import Chart, LegendEntries, build_chart
from dmrun.reports.charts.labels import PUBLISHED_MARK, PUBLISHED_NOTE, format_label
from dmrun.reports.charts.palette import DARK_GREY, MAX_SERIES_COUNT, Palette

MAX_NAME_LENGTH = 44
LIGHT_GREY = "#AAAAAA"

# The layout of a critical difference diagram. Vertical distances are in inches below the ruler.
DIAGRAM_WIDTH_INCHES = 4.0
MAX_DIAGRAM_WIDTH_INCHES = 5.5
WIDTH_PER_CLASSIFIER_INCHES = 0.2
CRITICAL_DIFFERENCE_Y = -0.36
TOP_Y = -0.6
FIRST_CLIQUE_Y = 0.12
CLIQUE_SPACING = 0.075
LABEL_SPACING = 0.18
# Horizontal distances, as fractions of the ruler's length.
LABEL_OFFSET_FRACTION = 0.04
CLIQUE_OVERHANG_FRACTION = 0.008
LABEL_PADDING_POINTS = 3
MAX_RULER_INTERVAL_COUNT = 12

# With more classifiers than this, a legend names only those on the Pareto front.
MAX_NAMED_POINT_COUNT = 10
MAX_TIME_TICK_COUNT = 5
# The ratios of the time axis's limits from which its ticks are 1, 3, 10, ... and 1, 10, 100, ...
MIN_LOG_TICK_RATIO = 10
MIN_DECADE_TICK_RATIO = 100


def build_critical_difference_chart(
    mean_ranks: pd.Series,
    critical_difference: float,
    palette: Palette,
    published_names: Collection[str] = (),
) -> Chart:
    """Draw a critical difference diagram (Demšar, JMLR 7, 2006).

    Parameters
    ----------
    mean_ranks : Series
        The mean rank of each classifier, by name.
    critical_difference : float
        The length of the bar above the ruler. A thick line joins classifiers that are this close.
    palette : Palette
        The styles of the classifiers that were run here.
    published_names : collection of str, optional
        The classifiers that were not, which are grey and marked.

    Returns
    -------
    Chart
    """
    ranks = mean_ranks.sort_values(kind="stable")
    cliques = find_rank_cliques(ranks.to_numpy(), critical_difference)
    first_label_y = FIRST_CLIQUE_Y + CLIQUE_SPACING * len(cliques) + LABEL_SPACING / 2
    bottom_y = first_label_y + LABEL_SPACING * ((len(ranks) + 1) // 2)

    def draw_series(axes: Axes) -> LegendEntries:
        axes.set_position((0, 0, 1, 1))
        axes.set_ylim(bottom_y, TOP_Y)
        _draw_rank_ruler(axes, len(ranks), critical_difference)
        _draw_cliques(axes, ranks, cliques)
        _draw_rank_labels(axes, ranks, first_label_y, palette, published_names)
        if published_names:
            center = (len(ranks) + 1) / 2
            axes.text(center, bottom_y, PUBLISHED_NOTE, ha="center", va="top", size=8)
        return {}

    width_inches = np.clip(
        WIDTH_PER_CLASSIFIER_INCHES * len(ranks), DIAGRAM_WIDTH_INCHES, MAX_DIAGRAM_WIDTH_INCHES
    )
    return build_chart(draw_series, height_inches=bottom_y - TOP_Y, width_inches=width_inches)


def find_rank_cliques(
    sorted_ranks: np.ndarray, critical_difference: float
) -> list[tuple[int, int]]:
    """Return the first and last index of each maximal run within `critical_difference`."""
    last_indices = np.searchsorted(sorted_ranks, sorted_ranks + critical_difference, "right") - 1
    cliques = []
    for first_index, last_index in enumerate(last_indices.tolist()):
        is_maximal = first_index == 0 or last_index > last_indices[first_index - 1]
        if last_index > first_index and is_maximal:
            cliques.append((first_index, last_index))
    return cliques


def _draw_rank_ruler(axes: Axes, classifier_count: int, critical_difference: float) -> None:
    """Draw the axis of ranks at y = 0, and the bar of `critical_difference` above it."""
    axes.set_xlim(1, classifier_count)
    locator = MaxNLocator(MAX_RULER_INTERVAL_COUNT, integer=True, steps=[1, 2, 5, 10])
    ticks = np.asarray(locator.tick_values(1, classifier_count))
    axes.set_xticks([1, *ticks[(ticks > 1) & (ticks <= classifier_count) & (ticks % 1 == 0)]])
    axes.set_xticks(range(1, classifier_count + 1), minor=True)
    axes.set_yticks([])
    axes.xaxis.tick_top()
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set(visible=True, position=("data", 0))
    axes.plot(
        [1, 1 + critical_difference],
        [CRITICAL_DIFFERENCE_Y] * 2,
        color="black",
        linewidth=1.2,
        marker="|",
        clip_on=False,
    )
    axes.annotate(
        f"CD = {critical_difference:.2f}",
        (1 + critical_difference / 2, CRITICAL_DIFFERENCE_Y),
        (0, LABEL_PADDING_POINTS + 2),
        textcoords="offset points",
        ha="center",
        annotation_clip=False,
    )


def _draw_cliques(axes: Axes, ranks: pd.Series, cliques: list[tuple[int, int]]) -> None:
    overhang = CLIQUE_OVERHANG_FRACTION * (len(ranks) - 1)
    for level, (first_index, last_index) in enumerate(cliques):
        x = [ranks.iloc[first_index] - overhang, ranks.iloc[last_index] + overhang]
        y = FIRST_CLIQUE_Y + CLIQUE_SPACING * level
        axes.plot(x, [y, y], color="black", linewidth=2.5, zorder=3, clip_on=False)


def _draw_rank_labels(
    axes: Axes,
    ranks: pd.Series,
    first_label_y: float,
    palette: Palette,
    published_names: Collection[str],
) -> None:
    """Connect each of the sorted `ranks` to its name, with the better half on the left."""
    classifier_count = len(ranks)
    offset = LABEL_OFFSET_FRACTION * (classifier_count - 1)
    styles = palette.get_series_styles(name for name in ranks.index if name not in published_names)
    for index, (name, rank) in enumerate(ranks.items()):
        is_left = index < classifier_count / 2
        x = 1 - offset if is_left else classifier_count + offset
        y = first_label_y + LABEL_SPACING * (index if is_left else classifier_count - 1 - index)
        is_published = name in published_names
        axes.plot(
            [rank, rank, x],
            [0, y, y],
            color=styles[name]["color"] if name in styles else LIGHT_GREY,
            linewidth=0.8 if is_published else 1.4,
            clip_on=False,
        )
        label = format_label(name, MAX_NAME_LENGTH) + (PUBLISHED_MARK if is_published else "")
        axes.annotate(
            f"{label} [{rank:.2f}]" if is_left else f"[{rank:.2f}] {label}",
            (x, y),
            (-LABEL_PADDING_POINTS if is_left else LABEL_PADDING_POINTS, 0),
            textcoords="offset points",
            ha="right" if is_left else "left",
            va="center",
            color=DARK_GREY if is_published else "black",
            annotation_clip=False,
        )


def find_pareto_front(costs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the indices, by ascending cost, of the points that no other point dominates."""
    is_no_worse = (costs[:, None] <= costs) & (scores[:, None] >= scores)
    is_dominated = (is_no_worse & ~is_no_worse.T).any(axis=0)
    indices = np.flatnonzero(~is_dominated)
    return indices[np.argsort(costs[indices], kind="stable")]


def build_pareto_chart(
    table: pd.DataFrame, time_column: str, palette: Palette, *, title: str, x_label: str
) -> Chart:
    """Plot Elo ratings against time, with the Pareto front.

    Parameters
    ----------
    table : DataFrame
        Rows of `Leaderboard.table` whose times are positive and from the same hardware.
    time_column : str
        The column for the x axis, in seconds.
    palette : Palette
        The styles of the classifiers.
    title, x_label : str
        See `build_chart`.

    Returns
    -------
    Chart
    """
    draw_series = partial(_draw_pareto_front, table=table, time_column=time_column, palette=palette)
    return build_chart(
        draw_series, title=title, x_label=x_label, y_label="Elo", max_name_length=MAX_NAME_LENGTH
    )


def _draw_pareto_front(
    axes: Axes, table: pd.DataFrame, time_column: str, palette: Palette
) -> LegendEntries:
    front = table.iloc[find_pareto_front(table[time_column].to_numpy(), table.elo.to_numpy())]
    [front_line] = axes.step(
        front[time_column], front.elo, where="post", color=DARK_GREY, linestyle="--", linewidth=1
    )
    # The last rows of the front have the highest ratings.
    named_rows = table if len(table) <= MAX_NAMED_POINT_COUNT else front[-MAX_SERIES_COUNT:]
    legend_entries = {}
    styles = palette.get_series_styles(named_rows.classifier)
    for row in named_rows.itertuples():
        seconds = getattr(row, time_column)
        style = styles[row.classifier]
        axes.vlines(seconds, row.elo_low, row.elo_high, color=style["color"], linewidth=0.8)
        [point] = axes.plot(seconds, row.elo, linestyle="none", zorder=3, **style)
        label = row.classifier + (PUBLISHED_MARK if row.published else "")
        legend_entries[label] = point
    other_rows = table.drop(named_rows.index)
    if len(other_rows):
        [legend_entries["(others)"]] = axes.plot(
            other_rows[time_column], other_rows.elo, ".", color=LIGHT_GREY
        )
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    if high / low < MIN_LOG_TICK_RATIO:
        axes.xaxis.set_major_locator(MaxNLocator(MAX_TIME_TICK_COUNT - 1))
    else:
        multiples = (1, 3) if high / low < MIN_DECADE_TICK_RATIO else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=multiples, numticks=MAX_TIME_TICK_COUNT))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return legend_entries | {"Pareto front": front_line}
