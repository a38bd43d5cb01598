"""The paired observations of two classifiers, one for each family or generated dataset."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd

from dmrun.learning.metrics.registry import Metric
from dmrun.reports.queries import load_report_query
from dmrun.reports.statistics.split_scores import (
    compute_paired_means,
    fetch_split_values,
    iterate_source_scores,
)
from dmrun.runner.store.reader import StoreSnapshot

VALUE_COLUMNS = ["reference_value", "other_value"]
FAILURE_COLUMNS = ["reference_failed", "other_failed"]


class PairTableBuilder:
    """Builds the observations of one ``[test.NAME]``.

    Differences in two metrics have no common scale. So if the experiments have several metrics,
    the values are logarithms of losses.

    Parameters
    ----------
    snapshot : StoreSnapshot
        The store, restricted to the sweep.
    metric_by_experiment : dict of str to Metric
        The test's experiments, and the metric to compare in each.
    published_names : collection of str
        The classifiers of the view ``baselines``.

    Attributes
    ----------
    metric_columns : list of str
        The distinct metrics.
    """

    def __init__(
        self,
        snapshot: StoreSnapshot,
        metric_by_experiment: dict[str, Metric],
        published_names: Collection[str],
    ) -> None:
        self._snapshot = snapshot
        self._metric_by_experiment = metric_by_experiment
        self._published_names = published_names
        metrics = {metric.column: metric for metric in metric_by_experiment.values()}
        self.metric_columns = list(metrics)
        self._shared_metric = next(iter(metrics.values())) if len(metrics) == 1 else None

    def build_table(
        self, reference_name: str, other_name: str, experiments: list[str]
    ) -> pd.DataFrame:
        """Return `VALUE_COLUMNS` and `FAILURE_COLUMNS` for two classifiers in `experiments`."""
        names = [reference_name, other_name]
        has_published = any(name in self._published_names for name in names)
        if has_published or self._shared_metric is None:
            return self._build_split_table(names, experiments)
        sql = load_report_query("pair_values", metric=self._shared_metric.column)
        parameters = {"reference": reference_name, "other": other_name, "experiments": experiments}
        return self._snapshot.fetch_dataframe(sql, parameters)

    def compute_differences(self, table: pd.DataFrame) -> pd.Series:
        """Return a difference for each row of `table`, which is positive if the reference wins."""
        differences = table.other_value - table.reference_value
        is_score = self._shared_metric is not None and self._shared_metric.higher_is_better
        return -differences if is_score else differences

    def compute_mean(self, values: pd.Series) -> float:
        """Return the mean metric for `values` or, with several, the geometric mean loss."""
        return float(values.mean() if self._shared_metric else np.exp(values.mean()))

    @cached_property
    def _split_values(self) -> pd.DataFrame:
        return fetch_split_values(self._snapshot, self._metric_by_experiment)

    def _build_split_table(self, names: list[str], experiments: list[str]) -> pd.DataFrame:
        """Compare the two classifiers `names` on the splits that both have."""
        metrics = {name: self._metric_by_experiment[name] for name in experiments}
        rows = []
        for scores in iterate_source_scores(self._split_values, names, metrics):
            losses = compute_paired_means(scores.losses)[[0, 1], [1, 0]]
            if self._shared_metric:
                values = self._shared_metric.to_loss(losses)
            else:
                values = np.log(np.maximum(losses, scores.min_loss))
            has_failed = np.isin(scores.outcomes, ["failure", "fallback"]).sum(axis=0) > 0
            rows.append((scores.family, *values, *has_failed))
        table = pd.DataFrame(rows, columns=["family", *VALUE_COLUMNS, *FAILURE_COLUMNS])
        aggregations = dict.fromkeys(VALUE_COLUMNS, "mean") | dict.fromkeys(FAILURE_COLUMNS, "any")
        return table.groupby("family").agg(aggregations)
