"""Custom estimators receive the labels, weights and groups that scikit-learn would pass."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import AdaBoostClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeClassifier

import dmrun
from dmrun.runner.plugins.estimators import parse_class_keys
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.plugins.transforms import PluginTransform
from tests.support.helpers import make_blobs

X, CODES = make_blobs(120, 2, 2, class_separation=0.5)
GROUPS = np.arange(120) // 10
# The first column identifies each row's group.
X_GROUPED = np.c_[GROUPS, X]


class ConsecutiveLabelClassifier(GaussianNB):
    """A classifier that requires the labels 0 to n - 1, as XGBoost does."""

    def fit(self, X, y):
        assert np.unique(y).tolist() == list(range(len(set(y))))
        return super().fit(X, y)


class LeakDetector(ClassifierMixin, BaseEstimator):
    """A classifier that records whether it predicts rows of its training groups."""

    leaks: list[bool] = []  # noqa: RUF012

    def __init__(self, unused=0):
        self.unused = unused

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.groups_ = set(X[:, 0])
        return self

    def predict_proba(self, X):
        self.leaks.append(bool(self.groups_ & set(X[:, 0])))
        return np.full((len(X), 2), 0.5)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class GroupConsumer(GaussianNB):
    """A classifier that fails unless it receives the groups in the first column."""

    def fit(self, X, y, groups=None):
        assert len(set(zip(X[:, 0], groups))) == len(set(groups)) == len(set(X[:, 0]))
        return super().fit(X, y)


def fit_classifier(estimator, X, y, *, metric="error", **fit_params):
    options = {"scale": "none", "folds": 2, "time": "none", "group": "none", "metric": metric}
    return dmrun.Classifier(estimator, **options).fit(X, y, **fit_params)


def build_search(estimator, cv):
    return GridSearchCV(estimator, {"unused": [0]}, cv=cv, error_score="raise")


@pytest.mark.parametrize("first_code", [0, 1])
@pytest.mark.parametrize(
    ("labels", "estimator"),
    [
        ([0, 1], LogisticRegression(class_weight={0: 1, 1: 20})),
        ([False, True], LogisticRegression(class_weight={True: 20})),
        ([1, 2], LogisticRegression(class_weight={1: 20})),
        ([-1, 1], LogisticRegression(class_weight={-1: 5, 1: 1})),
        ([1.0, 2.0], LogisticRegression(class_weight={1: 1, 2: 5})),
        (["no", "yes"], make_pipeline(LogisticRegression(class_weight={"yes": 5}))),
        (["no", "yes"], GridSearchCV(LogisticRegression(), {"class_weight": [{"no": 5}]}, cv=2)),
        (["no", "yes"], DummyClassifier(strategy="constant", constant="yes")),
        ([2, 10], GaussianNB(priors=[0.9, 0.1])),
        (["a", "b"], LinearDiscriminantAnalysis(priors=[0.1, 0.9])),
    ],
)
def test_class_parameters_give_predictions_of_sklearn(labels, estimator, first_code):
    y = np.array(labels)[CODES][first_code:]
    expected = clone(estimator).fit(X[first_code:], y).predict(X)
    assert fit_classifier(estimator, X[first_code:], y).predict(X).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("labels", "scoring", "expected"),
    [
        ([1, 2], "f1", 1),
        ([1, 2], make_scorer(f1_score), 1),
        (["no", "yes"], make_scorer(f1_score, pos_label="no"), "no"),
        (["no", "yes"], "f1", "yes"),
    ],
)
def test_inner_scorer_uses_its_positive_class(labels, scoring, expected):
    grid = {"priors": [[0.0001, 0.9999], [0.9999, 0.0001]]}
    search = GridSearchCV(GaussianNB(), grid, scoring=scoring, cv=2)
    predictions = fit_classifier(search, X, np.array(labels)[CODES]).predict(X)
    assert np.mean(predictions == expected) > 0.9


@pytest.mark.parametrize("labels", [["yes", "no"], [10, 2], [2, 1]])
def test_labels_in_file_are_positions_in_sorted_order(labels, tmp_path):
    y = np.array(labels)[CODES]
    pd.DataFrame(X).add_prefix("f").assign(label=y).to_csv(tmp_path / "data.csv", index=False)
    classifiers = {
        "weighted": LogisticRegression(class_weight={0: 1, 1: 1000}),
        "consecutive": ConsecutiveLabelClassifier(priors=[0, 1]),
    }
    # Both always predict the last class, which is the only class of the test rows.
    test = (pd.DataFrame(X[:9]).add_prefix("f"), np.full(9, max(labels)))
    with np.errstate(divide="ignore"):
        results = dmrun.evaluate(tmp_path / "data.csv", classifiers=classifiers, folds=2, test=test)
    assert results.error.tolist() == [0, 0]


def test_integer_keys_of_toml_tables_are_parsed():
    params = {"svc__class_weight": {"-1": 1, "1": 5}, "class_weight": {"no": 2}, "other": {"1": 2}}
    assert parse_class_keys(params) == params | {"svc__class_weight": {-1: 1, 1: 5}}


@pytest.mark.parametrize(
    "resampler",
    [
        RandomOverSampler(sampling_strategy={"yes": 100}),
        RandomOverSampler(sampling_strategy={1: 100}),
        lambda X, y, value: (np.r_[X, X[y == 1][:40]], np.r_[y, np.ones(40)]),
    ],
)
def test_resampler_receives_sorted_or_named_classes(resampler):
    transform = PluginTransform("resampler", Plugin(in_memory_object=resampler), True)
    _, y = transform.resample_training_rows(X, CODES, ("yes", "no"), seed=0)
    assert np.bincount(y).tolist() == [100, 60]


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(SelectFromModel(RidgeClassifier(), threshold=0), GaussianNB()),
        make_pipeline(
            SelectFromModel(RidgeClassifier(class_weight="balanced"), threshold=0), GaussianNB()
        ),
        CalibratedClassifierCV(RidgeClassifier(class_weight="balanced"), cv=2),
        VotingClassifier([("a", LogisticRegression()), ("b", GaussianNB())], voting="soft"),
        VotingClassifier([("a", LogisticRegression(class_weight="balanced"))], voting="soft"),
        GridSearchCV(Pipeline([("last", RidgeClassifier())]), {"last": [RidgeClassifier()]}, cv=2),
        GridSearchCV(make_pipeline(RidgeClassifier()), {"ridgeclassifier__alpha": [1]}, cv=2),
        GaussianNB(priors=[0.5, 0.5]),
    ],
)
def test_balanced_metric_weights_final_predictions_once(estimator):
    y = np.arange(1000) < 60
    X = np.random.default_rng(0).normal(size=(1000, 1)) + 1.5 * y[:, None]
    model = fit_classifier(estimator, X, y, metric="balanced")
    # With equal class weights, the boundary is at 0.75.
    assert model.predict([[0.3], [1.2]]).tolist() == [False, True]


@pytest.mark.parametrize("is_routing_enabled", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        build_search(LeakDetector(), 3),
        build_search(LeakDetector(), None),
        build_search(LeakDetector(), RepeatedStratifiedKFold(n_splits=2, n_repeats=2)),
        build_search(LeakDetector(), GroupKFold(3)),
        build_search(LeakDetector(), LeaveOneGroupOut()),
        make_pipeline(StandardScaler(), make_pipeline(build_search(LeakDetector(), GroupKFold(3)))),
        CalibratedClassifierCV(LeakDetector(), cv=2),
        CalibratedClassifierCV(build_search(LeakDetector(), GroupKFold(2)), cv=2),
        GridSearchCV(build_search(LeakDetector(), 2), {"refit": [True]}, cv=2),
        StackingClassifier([("a", LeakDetector())], DummyClassifier(), cv=2),
    ],
)
def test_inner_splits_hold_out_groups(estimator, is_routing_enabled):
    LeakDetector.leaks.clear()
    with sklearn.config_context(enable_metadata_routing=is_routing_enabled):
        fit_classifier(estimator, X_GROUPED, CODES, groups=GROUPS)
    assert len(LeakDetector.leaks) > 2
    assert not any(LeakDetector.leaks)


@pytest.mark.parametrize("cv", [ShuffleSplit(2), 13], ids=["not_k_fold", "too_few_groups"])
def test_inner_splitter_that_cannot_be_grouped_is_unchanged(cv):
    LeakDetector.leaks.clear()
    fit_classifier(build_search(LeakDetector(), cv), X_GROUPED, CODES, groups=GROUPS)
    assert any(LeakDetector.leaks)


def test_copies_of_weighted_row_stay_in_one_inner_fold():
    LeakDetector.leaks.clear()
    X_unique = np.c_[np.arange(120), X]
    weights = np.resize([1, 1, 5], 120)
    fit_classifier(build_search(LeakDetector(), 3), X_unique, CODES, sample_weight=weights)
    assert LeakDetector.leaks
    assert not any(LeakDetector.leaks)


@pytest.mark.parametrize("is_routing_enabled", [False, True])
@pytest.mark.parametrize("sample_weight", [None, np.resize([1, 1, 3], 120)], ids=type)
@pytest.mark.parametrize(
    "estimator",
    [
        GroupConsumer(),
        make_pipeline(StandardScaler(), GroupConsumer()),
        GridSearchCV(GroupConsumer(), {"priors": [None]}, cv=2, error_score="raise"),
        GridSearchCV(GaussianNB(), {"priors": [None]}, cv=GroupKFold(2), error_score="raise"),
        make_sampling_pipeline(RandomOverSampler(), GaussianNB()),
    ],
)
def test_groups_and_weights_reach_nested_estimators(estimator, sample_weight, is_routing_enabled):
    with sklearn.config_context(enable_metadata_routing=is_routing_enabled):
        model = fit_classifier(
            estimator, X_GROUPED, CODES, groups=GROUPS, sample_weight=sample_weight
        )
    assert model.score(X_GROUPED, CODES) > 0.5


def test_nested_splitters_work_for_estimator_without_routing():
    calibrated = CalibratedClassifierCV(AdaBoostClassifier(n_estimators=1), cv=2)
    search = GridSearchCV(calibrated, {"method": ["sigmoid"]}, cv=GroupKFold(2))
    assert fit_classifier(search, X, CODES, groups=GROUPS).error_ < 0.7


def test_pipeline_receives_sample_weights_without_resampling():
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    model = fit_classifier(make_pipeline(GaussianNB()), X, CODES, sample_weight=weights)
    expected = GaussianNB().fit(X, CODES, sample_weight=weights).predict_proba(X)
    assert model.predict_proba(X) == pytest.approx(expected, abs=1e-4)


def test_inner_time_series_split_receives_rows_in_order():
    LeakDetector.leaks.clear()
    # Each inner split ends between two groups only if the rows are in order.
    search = build_search(LeakDetector(), TimeSeriesSplit(2, test_size=10))
    dmrun.Classifier(search, scale="none", folds=KFold(2), group="none").fit(X_GROUPED, CODES)
    assert LeakDetector.leaks
    assert not any(LeakDetector.leaks)


@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(
            KNeighborsClassifier(), {"n_neighbors": range(1, 12, 2)}, cv=KFold(2, shuffle=True)
        ),
        GridSearchCV(Pipeline([("last", GaussianNB())]), {"last": [ExtraTreeClassifier()]}, cv=2),
    ],
)
def test_inner_splitters_and_candidates_are_seeded(search):
    first_scores, second_scores = (fit_classifier(search, X, CODES).scores_ for _ in range(2))
    assert first_scores == second_scores
