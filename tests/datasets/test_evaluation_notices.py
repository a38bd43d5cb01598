"""Notices about the target and the features that reach the caller of `evaluate` or `fit`."""

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import get_notice_codes, make_blobs


def get_notice_message(results, code):
    return results.attrs["notices"][get_notice_codes(results).index(code)]


def test_target_leakage_is_reported_only_for_leaking_feature():
    X, y = make_blobs(200, class_count=2)
    frame = pd.DataFrame(X).assign(refund=y * 100 + X[:, 0], label=y)
    results = dmrun.evaluate(frame, classifiers="nb")
    assert "'refund'" in get_notice_message(results, NoticeCode.TARGET_LEAKAGE)
    iris_results = dmrun.evaluate("iris", classifiers="nb")
    assert NoticeCode.TARGET_LEAKAGE not in get_notice_codes(iris_results)


@pytest.mark.slow
def test_single_row_class_is_reported_and_all_classifiers_succeed():
    X, y = make_blobs(61, class_count=2, class_separation=6)
    labels = [*np.array(["a", "b"])[y[:-1]], "singleton"]
    results = dmrun.evaluate(X, labels)
    assert len(results) == len(CLASSIFIERS)
    assert results.error.max() < 0.15
    assert "'singleton' (1 row)" in get_notice_message(results, NoticeCode.RARE_CLASSES)


@pytest.mark.parametrize("min_age", [0, 18])
def test_consecutive_integers_are_excluded_only_if_named_as_row_index(min_age):
    noise = np.random.default_rng(0).normal(size=100)
    X = pd.DataFrame({"age": np.arange(min_age, min_age + 100), "noise": noise})
    y = X.age > 60
    assert dmrun.Classifier("tree").fit(X, y).error_ < 0.05
    X_with_index = X.rename(columns={"age": "row"})
    with pytest.warns(dmrun.DataWarning, match="'row'") as records:
        assert dmrun.Classifier("tree").fit(X_with_index, y).error_ > 0.2
    assert NoticeCode.COLUMNS_EXCLUDED in [record.message.args[0].code for record in records]
    assert dmrun.Classifier("tree", keep="row").fit(X_with_index, y).error_ < 0.05
