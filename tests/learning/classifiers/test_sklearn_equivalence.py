"""With fixed hyperparameters, each classifier agrees with its scikit-learn counterpart."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from dmrun.learning.classifiers import get_base_classifier
from tests.support.helpers import evaluate_errors, make_blobs, make_problem, standardize_columns


def make_view_and_test_rows(class_count, train_row_count=900):
    X, y = make_blobs(train_row_count + 1000, 5, class_count, class_separation=1.0)
    X = standardize_columns(X)
    problem = make_problem(X[:train_row_count], y[:train_row_count], scale="none")
    return problem.get_final_view("matrix"), X[train_row_count:]


def fit_on_all_rows(name, view, params):
    return get_base_classifier(name).fit_model(view, np.ones(view.row_count, bool), params)


@pytest.mark.parametrize(
    ("name", "params", "reference", "class_count", "min_agreement"),
    [
        ("nb", {}, GaussianNB(), 3, 1),
        ("gauss", {}, QuadraticDiscriminantAnalysis(tol=1e-12), 3, 0.995),
        ("gmm_diag", {"components": 1}, GaussianNB(), 3, 1),
        ("knn", {"k": 1}, KNeighborsClassifier(1), 3, 1),
        ("knn", {"k": 15}, KNeighborsClassifier(15), 2, 1),
        ("svm", {"gamma": 0.2, "C": 1}, SVC(gamma=0.2), 2, 0.99),
        ("svm", {"gamma": 1, "C": 30}, SVC(gamma=1, C=30), 4, 0.98),
        ("svm", {"gamma": 0.05, "C": 5000}, SVC(gamma=0.05, C=5000), 2, 0.98),
        (
            "mlp",
            {"hidden": 2, "steps": 250},
            MLPClassifier(2, "tanh", solver="lbfgs", alpha=0.1, max_iter=999, random_state=0),
            3,
            0.95,
        ),
    ],
)
def test_predicted_labels_match_sklearn(name, params, reference, class_count, min_agreement):
    view, X_test = make_view_and_test_rows(class_count)
    scores = fit_on_all_rows(name, view, params).compute_scores(X_test)
    expected_labels = reference.fit(view.X, view.y).predict(X_test)
    assert (scores.argmax(axis=1) == expected_labels).mean() >= min_agreement


@pytest.mark.parametrize(
    ("feature_count", "class_count", "C"), [(5, 2, 1), (5, 4, 0.01), (400, 3, 0.1)]
)
def test_weighted_logistic_probabilities_match_sklearn(feature_count, class_count, C):
    X, y = make_blobs(150, feature_count, class_count, class_separation=1.0)
    view = make_problem(X, y).get_final_view("matrix")
    view.row_weights = np.random.default_rng(0).uniform(0.2, 2, 150)
    train_mask = np.arange(150) % 3 > 0
    model = get_base_classifier("logistic").fit_model(view, train_mask, {"C": C})
    reference = LogisticRegression(C=C, tol=1e-8, max_iter=999)
    reference.fit(view.X[train_mask], view.y[train_mask], view.row_weights[train_mask])
    probabilities = softmax(model.compute_scores(view.X), axis=1)
    assert probabilities == pytest.approx(reference.predict_proba(view.X), abs=0.005)


def test_kernel_ridge_scores_match_sklearn_on_scaled_columns():
    view, X_test = make_view_and_test_rows(class_count=3, train_row_count=300)
    model = fit_on_all_rows("kernel_ridge", view, {"ridge": 0.5})
    X_scaled = view.X * model.feature_scales
    targets = np.eye(3)[view.y]
    priors = targets.mean(axis=0)
    reference = KernelRidge(0.5, kernel="precomputed")
    reference.fit(np.exp(-cdist(X_scaled, X_scaled)), targets - priors)
    test_kernel = np.exp(-cdist(X_test * model.feature_scales, X_scaled))
    expected_scores = reference.predict(test_kernel) + priors
    assert model.compute_scores(X_test) == pytest.approx(expected_scores, abs=1e-4)


@pytest.mark.slow
def test_forest_error_matches_sklearn_cross_validation():
    X, y = make_blobs(1000, 8)
    expected_error = 1 - cross_val_score(RandomForestClassifier(random_state=0), X, y, cv=10).mean()
    error = evaluate_errors(X, y, classifiers="forest").forest
    assert error == pytest.approx(expected_error, abs=0.02)
