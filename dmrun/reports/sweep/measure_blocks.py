"""Report blocks that relate a sweep's measures to its errors: weights, correlations and the map."""

from functools import partial

import pandas as pd

from dmrun.diagnostics.text.formatting import format_boolean, format_correlation, format_percentage
from dmrun.measures import MEASURES
from dmrun.reports.charts.chart import Chart, build_chart
from dmrun.reports.charts.palette import TIE_SERIES_NAME, Palette
from dmrun.reports.charts.series_plots import draw_scatter
from dmrun.reports.page import ReportBlock
from dmrun.reports.queries import fetch_column, fetch_rows, load_report_query
from dmrun.reports.statistics.ranks import SIGNIFICANCE_LEVEL
from dmrun.reports.sweep.figures import MAX_POINT_COUNT, build_figure_block
from dmrun.runner.meta.instance_space import NEAR_BEST_LOSS_TOLERANCE
from dmrun.runner.meta.permutation_tests import compute_association_p_values
from dmrun.runner.store.duckdb_utils import quote_literal
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.sweep.tables.analysis import FigureSpec
from dmrun.utils.errors import format_count

# The view measures_wide starts with the columns sweep, experiment and dataset.
KEY_COLUMN_COUNT = 3
# Plot only the measures that are defined for more than this fraction of the datasets.
MIN_DEFINED_FRACTION = 0.8
MAX_PLOTTED_MEASURE_COUNT = 6
MAX_LISTED_WEIGHT_COUNT = 3
# The table of contributions lists the significant measures, at most this many for each target.
MAX_LISTED_CONTRIBUTION_COUNT = 15
# It lists this many, and every custom measure, even if they are not significant.
MIN_LISTED_CONTRIBUTION_COUNT = 3
CONTRIBUTION_TITLES = {
    "ranking": "Measures that predict which classifiers are better",
    "level": "Measures that predict the level of the errors",
}
CONTRIBUTION_CAPTION = (
    "A measure's contribution is the fraction of the variance that it alone predicts on held-out "
    "families, minus what it predicts when shuffled among the families. `p_adjusted` allows for "
    "the number of measures. Correlated measures each get the full credit, and `redundant_with` "
    "names a stronger one. `weight` and `neighbours_weight` are from coordinate descent."
)


def build_measure_weight_blocks(snapshot: StoreSnapshot, palette: Palette) -> list[ReportBlock]:
    """Show which measures matter in `snapshot`: their tuned weights, and their contributions."""
    return [*_build_weight_chart_blocks(snapshot, palette), *_build_contribution_blocks(snapshot)]


def _build_contribution_blocks(snapshot: StoreSnapshot) -> list[ReportBlock]:
    blocks: list[ReportBlock] = []
    for target, title in CONTRIBUTION_TITLES.items():
        sql = (
            "SELECT contributions.* EXCLUDE (sweep, target), weight, neighbours_weight\n"
            "FROM contributions JOIN weights USING (sweep, measure)\n"
            f"WHERE target = {quote_literal(target)} ORDER BY contribution DESC, measure"
        )
        table = snapshot.fetch_dataframe(sql)
        if table.empty:
            continue
        is_significant = table.p_adjusted <= SIGNIFICANCE_LEVEL
        summary = (
            f"Significant on {table.n_families[0]:,} families: {is_significant.sum():,} of "
            f"{format_count(len(table), 'measure')}."
        )
        is_listed = is_significant & (is_significant.cumsum() <= MAX_LISTED_CONTRIBUTION_COUNT)
        is_listed |= (table.index < MIN_LISTED_CONTRIBUTION_COUNT) | ~table.measure.isin(MEASURES)
        if not is_listed.all():
            summary += " The view `contributions` also has those that are not listed."
        table.insert(1, "significant", is_significant.map(format_boolean))
        listed_rows = table[is_listed].drop(columns="n_families").dropna(axis=1, how="all")
        paragraphs = [summary] if blocks else [summary, CONTRIBUTION_CAPTION]
        blocks.append(ReportBlock(title, paragraphs, table=listed_rows, sql=sql))
    return blocks


def _build_weight_chart_blocks(snapshot: StoreSnapshot, palette: Palette) -> list[ReportBlock]:
    """Plot the tuned weights in `snapshot`, for the measures that pass the permutation test."""
    if not fetch_rows(snapshot, "FROM weights WHERE p_value IS NOT NULL"):
        return []
    title = "Measure weights"
    sql = load_report_query("measure_weights", significance_level=str(SIGNIFICANCE_LEVEL))
    if not fetch_rows(snapshot, sql):
        text = (
            "No weighted measure is significantly associated with which classifiers are better, so "
            "the tuned weights may be due to chance. They are in the view `weights`."
        )
        return [ReportBlock(title, [text], sql=sql)]
    caption = (
        "The largest tuned weights in the distance between datasets. The search also weights noise "
        "by chance, so only the measures that are significantly associated with which classifiers "
        "are better are shown. Among redundant measures, the search may select any one."
    )
    figure_spec = FigureSpec(title=title, kind="bars", sql=sql, caption=caption)
    return [build_figure_block(snapshot, figure_spec, palette)]


def build_measure_correlation_blocks(
    snapshot: StoreSnapshot, palette: Palette
) -> list[ReportBlock]:
    """Plot the measures in `snapshot` that correlate most with the lowest error, if significant."""
    sql = load_report_query(
        "measures_and_best_classifier", tie_label=quote_literal(TIE_SERIES_NAME)
    )
    table = snapshot.fetch_dataframe(sql)
    # Select by position, because a custom measure can have the same name as another column.
    measure_values = table.iloc[:, KEY_COLUMN_COUNT:-3].astype(float)
    unit_codes, _ = pd.factorize(table.iloc[:, -3])
    best_classifiers = table.iloc[:, -2]
    min_errors = table.iloc[:, -1]
    is_defined = measure_values.count() > MIN_DEFINED_FRACTION * len(table)
    measure_values = measure_values.loc[:, is_defined & (measure_values.nunique() > 1)]
    if measure_values.empty or min_errors.nunique() < 2:
        return []

    error_ranks = min_errors.rank()
    p_values = compute_association_p_values(
        measure_values, error_ranks.to_numpy()[:, None], unit_codes
    )
    significant_values = measure_values.loc[:, p_values <= SIGNIFICANCE_LEVEL]
    if significant_values.empty:
        return []

    correlations = significant_values.rank().corrwith(error_ranks).dropna()
    charts = []
    for name in correlations.abs().nlargest(MAX_PLOTTED_MEASURE_COUNT).index:
        points = pd.DataFrame(
            {"x": measure_values[name], "y": min_errors, "series": best_classifiers}
        )
        title = f"{name}: Spearman correlation {format_correlation(correlations[name])}"
        charts.append(_build_scatter_chart(points, title, name, "lowest error", palette))
    title = "Measures most correlated with the error"
    caption = (
        f"Each point is one of {len(table):,} datasets, coloured by its best classifier. Only "
        "measures whose association is significant are shown."
    )
    return [ReportBlock(title=title, paragraphs=[caption], charts=charts, sql=sql)]


def build_instance_space_blocks(snapshot: StoreSnapshot, palette: Palette) -> list[ReportBlock]:
    """Plot the instance space in `snapshot`, if it has one, with each classifier's region."""
    sql = "FROM map_points"
    points = snapshot.fetch_dataframe(
        f"{sql} ORDER BY hash(experiment, dataset) LIMIT {MAX_POINT_COUNT}"
    )
    if points.empty:
        return []
    classifier_names = fetch_column(snapshot, "SELECT classifier FROM map_regions")
    has_single_best = points.best.isin(classifier_names)
    series_by_title = {
        "Region of each classifier": points.region,
        "Best classifier on each dataset": points.best.where(has_single_best, TIE_SERIES_NAME),
    }
    charts = [
        _build_scatter_chart(points.assign(series=series), title, "axis 1", "axis 2", palette)
        for title, series in series_by_title.items()
    ]

    weights = snapshot.fetch_dataframe("SELECT measure, x, y FROM map_axes").set_index("measure")
    paragraphs = [
        "Each point is a dataset. Each axis is a linear combination of the measures, fitted to "
        "separate the classifiers by performance. The largest weights are "
        f"{_format_largest_weights(weights.x)} on axis 1, and "
        f"{_format_largest_weights(weights.y)} on axis 2.",
        "A region's precision is the fraction of its datasets on which its classifier is within "
        f"{NEAR_BEST_LOSS_TOLERANCE} of the best loss. Each dataset was assigned to a region by a "
        "projection fitted without its file or generator configuration. The base rate is the same "
        "fraction over all datasets, so a region is informative only if its precision is higher.",
    ]
    regions = snapshot.fetch_dataframe("FROM map_regions WHERE n > 0 ORDER BY n DESC, classifier")
    table = pd.DataFrame(
        {
            "classifier": regions.classifier,
            "files or configurations": regions.n,
            "held-out precision": regions.precision.map(format_percentage),
            "base rate": regions.base_rate.map(format_percentage),
        }
    )
    title = "Instance space: where each classifier is best"
    return [ReportBlock(title=title, paragraphs=paragraphs, charts=charts, table=table, sql=sql)]


def _build_scatter_chart(
    points: pd.DataFrame, title: str, x_label: str, y_label: str, palette: Palette
) -> Chart:
    draw_series = partial(draw_scatter, points=points, palette=palette)
    return build_chart(draw_series, title=title, x_label=x_label, y_label=y_label, height_inches=3)


def _format_largest_weights(weights: pd.Series) -> str:
    names = weights.abs().nlargest(MAX_LISTED_WEIGHT_COUNT).index
    return ", ".join(f"{name} ({weights[name]:+.2f})" for name in names)
