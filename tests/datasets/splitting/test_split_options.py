"""The options `time`, `test`, `split` and `folds`, in Python and on the command line."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import dmrun
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import evaluate_errors, get_notice_codes, make_blobs

DAYS_PER_RUN = 15
FORWARD_VALIDATION_CODES = {NoticeCode.DRIFT_DETECTED, NoticeCode.FORWARD_VALIDATION}


def make_autocorrelated_frame(row_count):
    """Return daily rows with a random label per run of days, which adjacent rows leak."""
    rng = np.random.default_rng(0)
    labels = rng.choice(["no", "yes"], row_count // DAYS_PER_RUN).repeat(DAYS_PER_RUN)
    dates = pd.date_range("2015-01-01", periods=row_count)
    return pd.DataFrame({"date": dates, "temp": rng.normal(size=row_count), "label": labels})


def make_blob_frame(row_count=300):
    X, y = make_blobs(row_count)
    return pd.DataFrame(X).add_prefix("f").assign(label=np.array(["a", "b", "c"])[y])


def evaluate_one_nn(*arguments, **options):
    classifiers = {"one_nn": KNeighborsClassifier(1)}
    return evaluate_errors(*arguments, classifiers=classifiers, scale="none", **options).one_nn


def parse_estimates(output):
    """Return each value in `output` that is followed by a 95% interval."""
    return [float(value) for value in re.findall(r"(\d\.\d{3})\s+\(95%", output)]


@pytest.mark.slow
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_drift_selects_forward_validation_by_default(is_shuffled, cli):
    frame = make_autocorrelated_frame(1500)
    train_frame = frame[:1000].sample(frac=1, random_state=0) if is_shuffled else frame[:1000]
    train_frame.to_csv("a.csv")
    frame[1000:].to_csv("later.csv")
    assert evaluate_errors("a.csv", classifiers="tree", time="none").tree < 0.15
    results = dmrun.evaluate("a.csv", classifiers="tree")
    assert results.error[0] == pytest.approx(0.5, abs=0.1)
    assert NoticeCode.DRIFT_DETECTED in get_notice_codes(results)

    stderr = cli("classify", "a.csv", "later.csv", "--classifier", "tree").err
    assert re.search(r"forward.*'date'|'date'.*forward", stderr)
    cv_estimate, test_error = parse_estimates(stderr)
    assert cv_estimate == pytest.approx(test_error, abs=0.1)


@pytest.mark.parametrize("column_name", ["born", "seen"])
def test_date_without_drift_does_not_select_forward_validation(column_name):
    frame = make_blob_frame(600)
    days = np.random.default_rng(0).integers(20_000, size=600)
    if column_name == "born":
        # A birth date can predict the label without being the order of observation.
        frame.loc[days < 6000, "label"] = "a"
    frame[column_name] = pd.Timestamp("1950") + pd.to_timedelta(days, "D")
    results = dmrun.evaluate(frame, classifiers="nb")
    assert not FORWARD_VALIDATION_CODES & set(get_notice_codes(results))
    assert results.error[0] == evaluate_errors(frame, classifiers="nb", time="none").nb
    forward_results = dmrun.evaluate(frame, classifiers="nb", time=column_name)
    assert FORWARD_VALIDATION_CODES & set(get_notice_codes(forward_results))


def test_date_that_determines_label_remains_feature_in_forward_validation():
    rng = np.random.default_rng(0)
    dates = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(360, size=200), "D")
    X = pd.DataFrame({"day": dates, "noise": rng.normal(size=200)})
    y = dates.month > 6
    with pytest.warns(dmrun.DataWarning) as records:
        model = dmrun.Classifier("tree").fit(X, y)
    assert NoticeCode.DRIFT_DETECTED in [record.message.args[0].code for record in records]
    assert model.score(X.assign(noise=0), y) == 1


@pytest.mark.slow
def test_test_option_and_split_column_score_final_model(cli):
    frame = make_blob_frame()
    X = frame.drop(columns="label")
    y = frame.label
    model = dmrun.Classifier("svm").fit(X[:200], y[:200], test=(X[200:], y[200:]))
    expected_error = 1 - model.score(X[200:], y[200:])
    assert model.error_ == pytest.approx(expected_error)
    assert model.best_params_ == dmrun.Classifier("svm").fit(X[:200], y[:200]).best_params_

    frame[:200].to_csv("train.csv", index=False)
    frame[200:].iloc[:, ::-1].to_csv("test.csv", index=False)
    frame.assign(subset=["train"] * 200 + ["Test"] * 100).to_csv("both.csv", index=False)
    for arguments in (("train.csv", "--test", "test.csv"), ("both.csv", "--split", "subset")):
        results = cli("evaluate", *arguments, "--classifiers", "svm", "--format", "csv").frame()
        assert results.error[0] == pytest.approx(expected_error)
    stderr = cli("classify", "train.csv", "test.csv", "--classifier", "svm").err
    assert re.search(rf"\b100 labelled rows.* {expected_error:.3f}", stderr)


def test_split_column_of_fold_ids_matches_sklearn_predefined_split():
    frame = make_blob_frame().assign(fold=np.arange(300) // 100)
    X = frame.iloc[:, :4]
    splitter = PredefinedSplit(frame.fold)
    accuracies = cross_val_score(KNeighborsClassifier(1), X, frame.label, cv=splitter)
    expected_error = pytest.approx(1 - accuracies.mean())
    assert evaluate_one_nn(frame, split="fold") == expected_error
    assert evaluate_one_nn(X, frame.label, split=frame.fold) == expected_error


def test_default_positive_class_does_not_depend_on_test_rows_of_split_column():
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=100)})
    frame["subset"] = ["train"] * 50 + ["test"] * 50
    frame["label"] = ["a"] * 20 + ["b"] * 40 + ["a"] * 40
    dataset = load_dataset(frame, column_options=ColumnOptions(split="subset"))
    assert dataset.class_names[dataset.test_data.positive_class_index] == "a"


def test_fold_indices_count_unlabelled_rows():
    frame = make_blob_frame()
    partly_labelled_frame = frame.assign(label=[None] * 30 + list(frame.label[30:]))
    error = evaluate_one_nn(partly_labelled_frame, folds=[(np.arange(200), np.arange(200, 300))])
    expected_error = evaluate_one_nn(frame[30:], folds=[(np.arange(170), np.arange(170, 270))])
    assert error == expected_error


@pytest.mark.slow
@pytest.mark.parametrize("command", ["select-features", "select-rows"])
def test_selection_commands_use_requested_splits(command, cli):
    frame = make_autocorrelated_frame(900).drop(columns="date")
    frame = frame.assign(day=np.arange(900), subset=["train"] * 600 + ["test"] * 300)
    frame.to_csv("a.csv", index=False)

    def compute_error_after_selection(*options):
        (error,) = parse_estimates(cli(command, "a.csv", *options).out)
        return error

    assert compute_error_after_selection("--ignore", "subset", "--time", "none") < 0.3
    assert compute_error_after_selection("--split", "subset", "--output", "out.csv") > 0.35
    assert (pd.read_csv("out.csv").subset == "test").sum() == 300
    time_options = ("--time", "day", "--keep", "day")
    assert compute_error_after_selection("--ignore", "subset", *time_options) > 0.35
    splitter_options = ("--folds", "sklearn.model_selection:TimeSeriesSplit")
    assert compute_error_after_selection("--ignore", "subset", *splitter_options) > 0.35


@pytest.mark.parametrize(
    ("options", "expected_substrings"),
    [
        ({"folds": [([0, 1], [999])]}, ["folds", "999", "300"]),
        ({"folds": KFold(), "time": "f0"}, ["time", "folds"]),
        ({"time": np.resize(["early", "late"], 300)}, ["time", "'early'"]),
        ({"time": np.ones(300)}, ["time column"]),
        ({"time": "f0", "group": np.arange(300) % 3}, ["group", "'f0'"]),
        ({"split": np.resize(["train", "valid", "test"], 300)}, ["split", "'valid'"]),
        ({"split": np.resize(["train", "test", None], 300)}, ["split", "row 3"]),
        ({"test": make_blob_frame().drop(columns="label")}, ["'label'"]),
        ({"test": make_blob_frame().assign(label="z")}, ["test", "(z)"]),
        ({"positive": "d"}, ["positive", "'d'"]),
        ({"metric": "acu"}, ["'acu'", "Did you mean 'auc'"]),
    ],
)
def test_evaluate_rejects_invalid_option(options, expected_substrings):
    with pytest.raises(dmrun.InputError) as error_info:
        dmrun.evaluate(make_blob_frame(), classifiers="nb", **options)
    for substring in expected_substrings:
        assert substring in str(error_info.value)
