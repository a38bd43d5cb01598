"""Detection of numbers that denote a missing value, and their use for new rows."""

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.datasets.inference_input import parse_inference_rows
from dmrun.datasets.loading import load_dataset, load_inference_table
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.parsing.sentinels import find_sentinel_values
from dmrun.utils.notices import NoticeCode
from tests.support.reference_tables import get_notice_params

ROW_COUNT = 300
MEASUREMENTS = {
    "concentration": lambda rng: rng.normal(50, 15, ROW_COUNT).round(1),
    "temperature": lambda rng: rng.normal(5, 8, ROW_COUNT).round(1),
    "age": lambda rng: rng.integers(18, 91, ROW_COUNT),
    "rating": lambda rng: rng.integers(1, 6, ROW_COUNT),
    "indicator": lambda rng: rng.integers(0, 2, ROW_COUNT),
    "year": lambda rng: rng.integers(1990, 2021, ROW_COUNT),
    "income": lambda rng: rng.lognormal(10, 1, ROW_COUNT).round(),
    "duration": lambda rng: rng.exponential(10, ROW_COUNT).round(),
}
HEAVY_TAILS = {
    "pareto": lambda rng, size: rng.pareto(rng.uniform(0.4, 3), size),
    "lognormal": lambda rng, size: rng.lognormal(0, rng.uniform(0.5, 3), size),
    "weibull": lambda rng, size: rng.weibull(rng.uniform(0.3, 2), size),
    "cauchy": lambda rng, size: rng.standard_cauchy(size),
    "student": lambda rng, size: rng.standard_t(2, size),
    "zipf": lambda rng, size: rng.zipf(rng.uniform(1.5, 3), size),
    "zero_inflated": lambda rng, size: rng.lognormal(1, 1.5, size) * (rng.random(size) < 0.15),
    "normal": lambda rng, size: rng.normal(3, 1, size),
    "uniform": lambda rng, size: rng.uniform(0, 3, size),
}


def make_frame(measurement, codes, rows_per_code=10):
    rng = np.random.default_rng(0)
    values = MEASUREMENTS[measurement](rng).astype(float)
    labels = np.where(values + rng.normal(0, values.std(), ROW_COUNT) > values.mean(), "p", "q")
    values[: len(codes) * rows_per_code] = np.repeat(codes, rows_per_code)
    return pd.DataFrame({"x": values, "z": rng.normal(size=ROW_COUNT), "label": labels})


def find_sentinels(values):
    values = np.asarray(values, float)
    return find_sentinel_values(values, values.min(), values.max())


@pytest.mark.parametrize(
    ("measurement", "codes", "rows_per_code"),
    [
        ("concentration", [-999], 20),
        ("concentration", [-999], 1),
        ("concentration", [-9999, 9999], 5),
        ("concentration", [999.9], 10),
        ("temperature", [-99.9], 10),
        ("temperature", [-32768], 3),
        ("temperature", [9.96921e36], 3),
        ("age", [999], 1),
        ("age", [999], 280),
        ("age", [-99], 10),
        ("age", [777, 998, 999], 5),
        ("rating", [98, 99], 10),
        ("rating", [-9, -8], 10),
        ("indicator", [99], 10),
        ("year", [-1], 10),
        ("year", [9999], 10),
        ("income", [-999], 10),
        ("duration", [999], 10),
    ],
)
def test_sentinel_is_read_like_an_empty_cell(measurement, codes, rows_per_code, load_text):
    frame = make_frame(measurement, codes, rows_per_code)
    dataset = load_text(frame.to_csv(index=False), time="none", group="none")
    np.testing.assert_array_equal(dataset.values[:, 0], frame.x.mask(frame.x.isin(codes)))
    assert get_notice_params(dataset.notices, NoticeCode.SENTINELS_AS_MISSING) == [
        {"values_by_name": {"x": codes}}
    ]


def test_code_among_the_other_values_stays_beside_a_sentinel():
    assert find_sentinels(make_frame("age", [99, 999]).x) == (999,)


@pytest.mark.parametrize("distribution", HEAVY_TAILS)
def test_heavy_tailed_and_top_coded_columns_lose_no_value(distribution):
    rng = np.random.default_rng(0)
    top_coded_count = 0
    for _ in range(300):
        values = HEAVY_TAILS[distribution](rng, rng.choice([20, 50, 200, 1000]))
        code = rng.choice([99, 999, 9999, 99_999, 999.9])
        values = (values * code / 10 ** rng.uniform(0, 2.5)).round(rng.choice([0, 2]))
        # Scale up a column that does not reach the code, so that only its maximum equals it.
        values = values * max(1, 1.001 * code / max(np.abs(values).max(), 1))
        values = np.clip(values, -code, code)
        top_coded_count += np.abs(values).max() == code
        assert find_sentinels(values) == ()
    assert top_coded_count > 250


@pytest.mark.parametrize(
    "values",
    [
        [9, 19, 29, 999],
        [4.99, 9.99, 14.99, 99.99],
        [-1, 0, 1],
        [0, 999],
        [1, 2, 3, 4, 5, 9],
        [1, 2, 3, 4, 5, 1000],
        [-999, -400, 0, 30, 500],
    ],
)
def test_discrete_values_that_resemble_codes_are_retained(values):
    assert find_sentinels(np.repeat(values, 30)) == ()


def test_kept_column_retains_its_codes():
    dataset = load_dataset(make_frame("age", [999]), column_options=ColumnOptions(keep=("x",)))
    assert dataset.values[0, 0] == 999


@pytest.mark.parametrize("training_type", [np.float32, np.float64])
@pytest.mark.parametrize("new_type", [np.float32, np.float64])
@pytest.mark.parametrize("code", [-99.9, 9.96921e36])
def test_sentinel_matches_in_either_precision(code, training_type, new_type):
    frame = make_frame("temperature", [code])
    schema = load_dataset(frame.astype({"x": training_type}), detect_leakage=False).input_schema
    table = load_inference_table(frame[:1].astype({"x": new_type}), schema)
    assert np.isnan(parse_inference_rows(table, schema).values[0, 0])


def test_new_rows_cannot_introduce_a_sentinel():
    schema = load_dataset(make_frame("age", []), detect_leakage=False).input_schema
    table = load_inference_table(make_frame("age", [-999]), schema)
    assert parse_inference_rows(table, schema).values[0, 0] == -999


def test_saved_model_applies_its_sentinel_to_any_batch(tmp_path):
    frame = make_frame("concentration", [-999])
    X = frame.drop(columns="label")
    with pytest.warns(dmrun.DataWarning):
        dmrun.Classifier("nb").fit(X, frame.label).save(tmp_path / "model")
    model = dmrun.load_model(tmp_path / "model")
    expected = (
        dmrun.Classifier("nb")
        .fit(X.mask(X == -999), frame.label)
        .predict_proba(X[:1] * [np.nan, 1])
    )
    np.testing.assert_allclose(model.predict_proba(X[:1]), expected)
    np.testing.assert_allclose(model.predict_proba(X)[:1], expected)
