import numpy as np
import pytest
from scipy import stats

from dmrun.diagnostics import ExplanationContext
from dmrun.diagnostics.statistics.partial_dependence import compute_partial_dependence
from tests.support.helpers import make_problem


@pytest.mark.slow
def test_highly_correlated_features_are_grouped_and_varied_together():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 4))
    X[:, 1] = X[:, 0] + rng.normal(0, 0.05, 800)
    y = X[:, 0] + 0.5 * X[:, 2] + rng.normal(0, 0.2, 800) > 0
    problem = make_problem(X, y)
    context = ExplanationContext(problem, np.arange(800))

    importance = context.permutation_importance
    assert [set(group.feature_indices) for group in importance.significant_groups] == [{0, 1}, {2}]

    dependence = compute_partial_dependence(context.surrogate, importance, feature_index=0)
    positive_label = problem.labelled_data.class_names.index("True")
    expected = stats.norm.cdf(dependence.grid_values, 0, np.hypot(0.5, 0.2))
    assert dependence.probabilities[0, :, positive_label] == pytest.approx(expected, abs=0.08)
