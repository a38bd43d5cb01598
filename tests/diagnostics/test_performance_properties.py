import numpy as np
import pytest

import dmrun
from tests.support import synthetic_cases
from tests.support.explanations import explain_by_property, get_summary_text

pytestmark = pytest.mark.slow


@pytest.mark.extended
def test_error_floor_reflects_concept_drift_under_forward_validation():
    features = np.random.default_rng(0).normal(size=(800, 3))
    time = np.arange(800)
    is_inverted = (time >= 700) ^ ((time // 100 % 2 == 0) & (time > 300))
    y = (features[:, 0] > 0) ^ is_inverted
    X = np.c_[features, time]
    assert explain_by_property(X, y, time="none", keep=4).value["error_floor"] < 0.15
    assert explain_by_property(X, y, time=time, keep=4).value["error_floor"] > 0.3


def test_explain_reports_values_in_requested_metric():
    table, y, _ = synthetic_cases.generate_case((synthetic_cases.make_rings,), 800, 2, seed=0)
    results = explain_by_property(table.X, y, metric="auc")
    evaluation = dmrun.evaluate(table.X, y, classifiers="blend,logistic", metric="auc")
    blend_auc, logistic_auc = evaluation.auc
    assert f"AUC on new data is {blend_auc:.3f}" in get_summary_text(results)
    assert results.value["curved_boundary"] == pytest.approx(blend_auc - logistic_auc, abs=0.06)
    assert blend_auc <= results.value["error_floor"] <= 1


def test_summary_reports_auc_when_rare_class_error_matches_baseline():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    results = explain_by_property(X, X[:, 0] + rng.normal(size=1500) > 3)
    assert "rank the rows better than chance (AUC 0.9" in get_summary_text(results)
    assert results.at["useful_columns", "columns"] == ["x1"]


@pytest.mark.extended
def test_few_rows_predicts_gain_from_four_times_as_many_rows():
    table, y, _ = synthetic_cases.generate_case((synthetic_cases.make_xor,), 6000, 4, seed=0)
    X = table.X

    def compute_test_error(train_row_count):
        model = dmrun.Classifier().fit(X[:train_row_count], y[:train_row_count])
        return 1 - model.score(X[3000:], y[3000:])

    expected_gain = compute_test_error(500) - compute_test_error(2000)
    result = explain_by_property(X[:500], y[:500]).loc["few_rows"]
    assert result.found
    assert result.value == pytest.approx(expected_gain, rel=0.5)
