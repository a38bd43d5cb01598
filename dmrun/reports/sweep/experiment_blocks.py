"""Report blocks for one experiment: its metric by parameter, and its classifiers' ranks."""

import itertools
import json
from functools import cached_property

import pandas as pd

from dmrun.diagnostics.text.formatting import format_p_value
from dmrun.learning.metrics.registry import METRICS
from dmrun.reports.charts.palette import Palette
from dmrun.reports.charts.ranking_plots import build_critical_difference_chart
from dmrun.reports.page import ReportBlock
from dmrun.reports.queries import load_report_query
from dmrun.reports.statistics.ranks import (
    FriedmanTestResult,
    compare_with_best_classifier,
    rank_classifiers,
)
from dmrun.reports.sweep.figures import build_figure_block
from dmrun.runner.store.duckdb_utils import quote_identifier, quote_literal
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.runner.sweep.tables.analysis import FigureSpec
from dmrun.utils.errors import format_count


class ExperimentReport:
    """Builds the report blocks of one experiment.

    Parameters
    ----------
    snapshot : StoreSnapshot
        The store, restricted to the sweep.
    spec : SweepSpec
        The sweep.
    name : str
        The experiment's name.
    palette : Palette
        The styles of the page's classifiers.

    Attributes
    ----------
    metric : Metric
        The experiment's metric.
    uses_files : bool
        Whether its datasets are files, as opposed to generated.
    """

    def __init__(
        self, snapshot: StoreSnapshot, spec: SweepSpec, name: str, palette: Palette
    ) -> None:
        self.name = name
        self.metric = METRICS[spec.get_experiment_value(name, "metric")]
        self._snapshot = snapshot
        self._palette = palette
        self._experiment_spec = spec.experiment[name]
        self.uses_files = bool(self._experiment_spec.datasets)
        self._ranking_sql = load_report_query(
            "ranking_values", metric=self.metric.column, experiment=quote_literal(name)
        )

    @cached_property
    def metric_values(self) -> pd.DataFrame:
        """The metric, with a row for each complete sampling unit and a column per classifier."""
        values = self._snapshot.fetch_dataframe(self._ranking_sql)
        values = values.pivot(index="sampling_unit", columns="classifier", values="value")
        return values.astype(float).dropna()

    @cached_property
    def ranking(self) -> FriedmanTestResult | None:
        """The Friedman test; None with fewer than two classifiers or two sampling units."""
        if min(self.metric_values.shape) < 2:
            return None
        return rank_classifiers(self.metric.to_loss(self.metric_values))

    def format_sample_size(self) -> str:
        """Format the number of sampling units in `metric_values`, with their noun."""
        noun = "independent dataset" if self.uses_files else "generator configuration"
        return format_count(len(self.metric_values), noun)

    def build_metric_block(self) -> ReportBlock:
        """Plot the metric against each varied parameter; tabulate it for files with none."""
        parameter_groups = self._group_varied_parameters()
        if self.uses_files and not parameter_groups:
            title = f"{self.name}: {self.metric.title} by dataset"
            sql = self._load_metric_query("metric_by_source")
            return self._build_figure_block(FigureSpec(title=title, sql=sql, kind="table"))

        title = f"{self.name}: {self.metric.title} by parameter"
        caption = self._format_parameter_caption(parameter_groups)
        blocks = []
        for parameter_names in parameter_groups or [["generator"]]:
            expression = _format_parameter_expression(parameter_names)
            sql = self._load_metric_query("metric_by_parameter", parameter=expression)
            figure_spec = FigureSpec(title=title, caption=caption, sql=sql)
            blocks.append(self._build_figure_block(figure_spec))
        merged_block = blocks[0]
        merged_block.charts = [chart for block in blocks for chart in block.charts]
        merged_block.sql = ";\n\n".join(block.sql or "" for block in blocks)
        return merged_block

    def build_ranks_block(self, incomplete_dataset_count: int) -> ReportBlock:
        """Compare the classifiers' mean ranks, noting any `incomplete_dataset_count`."""
        block = ReportBlock(title=f"{self.name}: mean ranks", sql=self._ranking_sql)
        if self.ranking is None:
            block.paragraphs.append(
                "Ranking requires at least two classifiers, and two completed datasets or "
                "generator configurations."
            )
        else:
            self._add_ranking(block, self.ranking)
        if incomplete_dataset_count:
            count_text = format_count(incomplete_dataset_count, "incomplete dataset")
            block.paragraphs.append(f"{count_text} excluded.")
        return block

    def _add_ranking(self, block: ReportBlock, ranking: FriedmanTestResult) -> None:
        """Add the text, table and critical difference diagram of `ranking` to `block`."""
        block.paragraphs.append(
            f"Over {self.format_sample_size()}, equally weighted, the Friedman statistic is "
            f"{ranking.statistic:.1f} ({format_p_value(ranking.p_value)}). A bar joins classifiers "
            "whose mean ranks are within the Nemenyi critical difference, "
            f"{ranking.critical_difference:.2f}. The table compares each classifier with the one "
            "that has the best mean; `low` and `high` bound a 95% paired t interval."
        )
        table = compare_with_best_classifier(self.metric_values, self.metric)
        mean_ranks = table.classifier.map(ranking.mean_ranks).round(2)
        table.insert(2, "mean rank", mean_ranks)
        block.table = table
        if mean_ranks[0] > mean_ranks.min():
            block.paragraphs.append(
                f"{ranking.mean_ranks.idxmin()} has the best mean rank, but {table.classifier[0]} "
                f"has the best mean {self.metric.title}. Ranks ignore the size of the differences."
            )
        block.charts = [
            build_critical_difference_chart(
                ranking.mean_ranks, ranking.critical_difference, self._palette
            )
        ]

    def _build_figure_block(self, figure_spec: FigureSpec) -> ReportBlock:
        return build_figure_block(self._snapshot, figure_spec, self._palette)

    def _load_metric_query(self, query_name: str, **sql_fragments: str) -> str:
        return load_report_query(
            query_name,
            metric=self.metric.column,
            experiment=quote_literal(self.name),
            **sql_fragments,
        )

    def _format_parameter_caption(self, parameter_groups: list[list[str]]) -> str:
        replicates = "datasets" if self.uses_files else "repeats"
        caption = (
            f"Means over the other parameters, with 95% confidence intervals over the {replicates}."
        )
        if any(len(group) > 1 for group in parameter_groups):
            caption += " Parameters that were varied together share an axis."
        if self.uses_files and not self._has_equal_family_counts(parameter_groups):
            caption += (
                " Some datasets are too small for some parameter values, so the means are not all "
                "over the same datasets."
            )
        return caption

    @cached_property
    def _dataset_configs(self) -> pd.DataFrame:
        """The experiment's rows of the view ``datasets``, for the first repeat."""
        return self._snapshot.fetch_dataframe(
            "FROM datasets WHERE experiment = ? AND repeat = 0", [self.name]
        )

    def _list_parameter_names(self) -> list[str]:
        """Return the columns of `_dataset_configs` that the experiment can vary."""
        spec = self._experiment_spec
        configs = self._dataset_configs
        if spec.like:
            names = ["matched_to", "generator"]
        else:
            names = ["generator", *spec.grid, *(key for case in spec.cases for key in case)]
            if spec.recipes:
                names += list(json.loads(configs.params[0]))
        # The key "label" is a case's name, not a parameter.
        return [name for name in dict.fromkeys(names) if name in configs and name != "label"]

    def _group_varied_parameters(self) -> list[list[str]]:
        """Return the varied parameters, grouped if they are not fully crossed.

        Such parameters are confounded, so separate charts would misattribute their effects.
        """
        names = self._list_parameter_names()
        values = self._dataset_configs[names].astype(str).fillna("")
        groups = [[name] for name in names if values[name].nunique() > 1]
        while (pair := _find_confounded_groups(values, groups)) is not None:
            first_group, second_group = pair
            first_group.extend(second_group)
            groups.remove(second_group)
        return groups

    def _has_equal_family_counts(self, parameter_groups: list[list[str]]) -> bool:
        """Return whether every parameter combination has the same number of dataset families."""
        names = [name for group in parameter_groups for name in group]
        family_counts = self._dataset_configs.groupby(names, dropna=False).family.nunique()
        return family_counts.nunique() == 1


def _find_confounded_groups(
    values: pd.DataFrame, groups: list[list[str]]
) -> tuple[list[str], list[str]] | None:
    """Return the first two of `groups` for which `values` lacks some combination, or None."""

    def count_combinations(column_names: list[str]) -> int:
        return len(values[column_names].drop_duplicates())

    for first_group, second_group in itertools.combinations(groups, 2):
        full_factorial_count = count_combinations(first_group) * count_combinations(second_group)
        if count_combinations(first_group + second_group) < full_factorial_count:
            return first_group, second_group
    return None


def _format_parameter_expression(parameter_names: list[str]) -> str:
    """Return SQL for one column that holds the values of all `parameter_names`."""
    columns = ", ".join(map(quote_identifier, parameter_names))
    if len(parameter_names) == 1:
        return columns
    return f"concat_ws(', ', {columns}) AS {quote_identifier(', '.join(parameter_names))}"
