import pytest

from dmrun.diagnostics.text.formatting import (
    TextFormatter,
    format_p_value,
    format_probability,
    format_truncated_list,
)
from dmrun.learning.metrics.registry import METRICS


@pytest.mark.parametrize(
    ("items", "expected"),
    [("", ""), ("a", "a"), ("ab", "a and b"), ("abc", "a, b and c"), ("abcd", "a, b and 2 more")],
)
def test_format_truncated_list_counts_omitted_items(items, expected):
    assert format_truncated_list(items, max_count=2) == expected


@pytest.mark.parametrize(
    ("metric_name", "change", "expected"),
    [
        ("error", 0.01, "1 percentage point"),
        ("error", 0.025, "2.5 percentage points"),
        ("balanced", 0.19, "19 percentage points"),
        ("auc", 0.19, "0.190"),
    ],
)
def test_metric_change_uses_percentage_points_for_error_rates(metric_name, change, expected):
    formatter = TextFormatter((), METRICS[metric_name])
    assert formatter.format_metric_change_with_unit(change) == expected


def test_small_probabilities_are_formatted_as_upper_bounds():
    assert [format_probability(0.0002), format_probability(0.002)] == ["<0.1%", "0.2%"]
    assert [format_p_value(0.00002), format_p_value(0.002)] == ["p < 0.0001", "p = 0.002"]
