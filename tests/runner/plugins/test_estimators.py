"""Custom scikit-learn estimators as classifiers."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import dmrun
from dmrun.runner.plugins.code_bundle import BUNDLE_DIRECTORY_PREFIX
from tests.support.helpers import evaluate_errors, make_blobs, run_dmrun

PIPELINE_SOURCE = """
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

pipeline = make_pipeline(RidgeClassifier())
"""
SIDE_EFFECT_SOURCE = """
import ctypes, sys
from sklearn.linear_model import RidgeClassifier

print("imported")

class Verbose(RidgeClassifier):
    def fit(self, X, y):
        print("fitting")
        ctypes.CDLL(None).puts(b"from compiled code")
        return super().fit(X, y)

class Exiting(RidgeClassifier):
    def fit(self, X, y):
        sys.exit(0)
"""


class PostprocessedRidge(RidgeClassifier):
    """A classifier that predicts `postprocess` of its decision function."""

    def __init__(self, postprocess=None):
        super().__init__()
        self.postprocess = postprocess

    def predict(self, X):
        return self.postprocess(self.decision_function(X))


class UnweightedRidge(BaseEstimator):
    """A classifier that supports neither `class_weight` nor `sample_weight`."""

    def fit(self, X, y):
        self.model_ = RidgeClassifier().fit(X, y)

    def predict(self, X):
        return self.model_.predict(X)


@pytest.mark.slow
def test_instances_classes_and_import_paths_have_equal_errors(tmp_path, monkeypatch):
    class LocalRidge(RidgeClassifier):
        """A class that other processes cannot import."""

    monkeypatch.chdir(tmp_path)
    (tmp_path / "custom.py").write_text(PIPELINE_SOURCE)
    pipeline = make_pipeline(RidgeClassifier())
    classifiers = [LocalRidge(), RidgeClassifier, pipeline, pipeline, "custom:pipeline,nb"]
    errors = evaluate_errors("heart", classifiers=classifiers)
    custom_names = ["LocalRidge", "RidgeClassifier", "Pipeline", "Pipeline'", "custom:pipeline"]
    assert set(errors.index) == {*custom_names, "nb"}
    assert errors[custom_names].nunique() == 1
    assert errors["nb"] == evaluate_errors("heart", classifiers="nb")["nb"]
    assert evaluate_errors("heart", classifiers=pipeline)["Pipeline"] == errors["LocalRidge"]


def test_evaluate_does_not_fit_estimator_argument():
    X, y = make_blobs()
    pipeline = make_pipeline(RidgeClassifier())
    dmrun.evaluate(X, y, classifiers=pipeline)
    assert not hasattr(pipeline[-1], "coef_")
    pipeline.fit(X, y)
    assert hasattr(pipeline[-1], "coef_")


def test_mapping_keys_name_classifiers():
    classifiers = {"centroid": NearestCentroid(), "": "nb", "baseline": "nb", "svm": "gauss"}
    errors = evaluate_errors("iris", classifiers=classifiers)
    assert set(errors.index) == {"centroid", "nb", "baseline", "svm'"}
    assert errors["baseline"] == errors["nb"]


@pytest.mark.extended
def test_cli_runs_plugin_on_glob_pattern_and_removes_bundles(tmp_path):
    (tmp_path / "custom.py").write_text(PIPELINE_SOURCE + "print(__file__)")
    for seed in range(2):
        arguments = ("gaussian", "sd=0.05", "--seed", seed, "-o", f"{seed}.csv")
        run_dmrun("generate", *arguments, cwd=tmp_path)
    temporary_directory = tmp_path / "temp"
    temporary_directory.mkdir()
    arguments = ("evaluate", "*.csv", "--classifiers", "custom:pipeline", "--time-limit", 100)
    process = run_dmrun(*arguments, cwd=tmp_path, env={"TMPDIR": str(temporary_directory)})
    # The module prints its path, which shows that a bundle was extracted in TMPDIR.
    assert str(temporary_directory / BUNDLE_DIRECTORY_PREFIX) in process.stderr
    assert not list(temporary_directory.iterdir())
    rows = [line.split()[:2] for line in process.stdout.splitlines()[2:]]
    assert rows == [["0", "custom:pipeline"], ["1", "custom:pipeline"]]

    arguments = ("classify", "0.csv", "0.csv", "--classifier", "custom:pipeline")
    assert len(run_dmrun(*arguments, cwd=tmp_path).stdout.splitlines()) == 302


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"classifiers": [3]}, "cannot construct an estimator"),
        ({"classifiers": [dict]}, "fit and predict methods, but got dict"),
        ({"classifiers": {"pair": "nb,svm"}}, "must name one classifier"),
        ({"classifiers": []}, "at least one classifier"),
        ({"classifiers": "__main__:Custom"}, "cannot import '__main__:Custom'"),
        ({"classifiers": "nb", "raw": True}, "raw=True requires a custom estimator"),
        ({"classifiers": NearestCentroid(), "time_limit": 5}, "time.limit"),
    ],
)
def test_evaluate_rejects_invalid_classifiers(options, expected_message):
    with pytest.raises(dmrun.InputError, match=expected_message):
        dmrun.evaluate("iris", **options)


@pytest.mark.parametrize(
    ("postprocess", "expected_pattern"),
    [
        (lambda margins: 1 / (1 + np.exp(-margins)), r"predict.* 0\.\d"),
        (np.sign, "predict.* -1"),
        (lambda margins: np.c_[margins < 0, margins > 0], r"shape \(\d+, 2\)"),
        (lambda margins: sys.exit(0), r"sys\.exit\(0\)"),
    ],
)
def test_invalid_predictions_are_reported_as_failure(postprocess, expected_pattern):
    classifiers = {"invalid": PostprocessedRidge(postprocess), "nb": "nb"}
    results = dmrun.evaluate("heart", classifiers=classifiers).set_index("classifier")
    assert re.search(expected_pattern, results.note["invalid"])
    assert results.error.isna().to_dict() == {"invalid": True, "nb": False}


@pytest.mark.parametrize(
    "estimator", [DecisionTreeRegressor(), make_pipeline(DecisionTreeRegressor())]
)
def test_regressor_with_integer_predictions_is_rejected(estimator):
    with pytest.raises(dmrun.InputError, match=r"custom: .* is a regressor"):
        dmrun.evaluate("heart", classifiers={"custom": estimator})


@pytest.mark.slow
def test_balanced_metric_reweights_estimators_without_class_weight():
    y = np.arange(1000) < 40
    X = np.random.default_rng(0).normal(size=(1000, 2)) + 1.4 * y[:, None]
    classifiers = [LinearDiscriminantAnalysis(), UnweightedRidge(), RidgeClassifier()]
    default_results = dmrun.evaluate(X, y, classifiers=classifiers)
    balanced_results = dmrun.evaluate(X, y, classifiers=classifiers, metric="balanced")
    assert default_results.balanced_error.min() > 0.3
    assert balanced_results.balanced_error.max() < 0.21


@pytest.mark.extended
def test_estimator_output_is_redirected_to_stderr(tmp_path):
    (tmp_path / "custom.py").write_text(SIDE_EFFECT_SOURCE)
    arguments = ("evaluate", "iris", "--classifiers", "custom:Verbose", "--format", "csv")
    process = run_dmrun(*arguments, cwd=tmp_path)
    assert [line.split(",")[0] for line in process.stdout.splitlines()] == ["dataset", "iris"]
    assert "from compiled code" in process.stderr
    arguments = ("classify", "iris", "iris", "--classifier", "custom:Verbose", "--format", "csv")
    assert len(run_dmrun(*arguments, cwd=tmp_path).stdout.splitlines()) == 151


@pytest.mark.slow
def test_classify_reports_sys_exit_in_estimator(tmp_path):
    (tmp_path / "custom.py").write_text(SIDE_EFFECT_SOURCE)
    arguments = ("classify", "iris", "iris", "--classifier", "custom:Exiting")
    process = run_dmrun(*arguments, cwd=tmp_path, expected_returncode=2)
    assert re.search(r"custom:Exiting.*sys\.exit\(0\)", process.stderr)


@pytest.mark.slow
def test_raw_option_passes_unencoded_dataframe_to_pipeline():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": rng.choice(["a", "b", None], 200), "size": rng.normal(50, 9, 200)})
    X["day"] = pd.Timestamp("2024-03-01 12:30") + pd.to_timedelta(rng.permutation(200), "D")
    y = (X.town == "a") ^ (rng.random(200) < 0.2)
    received_frames = []

    def record_frame(frame):
        received_frames.append(frame)
        return frame

    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["town"]), (StandardScaler(), ["size"])
    )
    pipeline = make_pipeline(FunctionTransformer(record_frame), encoder, LogisticRegression())
    splitter = KFold(5)
    errors = evaluate_errors(X, y, classifiers=[pipeline, "nb"], raw=True, folds=splitter)
    assert set(received_frames[0].day) <= set(X.day)
    assert set(received_frames[0]["size"]) <= set(X["size"])
    expected_error = 1 - cross_val_score(pipeline, X, y, cv=splitter).mean()
    assert errors["Pipeline"] == pytest.approx(expected_error)

    dmrun.Classifier(pipeline, raw=True).fit(X, y).predict(X[:1].assign(town="new"))
    assert list(received_frames[-1].town) == ["new"]
    # Without `raw`, the pipeline receives an array and cannot select columns by name.
    assert "failed" in dmrun.evaluate(X, y, classifiers=pipeline).note[0]
