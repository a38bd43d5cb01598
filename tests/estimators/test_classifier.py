import pickle
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

import dmrun
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.metrics.scores import Scores
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import make_blobs


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "name",
    [
        name if name in ("nb", "tree") else pytest.param(name, marks=pytest.mark.extended)
        for name in CLASSIFIERS
    ],
)
def test_classifier_passes_sklearn_estimator_checks(name):
    reason = "duplicating a row changes the folds, but weighting it does not"
    expected_failures = {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }
    check_estimator(dmrun.Classifier(name), expected_failed_checks=expected_failures)


@pytest.mark.parametrize(
    "name", ["svm", "knn", "forest", "boosting", pytest.param("blend", marks=pytest.mark.slow)]
)
def test_fit_accepts_mixed_type_dataframe(name):
    X, y = make_blobs(200, 2, 2, class_separation=0.1)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(
        id=range(200), colour=np.array(["red", "blue"])[y], day=pd.date_range("2020", periods=200)
    )
    frame.loc[3, "a"] = np.nan
    with pytest.warns(dmrun.DataWarning) as warning_records:
        classifier = dmrun.Classifier(name).fit(frame, np.array(["z", "y"])[y])
    [notice] = [
        record.message.args[0]
        for record in warning_records
        if record.category is dmrun.DataWarning
        and record.message.args[0].code is NoticeCode.COLUMNS_EXCLUDED
    ]
    assert "'id'" in notice.message
    assert "row number" in notice.message

    classifier = pickle.loads(pickle.dumps(classifier))
    new_frame = frame[:3].assign(colour=["blue", "red", "unseen"])
    assert list(classifier.predict(new_frame)[:2]) == ["y", "z"]
    assert list(classifier.classes_) == ["y", "z"]
    assert notice.message in classifier.notices_


def test_error_attribute_equals_error_of_evaluate():
    X, y = make_blobs()
    expected_error = dmrun.evaluate(X, y, classifiers="mlp").error[0]
    assert dmrun.Classifier("mlp").fit(X, y).error_ == expected_error


def test_scores_attribute_includes_every_score():
    classifier = dmrun.Classifier("nb").fit(*make_blobs())
    assert list(classifier.scores_) == [field.name for field in fields(Scores)]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CLASSIFIERS, KNeighborsClassifier(9), GaussianNB()], ids=str)
def test_sample_weight_applies_to_training_and_error(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    y_true = X[:, 0] > 0
    # Most labels are inverted, so an unweighted model would learn the inverse of `y_true`.
    is_correct = rng.random(600) < 0.45
    y = np.where(is_correct, y_true, ~y_true)
    classifier = dmrun.Classifier(name).fit(X, y, sample_weight=np.where(is_correct, 1, 0.001))
    assert classifier.score(X, y_true) > 0.75
    assert classifier.error_ < 0.3


def test_column_options_produce_same_scores_as_evaluate():
    X, y = make_blobs(200)
    frame = pd.DataFrame(X).add_prefix("f").assign(zone=y * 7 % 3, site=np.arange(200) // 10)
    options = {"ignore": "f0", "category": ["zone"], "group": "site", "metric": "f1", "positive": 2}
    expected_scores = dmrun.evaluate(frame, y, classifiers="knn", **options).iloc[0]
    scores = dmrun.Classifier("knn", **options).fit(frame, y).scores_
    for column in ("f1", "low", "log_loss"):
        assert scores[column] == expected_scores[column]


@pytest.mark.parametrize(
    "labels",
    [
        ["1.1", "1.10", "2"],
        ["Polish", "polish", "?"],
        ["", "a b", "a  b"],
        ["inf", "1", "2"],
        [1, "1", "one"],
    ],
    ids=str,
)
def test_labels_are_used_as_given(labels):
    X, codes = make_blobs(class_separation=3)
    y = np.array(labels, object)[codes]
    model = dmrun.Classifier("nb", folds=2).fit(X, y)
    assert set(model.classes_) == set(labels)
    assert model.score(X, y) == np.mean(model.predict(X) == y) > 0.8


def test_test_set_keeps_labels_that_differ_in_case():
    X, codes = make_blobs(class_separation=3)
    y = np.array(["Polish", "polish", "?"])[codes]
    model = dmrun.Classifier("nb", folds=2).fit(X, y, test=(X, y))
    assert model.error_ == pytest.approx(1 - model.score(X, y))
    assert model.score(X, np.char.upper(y)) <= 1 / 3


@pytest.mark.parametrize(
    ("labels", "positive"), [([False, True], 1), ([True, False], 0), ([0, 1], np.True_)]
)
def test_positive_matches_equal_boolean_or_integer(labels, positive):
    X, codes = make_blobs()
    y = np.array(labels)[np.minimum(codes, 1)]
    expected = dmrun.Classifier("nb", positive=labels[1]).fit(X, y).scores_["f1"]
    assert dmrun.Classifier("nb", positive=positive).fit(X, y).scores_["f1"] == expected
    assert dmrun.evaluate(X, y, classifiers="nb", positive=positive).f1[0] == expected
    assert dmrun.Classifier("nb").fit(X, y).scores_["f1"] != expected


def test_version_attribute_equals_version_option(cli):
    assert cli("--version").out.split() == ["dmrun", dmrun.__version__]
