import numpy as np
import pandas as pd
import pytest

from dmrun.reports.charts.palette import Palette
from dmrun.reports.charts.ranking_plots import (
    build_critical_difference_chart,
    find_pareto_front,
    find_rank_cliques,
)


def test_cliques_are_maximal_runs():
    ranks = np.array([1.0, 1.5, 2.0, 2.4, 5.0])

    assert find_rank_cliques(ranks, 1.0) == [(0, 2), (1, 3)]


def test_pareto_front_has_only_undominated_points():
    costs = np.array([4, 1, 2, 2, 3, 4])
    scores = np.array([9, 1, 5, 4, 5, 9])

    assert list(find_pareto_front(costs, scores)) == [1, 2, 0, 5]


@pytest.mark.slow
def test_diagram_labels_of_many_classifiers_do_not_overlap():
    names = [f"{index} {'long name ' * 6}" for index in range(31)]
    ranks = pd.Series(np.linspace(10, 20, len(names)), names)

    chart = build_critical_difference_chart(ranks, 4.0, Palette(), names[:5])

    texts = chart.figure.axes[0].texts
    boxes = [text.get_window_extent() for text in texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * (len(names) + 2)
    assert texts[0].get_text() == "CD = 4.00"
