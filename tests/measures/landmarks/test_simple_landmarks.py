import numpy as np
import pytest
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from dmrun.measures import MEASURES
from tests.support.helpers import make_measure_context
from tests.support.measure_references import (
    CONTEXT,
    assert_matches_reference,
    compute_cv_error,
    compute_regression_cv_error,
)

# The implementations differ in tie-breaking and random draws.
ERROR_TOLERANCE = 0.041


@pytest.mark.parametrize(
    ("measure_name", "max_depth"), [("landmark_stump", 1), ("landmark_tree", 4)]
)
def test_tree_landmark_matches_sklearn(measure_name, max_depth):
    tree = DecisionTreeClassifier(
        criterion="entropy", max_depth=max_depth, min_samples_leaf=2, random_state=0
    )
    assert_matches_reference(measure_name, compute_cv_error(tree))


def test_naive_bayes_landmark_matches_sklearn():
    assert_matches_reference("landmark_nb", compute_cv_error(GaussianNB()))


@pytest.mark.parametrize(
    ("measure_name", "classifier"),
    [
        ("landmark_gauss", QuadraticDiscriminantAnalysis()),
        ("landmark_5nn", KNeighborsClassifier(5)),
        ("landmark_25nn", KNeighborsClassifier(25)),
        pytest.param(
            "landmark_forest", RandomForestClassifier(random_state=0), marks=pytest.mark.slow
        ),
    ],
)
def test_landmark_approximates_sklearn_classifier(measure_name, classifier):
    expected = compute_cv_error(classifier)
    assert MEASURES[measure_name](CONTEXT).value == pytest.approx(expected, abs=ERROR_TOLERANCE)


@pytest.mark.parametrize(
    ("measure_name", "alpha", "gamma"),
    [("landmark_smooth_kernel", 0.03, 1 / 32), ("landmark_sharp_kernel", 0.1, 1 / 4)],
)
def test_kernel_landmark_approximates_sklearn_kernel_ridge(measure_name, alpha, gamma):
    expected = compute_regression_cv_error(KernelRidge(alpha, kernel="rbf", gamma=gamma))
    assert MEASURES[measure_name](CONTEXT).value == pytest.approx(expected, abs=ERROR_TOLERANCE)


def test_mixture_landmark_outperforms_naive_bayes_on_xor():
    rng = np.random.default_rng(0)
    corners = rng.integers(2, size=(200, 2))
    context = make_measure_context(corners + rng.normal(0, 0.1, (200, 2)), corners.sum(axis=1) % 2)
    assert MEASURES["landmark_mixture"](context).value < 0.02
    assert MEASURES["landmark_nb"](context).value > 0.3
