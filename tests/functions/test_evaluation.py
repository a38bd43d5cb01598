import random
import re
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.learning.metrics.scores import Scores
from dmrun.runner.execution import local_executor
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import compute_measure_values, get_notice_codes, make_blobs


def copy_caller_state(X, y):
    return X.copy(), y.copy(), np.random.get_state()[1].copy(), random.getstate()


@pytest.mark.slow
def test_measure_and_evaluate_have_no_side_effects(capfd):
    X, y = make_blobs()
    X[0, 0] = np.nan
    initial_state = copy_caller_state(X, y)
    dmrun.measure(X, y)
    result = dmrun.evaluate(X, y, classifiers="thesis,logistic")
    notice_index = get_notice_codes(result).index(NoticeCode.MISSING_VALUES)
    assert result.attrs["notices"][notice_index].startswith("data: 1 missing")
    np.testing.assert_equal(copy_caller_state(X, y), initial_state)
    assert capfd.readouterr() == ("", "")

    dmrun.evaluate(X, y, classifiers="nb", progress=True)
    assert capfd.readouterr() != ("", "")


def test_evaluate_prints_results_when_progress_is_set(capfd):
    result = dmrun.evaluate("iris", classifiers="nb,knn", progress=True)
    assert "iris: knn 0." in capfd.readouterr().err
    assert get_notice_codes(result)[0] is NoticeCode.DATASET_SHAPE
    assert result.attrs["notices"][0] == "iris: 150 rows, 4 features, 3 classes"


def test_evaluate_has_column_for_every_scalar_score():
    result = dmrun.evaluate("iris", classifiers="nb")
    score_names = {field.name for field in fields(Scores)} - {"fold_rows", "fold_errors"}
    assert set(result) == score_names | {
        "dataset",
        "classifier",
        "seconds",
        "note",
        "protocol",
        "fold_settings",
    }


@pytest.mark.slow
def test_evaluate_returns_same_scores_in_worker_processes():
    in_process_result = dmrun.evaluate("iris", classifiers="thesis")
    # A time limit requires worker processes.
    worker_result = dmrun.evaluate(["iris", "heart"], classifiers="thesis", time_limit=300)
    pd.testing.assert_frame_equal(
        in_process_result.drop(columns="seconds"), worker_result[:8].drop(columns="seconds")
    )


@pytest.mark.extended
def test_time_limit_stops_only_slow_classifier():
    result = dmrun.evaluate(*make_blobs(50_000, 20, 10), classifiers="boosting,nb", time_limit=2)
    assert result.error[0] < 0.8
    assert re.fullmatch("failed: .*time.*limit.* 2 s.*", result.note[1])


@pytest.mark.slow
def test_values_are_independent_of_thread_count(monkeypatch):
    X, y = make_blobs(1500, 12)

    def compute_values(core_count):
        monkeypatch.setattr(local_executor, "get_core_count", lambda: core_count)
        errors = dmrun.evaluate(X, y, classifiers="thesis").set_index("classifier").error
        return pd.concat([compute_measure_values(X, y), errors.sort_index()])

    pd.testing.assert_series_equal(compute_values(1), compute_values(3), check_exact=True)
