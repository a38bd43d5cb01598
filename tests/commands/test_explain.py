"""``dmrun explain``, and the label probabilities that it shares with ``dmrun hardness``."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import dmrun

pytestmark = pytest.mark.slow


@pytest.fixture
def mislabelled_row_numbers(tmp_path):
    """Write ``a.csv``, an XOR problem with label noise, and return its mislabelled rows."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-1, 1, (600, 3)), columns=["dose", "weight", "age"])
    is_mislabelled = rng.random(600) < 0.1
    frame["outcome"] = np.where((frame.dose * frame.weight > 0) ^ is_mislabelled, "ill", "well")
    frame.to_csv(tmp_path / "a.csv", index=False)
    return set(np.flatnonzero(is_mislabelled) + 1)


def test_explain_reports_model_features_and_suspect_rows(cli, mislabelled_row_numbers):
    output = " ".join(cli("explain", "a.csv").out.split())
    assert re.search(r"Use the blend, a weighted ensemble .*? error on new data is 1\d%", output)
    assert "The decision boundary is non-linear. `dose` and `weight` interact" in output
    assert set(re.findall("`(dose|weight|age)`", output)) == {"dose", "weight"}
    row_numbers = re.search(r"check rows (\d+), (\d+) and (\d+) first", output).groups()
    assert set(map(int, row_numbers)) <= mislabelled_row_numbers


@pytest.mark.usefixtures("mislabelled_row_numbers")
def test_explain_returns_same_values_through_every_interface(cli, tmp_path):
    frame = dmrun.explain(tmp_path / "a.csv")
    expected_columns = [
        "dataset",
        "property",
        "found",
        "value",
        "low",
        "high",
        "columns",
        "sentence",
    ]
    assert list(frame) == expected_columns
    assert {record["property"] for record in frame.attrs["measures"]} == set(frame.property)
    assert json.loads(cli("explain", "a.csv", "--format", "json").out) == frame.to_dict("records")

    csv_table = cli("explain", "a.csv", "--format", "csv").frame().set_index("property")
    assert csv_table.at["interactions", "columns"] == "dose, weight"
    measure_values = dmrun.measure(tmp_path / "a.csv", only="interactions,correlation_gain").value
    expected_values = csv_table.value[["interactions", "correlation"]]
    assert list(measure_values) == pytest.approx(list(expected_values))


def test_hardness_ranks_mislabelled_rows_lowest_by_probability(cli, mislabelled_row_numbers):
    table = cli("hardness", "a.csv", "--format", "csv").frame()
    suspect_rows = table.nsmallest(40, "label_probability")
    assert suspect_rows.row.isin(mislabelled_row_numbers).mean() >= 0.9
    assert (suspect_rows.label != suspect_rows.likely_label).all()


def test_hardness_holds_out_duplicate_rows_together():
    rng = np.random.default_rng(0)
    source_indices = np.arange(400) // 4
    X = rng.normal(size=(100, 5))[source_indices]
    y = rng.integers(2, size=100)[source_indices]
    assert dmrun.hardness(X, y).label_probability.mean() < 0.56
    assert dmrun.hardness(X, y, time=np.arange(400)).label_probability.notna().all()
