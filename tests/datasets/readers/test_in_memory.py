"""In-memory tables as input to the Python functions and the estimators."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline

import dmrun
from dmrun.datasets.loading import load_dataset
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import make_blobs
from tests.support.reference_tables import REFERENCE_FINGERPRINT, REFERENCE_FRAME, get_notice_params

ROW_INDICES = np.arange(60)
VALUES, CLASS_CODES = make_blobs(60, 2, 2, class_separation=4)
X = pd.DataFrame(VALUES, columns=["a", "b"])
Y = pd.Series(np.array(["no", "yes"])[CLASS_CODES])
PERMUTATION = np.random.default_rng(0).permutation(60)
X_KEYED = X.set_axis(ROW_INDICES + 100)


def shuffle_with_keys(values):
    """Return `values` with the index of `X_KEYED`, in another order."""
    return values.set_axis(X_KEYED.index).iloc[PERMUTATION]


INPUTS = {
    "shuffled labels": (X_KEYED, shuffle_with_keys(Y)),
    "DataFrame of labels": (X_KEYED, shuffle_with_keys(Y).to_frame()),
    "polars": (pl.from_pandas(X), pl.Series(list(Y))),
    "polars DataFrame of labels": (pl.from_pandas(X), pl.DataFrame({"y": list(Y)})),
    "arrow": (pa.table(X), pa.array(Y)),
    "record array": (X.to_records(index=False), list(Y)),
    "dict of columns": (X.to_dict("list"), Y.astype("category")),
    "list of dicts": (X.to_dict("records"), tuple(Y)),
    "string array": (VALUES.astype(str), Y.to_numpy(str)),
    "duplicate column names": (X.set_axis(["a", "a"], axis=1), Y),
    "named index": (X.rename_axis("row"), Y),
    "mixed-type labels": (X, Y.astype(object).replace("no", 0)),
    "nullable boolean labels": (X, (Y == "yes").astype("boolean")),
}


def evaluate_log_loss(*data, **options):
    return dmrun.evaluate(*data, classifiers="nb", **options).log_loss[0]


def fit_classifier(*data, **options):
    return dmrun.Classifier("nb", **options).fit(*data)


def get_warning_params(warning_records, code):
    notices = [
        record.message.args[0] for record in warning_records if record.category is dmrun.DataWarning
    ]
    return get_notice_params(notices, code)


@pytest.mark.parametrize("input_name", INPUTS)
def test_results_are_independent_of_input_type(input_name):
    table, labels = INPUTS[input_name]
    model = fit_classifier(table, labels)
    assert evaluate_log_loss(table, labels) == model.scores_["log_loss"] == evaluate_log_loss(X, Y)
    assert model.score(table, labels) == fit_classifier(X, Y).score(X, Y) > 0.9
    assert model.n_features_in_ == 2
    assert dmrun.FeatureSelector(1).fit_transform(table, labels).shape == (60, 1)
    X_resampled, y_resampled = dmrun.RowSelector("condense").fit_resample(table, labels)
    assert len(X_resampled) == len(y_resampled) < 30


def test_groups_and_weights_are_aligned_by_pandas_index():
    groups = pd.Series(ROW_INDICES // 3)
    expected_loss = evaluate_log_loss(X, Y, group=groups.to_numpy())
    assert (
        evaluate_log_loss(X_KEYED, Y.to_numpy(), group=shuffle_with_keys(groups)) == expected_loss
    )

    weights = pd.Series(ROW_INDICES + 1.0)
    expected_scores = dmrun.Classifier("nb").fit(X, Y, sample_weight=weights.to_numpy()).scores_
    model = fit_classifier(X_KEYED, Y.to_numpy(), shuffle_with_keys(weights))
    assert model.scores_ == expected_scores


@pytest.mark.parametrize("is_table_shuffled", [True, False])
@pytest.mark.parametrize("name", ["y", "groups", "time", "sample_weight"])
def test_default_index_in_another_order_is_rejected(name, is_table_shuffled):
    table = X.iloc[PERMUTATION] if is_table_shuffled else X
    values = Y if name == "y" else pd.Series(ROW_INDICES + 1)
    arguments = {"y": Y.to_numpy(), name: values if is_table_shuffled else values[PERMUTATION]}
    with pytest.raises(dmrun.InputError, match=r"to_numpy\(\).*loc\[X.index\]"):
        dmrun.Classifier("nb").fit(table, **arguments)


def test_both_remedies_for_ambiguous_pairing_give_true_labels():
    table = X.iloc[PERMUTATION]
    reset_labels = Y[PERMUTATION].reset_index(drop=True)
    expected_loss = evaluate_log_loss(table, Y[PERMUTATION])
    assert evaluate_log_loss(table, reset_labels.to_numpy()) == expected_loss
    assert evaluate_log_loss(table, Y.loc[table.index]) == expected_loss


def test_functions_merge_spellings_of_labels_as_commands_do():
    assert evaluate_log_loss(X, Y.where(Y.index < 50, Y.str.upper())) == evaluate_log_loss(X, Y)


@pytest.mark.parametrize("index", [ROW_INDICES + 1, ROW_INDICES // 2])
@pytest.mark.parametrize("function", [evaluate_log_loss, fit_classifier])
def test_mismatched_pandas_indexes_are_rejected(function, index):
    with pytest.raises(dmrun.InputError, match="different pandas indexes"):
        function(X, Y.set_axis(index))


def test_pandas_index_defines_groups_in_memory_and_in_parquet(tmp_path):
    groups = ROW_INDICES // 3
    frame = X.assign(label=Y).set_axis(pd.Index(groups * 7, name="patient_id"))
    frame.to_parquet(tmp_path / "data")
    expected_loss = evaluate_log_loss(X, Y, group=groups)
    assert evaluate_log_loss(frame) == expected_loss
    assert evaluate_log_loss(tmp_path / "data") == expected_loss


def test_datetime_index_can_be_the_time_column_but_not_a_feature():
    frame = X.assign(label=Y).set_axis(pd.date_range("2024", periods=60, name="day"))
    assert evaluate_log_loss(frame, time="day") == evaluate_log_loss(X, Y, time=ROW_INDICES)
    assert evaluate_log_loss(frame, time="none") == evaluate_log_loss(X, Y)


def test_numeric_column_name_is_matched_before_position():
    frame = pd.DataFrame({0: X.a, 1: X.b, 2: Y})
    expected_loss = evaluate_log_loss(X, Y)
    assert evaluate_log_loss(frame, target=2) == expected_loss
    assert evaluate_log_loss(frame, np.int64(2)) == expected_loss
    assert evaluate_log_loss(X.set_axis([3, 4], axis=1), Y) == expected_loss


def test_masked_elements_are_missing_values():
    masked_values = np.ma.masked_greater(VALUES, 2)
    expected_loss = evaluate_log_loss(masked_values.filled(np.nan), Y)
    assert evaluate_log_loss(masked_values, Y) == expected_loss
    assert fit_classifier(masked_values, Y).scores_["log_loss"] == expected_loss
    assert evaluate_log_loss(X, Y) != expected_loss


def test_evaluate_accepts_time_series_split():
    assert 0 < evaluate_log_loss(X, Y, folds=TimeSeriesSplit()) < 0.5


@pytest.mark.parametrize(
    ("labels", "dtype_kind"),
    [((Y == "yes").astype("boolean"), "b"), (pd.Series(CLASS_CODES, dtype="Int64"), "i"), (Y, "O")],
)
def test_missing_labels_are_excluded_without_changing_the_dtype(labels, dtype_kind):
    labels = labels.where(labels.index > 4)
    with pytest.warns(dmrun.DataWarning) as warning_records:
        model = fit_classifier(X, labels)
    [params] = get_warning_params(warning_records, NoticeCode.UNLABELLED_ROWS_EXCLUDED)
    assert params["row_count"] == 5
    expected_loss = evaluate_log_loss(X[5:], labels[5:])
    assert model.scores_["log_loss"] == evaluate_log_loss(X, labels) == expected_loss
    assert model.predict(X).dtype.kind == model.classes_.dtype.kind == dtype_kind

    with pytest.warns(dmrun.DataWarning):
        _, y_resampled = dmrun.RowSelector().fit_resample(X, labels)
    assert labels.isna().any()
    assert not y_resampled.isna().any()


def test_predict_matches_columns_by_name_and_validates_them():
    frame = X.assign(town=np.resize(["p", "q", "r"], 60))
    reordered_frame = pl.from_pandas(frame[["town", "b", "a"]].assign(extra=1))
    with warnings.catch_warnings(action="error"):
        model = fit_classifier(frame, Y)
        assert (model.predict_proba(reordered_frame) == model.predict_proba(frame)).all()
        with pytest.raises(dmrun.DataWarning) as error_info:
            model.predict(frame.assign(town="z"))
    notice = error_info.value.args[0]
    assert notice.code is NoticeCode.UNSEEN_CATEGORIES
    assert notice.params["feature_names"] == ["town"]
    with pytest.raises(dmrun.InputError, match="column 'town' is missing"):
        model.predict(X)


def test_feature_selector_encodes_categories_for_the_next_pipeline_step():
    towns = np.where(CLASS_CODES, "p", np.resize(["q", "q", "r"], 60))
    frame = X.assign(a=X.a[PERMUTATION].to_numpy(), b=0.5, town=towns)
    pipeline = make_pipeline(dmrun.FeatureSelector(1), LogisticRegression()).fit(frame, Y)
    assert pipeline.score(frame[["town", "a", "b"]], Y) == 1
    assert list(pipeline[0].get_feature_names_out()) == ["town=q", "town=p", "town=r"]
    unencoded_frame = dmrun.FeatureSelector(1, encode=False).fit_transform(frame, Y)
    assert list(unencoded_frame.town) == list(frame.town)


def test_feature_selector_names_encoded_columns_by_input_features():
    towns = np.where(CLASS_CODES, "p", np.resize(["q", "q", "r"], 60))
    selector = dmrun.FeatureSelector(1).fit(
        np.c_[np.resize(["u", "u", "u", "v", "v"], 60), towns], Y
    )
    assert list(selector.get_feature_names_out(["a", "town"])) == ["town=q", "town=p", "town=r"]


def test_transform_does_not_require_the_groups_passed_to_fit():
    selector = dmrun.FeatureSelector(1).fit(VALUES, Y, groups=ROW_INDICES // 3)
    assert (selector.transform(VALUES) == VALUES[:, selector.order_]).all()


@pytest.mark.parametrize(
    ("function", "suggestion"),
    [
        (lambda: dmrun.competence(metric="eror"), "error"),
        (lambda: dmrun.predict("iris", metric="eror"), "error"),
        (lambda: dmrun.measure("iris", by="featur"), "feature"),
        (lambda: dmrun.hardness("iris", scale="robus"), "robust"),
        (lambda: fit_classifier(X, Y, metric="eror"), "error"),
        (lambda: dmrun.FeatureSelector(direction="foward").fit(X, Y), "forward"),
    ],
)
def test_misspelled_option_value_is_rejected_with_a_suggestion(function, suggestion):
    with pytest.raises(dmrun.InputError, match=f"Did you mean '{suggestion}'"):
        function()


@pytest.mark.filterwarnings("error::polars.exceptions.PerformanceWarning")
def test_lazy_frame_equals_its_collected_frame():
    frame = pl.from_pandas(REFERENCE_FRAME)
    assert load_dataset(frame.lazy()).fingerprint == REFERENCE_FINGERPRINT
    X = frame.drop("kind")
    assert load_dataset(X.lazy(), frame.lazy().select("kind")).fingerprint == REFERENCE_FINGERPRINT
    model = dmrun.Classifier("nb").fit(X.lazy(), frame["kind"])
    assert list(model.feature_names_in_) == X.columns
    np.testing.assert_array_equal(model.predict_proba(X.lazy()), model.predict_proba(X))
