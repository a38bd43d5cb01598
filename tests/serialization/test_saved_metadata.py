"""A saved model keeps its labels, its parameters and the warnings about its estimate."""

import datetime
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, RepeatedStratifiedKFold

import dmrun
from dmrun.commands.classify import ClassifyRequest, classify_rows
from dmrun.datasets.option_types import ColumnOptions
from dmrun.learning.options import EvaluationOptions
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector
from tests.support.helpers import get_notice_codes, make_blobs

VALUES, CODES = make_blobs(60, 2, 2)
X = pd.DataFrame(VALUES, columns=["u", "v"])
X_LEAKY = X.assign(
    refund=CODES * 20.5 + VALUES[:, 0], site=np.arange(60) // 6, zone=np.arange(60) % 3
)
DATES = pd.to_datetime(["2024-01-01", "2024-07-01"])


def reload_model(model, directory):
    model.save(directory / "model.dmrun")
    return dmrun.load_model(directory / "model.dmrun")


@pytest.mark.parametrize(
    "labels",
    [
        pd.cut(CODES, 2),
        pd.IntervalIndex.from_breaks(pd.date_range("2024", periods=3))[CODES],
        DATES.date[CODES],
        DATES[CODES],
        DATES.tz_localize("Europe/Paris")[CODES],
        DATES.to_period("Q")[CODES],
        DATES.to_numpy("M8[ns]")[CODES],
        pd.to_timedelta(CODES, "h"),
        [datetime.time(code) for code in CODES],
        [Decimal(f"{code}.10") for code in CODES],
        [b"ab"[code:] for code in CODES],
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_round_trip_preserves_typed_labels(labels, tmp_path):
    y = pd.Series(labels)
    model = dmrun.Classifier("nb", folds=2, positive=y[1]).fit(X, y)
    loaded_model = reload_model(model, tmp_path)
    assert list(map(repr, loaded_model.classes_)) == list(map(repr, model.classes_))
    assert loaded_model.score(X, y) == np.mean(model.predict(X) == y) > 0.6
    assert clone(loaded_model).fit(X, y).scores_ == model.scores_


@pytest.mark.parametrize(
    "params",
    [
        {"ignore": "refund", "positive": 0, "metric": "f1", "random_state": 3},
        {"ignore": [3], "category": ("zone",), "keep": "site", "group": "none", "time": "none"},
        {"group": "site", "folds": GroupKFold(3)},
        {"folds": RepeatedStratifiedKFold(n_splits=2, n_repeats=2)},
        {"folds": [(np.arange(40), np.arange(40, 60))]},
        {"split": "zone"},
    ],
    ids=lambda params: "-".join(params),
)
def test_loaded_model_has_parameters_of_saved_model(params, tmp_path):
    model = dmrun.Classifier("nb", **params).fit(X_LEAKY, CODES)
    loaded_model = reload_model(model, tmp_path)
    assert repr(loaded_model.get_params()) == repr(model.get_params())
    assert clone(loaded_model).fit(X_LEAKY, CODES).scores_ == model.scores_


@pytest.mark.parametrize("has_header", [True, False])
def test_refit_of_model_from_command_ignores_same_column(has_header, cli):
    table = pd.concat([pd.Series(CODES, name="label"), X_LEAKY[["u", "refund", "v"]]], axis=1)
    table.to_csv("train.csv", index=False, header=has_header)
    options = [
        "--target",
        1,
        "--ignore",
        3,
        "--positive",
        0,
        "--folds",
        "sklearn.model_selection:KFold",
    ]
    cli("train", "train.csv", "-o", "model.dmrun", "--classifier", "nb", *options)
    model = dmrun.load_model("model.dmrun")
    assert model.ignore == (("refund",) if has_header else (2,))
    assert model.positive == 0
    assert clone(model).fit(table.iloc[:, 1:], CODES).error_ == model.error_


def collect_classify_notices(model_path, rows_path):
    listener = NoticeCollector()
    request = ClassifyRequest(training_source=str(model_path), inference_source=str(rows_path))
    classify_rows(request, ColumnOptions(), EvaluationOptions(folds=None), listener)
    return listener


def test_estimate_of_leaky_model_is_shown_with_its_warning_but_no_row_value(cli):
    table = X_LEAKY[["u", "refund"]].assign(label=CODES)
    table.to_csv("new.csv", index=False)
    table.loc[7, "u"] = 123456789
    table.to_csv("train.csv", index=False)
    assert "123456789" in cli("train", "train.csv", "-o", "model.dmrun", "--classifier", "nb").err

    listener = collect_classify_notices("model.dmrun", "new.csv")
    assert NoticeCode.TARGET_LEAKAGE in get_notice_codes(listener)
    assert not any("123456789" in notice.message for notice in listener.notices)
    with pytest.warns(dmrun.DataWarning) as records:
        dmrun.load_model("model.dmrun")
    assert [record.message.args[0].code for record in records] == [NoticeCode.TARGET_LEAKAGE]
    assert records[0].filename == __file__


def test_load_model_warns_only_of_leaky_model(tmp_path):
    with warnings.catch_warnings(action="error"):
        reload_model(dmrun.Classifier("nb").fit(X, CODES), tmp_path)
    with pytest.warns(dmrun.DataWarning):
        reload_model(dmrun.Classifier("nb").fit(X_LEAKY[["u", "refund"]], CODES), tmp_path)


def test_classify_shows_all_notices_of_model_without_marked_warnings():
    directory = Path(__file__).parents[1] / "fixtures" / "model_format_1"
    listener = collect_classify_notices(directory / "nb.dmrun", directory / "numeric.csv")
    stored_messages = dmrun.load_model(directory / "nb.dmrun").notices_
    assert stored_messages[0] in " ".join(notice.message for notice in listener.notices)
