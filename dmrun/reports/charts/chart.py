"""A chart's figure, legend and image export."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from dmrun.reports.charts.labels import format_label
from dmrun.reports.charts.palette import DARK_GREY

ImageFormat = Literal["svg", "pdf"]
# The artist of each series, by its name in the legend.
LegendEntries = Mapping[str, Artist | BarContainer]

MATPLOTLIB_RC_PARAMS: dict[Any, Any] = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "dmrun",
    "pdf.fonttype": 42,
}

FIGURE_WIDTH_INCHES = 3.9
DEFAULT_HEIGHT_INCHES = 2.7
HEADING_OFFSET_INCHES = 0.04
IMAGE_PADDING_INCHES = 0.08
# Left, bottom, width and height, as fractions of the figure.
DEFAULT_AXES_POSITION = (0.14, 0.14, 0.84, 0.8)

# Text sizes, in characters.
TITLE_LINE_WIDTH = 44
HEADING_LINE_WIDTH = 58
LEGEND_LINE_WIDTH = 52
LEGEND_HANDLE_WIDTH = 5
DEFAULT_LEGEND_NAME_LENGTH = 18
MAX_LEGEND_COLUMN_COUNT = 4


class Chart(NamedTuple):
    """A drawn chart.

    Attributes
    ----------
    name : str
        The title or, if there is none, the label of the x axis.
    figure : Figure
        The matplotlib figure.
    series_names : list of str
        The legend's entries. The ids of the SVG groups of entry ``n`` start with ``series{n}-``.
    """

    name: str
    figure: Figure
    series_names: list[str]

    @property
    def is_wide(self) -> bool:
        """Whether the figure is wider than the default."""
        return self.figure.get_figwidth() > FIGURE_WIDTH_INCHES

    def render_image(self, image_format: ImageFormat, heading: str = "") -> bytes:
        """Render the chart in `image_format`, below a `heading` that identifies a saved file."""
        figure = self.figure
        buffer = io.BytesIO()
        with _use_chart_style():
            # bbox_inches="tight" would draw the figure twice.
            chart_box = figure.get_tightbbox()
            heading_artist = figure.text(
                chart_box.x0 / figure.get_figwidth(),
                (chart_box.y1 + HEADING_OFFSET_INCHES) / figure.get_figheight(),
                textwrap.fill(format_label(heading, max_length=160), HEADING_LINE_WIDTH),
                size=8,
                color=DARK_GREY,
                va="bottom",
            )
            pixels_to_inches = figure.dpi_scale_trans.inverted()
            heading_box = heading_artist.get_window_extent().transformed(pixels_to_inches)
            image_box = Bbox.union([chart_box, heading_box]).padded(IMAGE_PADDING_INCHES)
            figure.savefig(buffer, format=image_format, bbox_inches=image_box)
            heading_artist.remove()
        return buffer.getvalue()


def build_chart(
    draw_series: Callable[[Axes], LegendEntries],
    *,
    title: str = "",
    x_label: str = "",
    y_label: str = "",
    height_inches: float = DEFAULT_HEIGHT_INCHES,
    width_inches: float = FIGURE_WIDTH_INCHES,
    max_name_length: int = DEFAULT_LEGEND_NAME_LENGTH,
) -> Chart:
    """Draw a chart with one pair of axes.

    Parameters
    ----------
    draw_series : callable
        Draws on the axes, and returns the legend's entries. A single series gets no legend.
    title, x_label, y_label : str, optional
        Plain text, which is truncated to fit.
    height_inches, width_inches : float, default=2.7 and 3.9
        The size of the figure.
    max_name_length : int, default=18
        The length to which the legend's entries are truncated.

    Returns
    -------
    Chart
    """
    with _use_chart_style():
        figure = Figure(figsize=(width_inches, height_inches), dpi=72)
        FigureCanvasSVG(figure)
        axes = figure.add_axes(DEFAULT_AXES_POSITION)
        legend_entries = draw_series(axes)
        axes.set_xlabel(format_label(x_label, max_length=45))
        axes.set_ylabel(format_label(y_label, max_length=32))
        wrapped_title = textwrap.fill(format_label(title, max_length=120), TITLE_LINE_WIDTH)
        has_top_axis = axes.spines["top"].get_visible()
        axes.set_title(wrapped_title, y=1.0, pad=24 if has_top_axis else 7)

        _set_series_ids(legend_entries)
        series_names = []
        if len(legend_entries) > 1:
            _add_legend(figure, legend_entries, max_name_length)
            series_names = [format_label(name) for name in legend_entries]
    return Chart(title or x_label, figure, series_names)


def _add_legend(figure: Figure, legend_entries: LegendEntries, max_name_length: int) -> None:
    labels = [format_label(name, max_name_length) for name in legend_entries]
    column_width = max(map(len, labels)) + LEGEND_HANDLE_WIDTH
    column_count = max(1, min(MAX_LEGEND_COLUMN_COUNT, LEGEND_LINE_WIDTH // column_width))
    handles: list[Any] = list(legend_entries.values())
    legend = figure.legend(
        handles,
        [""] * len(labels),
        loc="upper center",
        bbox_to_anchor=(0.52, -0.03),
        ncols=column_count,
        columnspacing=1,
        handletextpad=0.4,
        handlelength=1.4,
    )
    # Set the labels afterwards, because Figure.legend omits any that start with an underscore.
    for text, label in zip(legend.get_texts(), labels):
        text.set_text(label)


def _set_series_ids(legend_entries: LegendEntries) -> None:
    """Set the SVG ids by which the page's script highlights one series."""
    for series_index, handle in enumerate(legend_entries.values()):
        artists = handle.patches if isinstance(handle, BarContainer) else [handle]
        for artist_index, artist in enumerate(artists):
            artist.set_gid(f"series{series_index}-{artist_index}")


@contextmanager
def _use_chart_style() -> Iterator[None]:
    with matplotlib.rc_context(MATPLOTLIB_RC_PARAMS), warnings.catch_warnings():
        # The browser renders SVG text, so glyphs that matplotlib's font lacks are still shown.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield
