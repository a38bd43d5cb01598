"""Feature screening of wide datasets."""

import json

import numpy as np
import pytest

import dmrun
from tests.support.helpers import make_problem


@pytest.mark.slow
def test_screening_estimates_chance_error_on_random_labels():
    X = np.random.default_rng(0).normal(size=(120, 2000))
    results = dmrun.evaluate(X, np.arange(120) % 2, classifiers="gauss,additive,blend")
    results = results.set_index("classifier")
    assert results.error.min() > 0.38
    for name in ("gauss", "additive"):
        assert json.loads(results.settings[name])["features_kept"] == 100
    assert set(results.index[results.note.str.contains(r"\b100\b.*features")]) == {
        "gauss",
        "additive",
    }


@pytest.mark.parametrize(("factor", "offset"), [(1, 2), (6, 0)], ids=["mean", "variance"])
def test_screening_selects_features_that_differ_between_classes(factor, offset):
    X = np.random.default_rng(0).normal(size=(300, 900))
    y = np.arange(300) % 2
    X[y == 1, -5:] = X[y == 1, -5:] * factor + offset
    problem = make_problem(X, y)
    for view in (*problem.get_split_views("matrix", 5), problem.get_final_view("codes", 5)):
        assert view.transformer.selected_column_indices.tolist() == [895, 896, 897, 898, 899]
        assert np.array_equal(view.transformer(problem.labelled_data), view.X)
