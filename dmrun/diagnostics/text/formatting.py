"""Formats for the numbers, lists and feature names in explanations and reports."""

from collections.abc import Callable, Iterable, Sequence

from dmrun.learning.metrics.registry import Metric
from dmrun.learning.preprocessing.feature_table import Feature

# Fractions below this would round to a one-digit percentage, so they get one decimal place.
SMALL_FRACTION_THRESHOLD = 0.095
MIN_DISPLAYED_PROBABILITY = 1e-3
MIN_DISPLAYED_P_VALUE = 1e-4


def format_truncated_list(items: Iterable[object], max_count: int = 4) -> str:
    """Join `items` as "a, b and c"; if over ``max_count + 1``, as "a, b and 7 more"."""
    texts = [str(item) for item in items]
    if len(texts) > max_count + 1:
        texts = [*texts[:max_count], f"{len(texts) - max_count:,} more"]
    if len(texts) < 2:
        return "".join(texts)
    return f"{', '.join(texts[:-1])} and {texts[-1]}"


def format_percentage(fraction: float, decimals: int | None = None) -> str:
    """Format `fraction` as a percentage; by default, with one decimal place only below 9.5%."""
    if decimals is None:
        decimals = 1 if 0 < fraction < SMALL_FRACTION_THRESHOLD else 0
    return f"{fraction:.{decimals}%}"


def format_probability(probability: float) -> str:
    """Format `probability` as a percentage, or as "<0.1%"."""
    if probability >= MIN_DISPLAYED_PROBABILITY:
        return format_percentage(probability)
    return f"<{format_percentage(MIN_DISPLAYED_PROBABILITY)}"


def format_score(value: float) -> str:
    """Format a metric's `value` with three decimal places."""
    return f"{value:.3f}"


def format_correlation(coefficient: float) -> str:
    """Format a correlation `coefficient` with two decimal places."""
    return f"{coefficient:.2f}"


def format_measure_value(value: float) -> str:
    """Format a complexity measure's `value` with two significant digits."""
    return f"{value:.2g}"


def format_p_value(p_value: float) -> str:
    """Format `p_value` as "p = 0.012" or "p < 0.0001"."""
    if p_value < MIN_DISPLAYED_P_VALUE:
        return f"p < {MIN_DISPLAYED_P_VALUE}"
    return f"p = {p_value:.2g}"


def format_interval(low: float, high: float, format_bound: Callable[[float], str]) -> str:
    """Format an interval as "`low` to `high`", with `format_bound` for each number."""
    return f"{format_bound(low)} to {format_bound(high)}"


def format_boolean(value: bool) -> str:
    """Format `value` as "yes" or "no"."""
    return "yes" if value else "no"


class TextFormatter:
    """Formats feature names, and values of a metric.

    Error rates are shown as percentages, and their differences in percentage points.

    Parameters
    ----------
    features : tuple of Feature
        The features that indices refer to.
    metric : Metric
        The metric of all values and differences.
    """

    def __init__(self, features: tuple[Feature, ...], metric: Metric) -> None:
        self.features = features
        self.metric = metric

    @property
    def improvement_verb(self) -> str:
        """The verb for an improvement of the metric: "increase" or "reduce"."""
        return "increase" if self.metric.higher_is_better else "reduce"

    def format_feature_names(self, feature_indices: Sequence[int], max_count: int = 4) -> str:
        """List the names of `feature_indices` in backticks, truncated after `max_count`."""
        names = (f"`{self.features[index].name}`" for index in feature_indices)
        return format_truncated_list(names, max_count)

    def format_feature_group(self, feature_indices: Sequence[int]) -> str:
        """Name the first of `feature_indices`, and the rest as highly correlated with it."""
        first_name = self.format_feature_names(feature_indices[:1])
        correlated_indices = feature_indices[1:]
        if not correlated_indices:
            return first_name
        if len(correlated_indices) == 1:
            correlated_text = self.format_feature_names(correlated_indices)
        else:
            correlated_text = f"{len(correlated_indices):,} other features"
        return f"{first_name} (highly correlated with {correlated_text})"

    def format_metric_value(self, value: float, percentage_decimals: int | None = None) -> str:
        """Format the metric's `value`; an error rate has `percentage_decimals` decimal places."""
        if self.metric.error_weighting:
            return format_percentage(value, percentage_decimals)
        return format_score(value)

    def format_metric_change(self, change: float) -> str:
        """Format a `change` in the metric, without its unit."""
        if not self.metric.error_weighting:
            return format_score(change)
        return format_percentage(change).removesuffix("%").removesuffix(".0")

    def format_metric_change_with_unit(self, change: float) -> str:
        """Format a `change` in the metric, as "19 percentage points" or "0.120"."""
        number = self.format_metric_change(change)
        if not self.metric.error_weighting:
            return number
        return f"{number} percentage point" if number == "1" else f"{number} percentage points"
