import numpy as np
import pytest

import dmrun
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.result_notes import NOT_BETTER_THAN_BASELINE_MESSAGE
from dmrun.measures import MEASURES
from dmrun.runner.meta import prediction_service
from dmrun.runner.meta.atlas.tables import is_landmark
from dmrun.runner.meta.property_rules import PROPERTY_RULES
from dmrun.utils.notices import NoticeCode
from tests.support import synthetic_cases
from tests.support.helpers import get_notice_codes, make_blobs

pytestmark = pytest.mark.slow

DIABETES_FAMILY = "pima"


def get_explanation_text(predictions):
    return " ".join(predictions.attrs["explanation"])


def is_covered(predictions, classifier, true_value):
    row = predictions.set_index("classifier").loc[classifier]
    return row.low <= true_value <= row.high


@pytest.mark.parametrize("first_row_index", [0, 7])
def test_predict_excludes_family_of_dataset_even_with_rows_deleted(first_row_index, monkeypatch):
    dataset = load_dataset("diabetes")
    X = dataset.values[first_row_index:]
    y = dataset.labels[first_row_index:]
    assert DIABETES_FAMILY not in get_explanation_text(dmrun.predict(X, y))

    # Positive control: without the exclusion, the dataset's own file is among the nearest.
    predict_errors = prediction_service.AtlasPredictor.predict_errors
    monkeypatch.setattr(
        prediction_service.AtlasPredictor,
        "predict_errors",
        lambda predictor, measures, excluded_families: predict_errors(predictor, measures, []),
    )
    assert DIABETES_FAMILY in get_explanation_text(dmrun.predict(X, y))


@pytest.mark.parametrize("method", ["learned", "neighbours"])
def test_predict_sorts_auc_descending_and_covers_measured_value(method):
    X, y = make_blobs(400, 4, 2, class_separation=0.8)
    predictions = dmrun.predict(X, y, metric="auc", method=method)
    assert predictions.auc.is_monotonic_decreasing
    assert predictions.auc.between(predictions.low, predictions.high).all()
    measured_auc = dmrun.evaluate(X, y, metric="auc", classifiers="logistic").auc[0]
    assert is_covered(predictions, "logistic", measured_auc)


def test_predict_command_prints_recommendation_and_sorted_table(cli):
    text = " ".join(cli("predict", "diabetes").out.split())
    for phrase in ("Try ", "not significantly better than", "The blend", "most similar"):
        assert phrase in text
    # test_predict_excludes_family_of_dataset_even_with_rows_deleted has the positive control.
    assert DIABETES_FAMILY not in text
    table = cli("predict", "diabetes", "--format", "csv").frame()
    assert list(table)[:5] == ["dataset", "classifier", "error", "low", "high"]
    assert len(table) == 13
    assert table.error.is_monotonic_increasing
    assert table.error.between(table.low, table.high).all()
    assert table.chance_best.sum() == pytest.approx(1)


@pytest.mark.extended
@pytest.mark.parametrize("measures_only", [False, True])
def test_predict_detects_nonlinear_boundary_with_and_without_landmarks(measures_only, monkeypatch):
    input_names = set()
    predict_errors = prediction_service.AtlasPredictor.predict_errors

    def record_input_names(predictor, measures, excluded_families):
        input_names.update(measures.columns)
        return predict_errors(predictor, measures, excluded_families)

    monkeypatch.setattr(prediction_service.AtlasPredictor, "predict_errors", record_input_names)
    X = np.random.default_rng(0).normal(size=(600, 2))
    predictions = dmrun.predict(X, X[:, 0] * X[:, 1] > 0, measures_only=measures_only)
    assert input_names
    assert any(map(is_landmark, input_names)) != measures_only
    errors = predictions.set_index("classifier").error
    assert errors.svm < 0.15
    assert errors.logistic > 0.3


@pytest.mark.parametrize("measures_only", [False, True])
@pytest.mark.parametrize(
    ("case", "expected_phrase"),
    [
        ((synthetic_cases.make_xor,), "`c0` and `c1` appear to interact"),
        (
            (synthetic_cases.make_logistic, synthetic_cases.add_uniform_label_noise),
            "of the labels appear wrong",
        ),
        (
            (synthetic_cases.make_logistic, synthetic_cases.add_normal_nuisance_features),
            "appear uninformative",
        ),
        ((synthetic_cases.make_logistic, synthetic_cases.apply_log_normal_skew), "or skew in"),
        ((synthetic_cases.make_logistic,), "no structure that a linear model would miss"),
        ((synthetic_cases.make_random_labels,), "No feature is significantly associated"),
    ],
    ids=lambda value: synthetic_cases.get_case_name(value) if isinstance(value, tuple) else "",
)
def test_predict_gives_true_property_as_first_reason(case, expected_phrase, measures_only):
    table, y, _ = synthetic_cases.generate_case(case, 1000, 2, 0)
    predictions = dmrun.predict(table.X.sort_index(axis=1), y, measures_only=measures_only)
    sentences = [text for text in predictions.attrs["explanation"] if "is unlike" not in text]
    assert expected_phrase in sentences[1]


def test_property_rules_use_no_landmark():
    assert is_landmark("landmark_forest")
    # `is_landmark` is false for any name that is not registered.
    assert {rule.measure_name for rule in PROPERTY_RULES} <= MEASURES.keys()
    assert not any(is_landmark(rule.measure_name) for rule in PROPERTY_RULES)


def test_predict_warns_on_out_of_distribution_dataset():
    text = get_explanation_text(dmrun.predict(*make_blobs(12, 3, 2)))
    assert "is unlike the reference datasets: it has 12 rows" in text


def test_predict_extrapolates_for_large_dataset():
    X, y = make_blobs(20_000, 3, 2)
    predictions = dmrun.predict(X, y)
    assert "samples of 1,250 and 5,000 rows" in get_explanation_text(predictions)
    measured_error = dmrun.evaluate(X, y, classifiers="gauss").error[0]
    assert is_covered(predictions, "gauss", measured_error)


def test_predict_accounts_for_groups():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(size=(60, 5)), 10, axis=0)
    X += rng.normal(0, 0.01, X.shape)
    y = np.repeat(np.arange(60) % 2, 10)
    predictions = dmrun.predict(X, y, group=np.arange(600) // 10)
    # The labels are independent of X, and the effective sample size is 60 and not 600.
    assert predictions.error.min() > 0.33
    assert (predictions.high - predictions.low).min() > 0.15


def test_predict_warns_on_class_imbalance_and_supports_balanced_metric():
    X = np.random.default_rng(0).normal(size=(1000, 5))
    y = np.arange(1000) < 50
    predictions = dmrun.predict(X, y)
    assert predictions.note.str.contains(NOT_BETTER_THAN_BASELINE_MESSAGE).all()
    assert NoticeCode.CLASS_IMBALANCE in get_notice_codes(predictions)
    assert predictions.error.min() < 0.07
    assert dmrun.predict(X, y, metric="balanced").error.min() > 0.38


@pytest.mark.parametrize("method", ["learned", "neighbours"])
def test_predict_learns_from_store(method, quick_store):
    predictions = dmrun.predict("diabetes", store=quick_store, method=method)
    assert len(predictions) == 8
    assert predictions.error.between(0.15, 0.4).all()


@pytest.mark.parametrize("uses_store", [False, True])
def test_predict_with_thesis_method_names_nearest_dataset(uses_store, quick_store):
    store = quick_store if uses_store else None
    predictions = dmrun.predict(*make_blobs(80), method="thesis", store=store)
    assert len(predictions) == 8
    assert predictions.error.between(predictions.low, predictions.high).all()
    assert "like data, the nearest synthetic dataset" in get_explanation_text(predictions)
