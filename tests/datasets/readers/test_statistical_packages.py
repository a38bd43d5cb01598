"""The reader for Stata, SPSS and SAS files."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from dmrun import InputError
from dmrun.datasets.loading import load_dataset, load_inference_table
from dmrun.datasets.readers.format_detection import read_table
from dmrun.utils.limits import LIMITS
from tests.support.raw_tables import get_rows
from tests.support.reference_tables import REFERENCE_FINGERPRINT, REFERENCE_FRAME

WRITER_BY_FORMAT = {
    "stata 10": partial(pd.DataFrame.to_stata, write_index=False, version=114),
    "stata 14": partial(pd.DataFrame.to_stata, write_index=False, version=118),
    "sav": pyreadstat.write_sav,
    "zsav": partial(pyreadstat.write_sav, compress=True),
    "xport 5": partial(pyreadstat.write_xport, file_format_version=5),
    "xport 8": pyreadstat.write_xport,
}
VALUE_LABELS = {
    "region": {1: "Łódź", 2: "NA", 3: "South"},
    "scale": {1: "low", 7: "high"},
    "answer": {0: "no", 1: "yes"},
}


def make_codes():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "region": rng.integers(1, 5, 60),
            "scale": rng.integers(1, 8, 60),
            "age": rng.integers(20, 60, 60),
            "answer": rng.integers(2, size=60),
        },
        dtype=float,
    )


@pytest.mark.parametrize("file_format", WRITER_BY_FORMAT)
def test_file_equals_dataframe(file_format, tmp_path):
    WRITER_BY_FORMAT[file_format](REFERENCE_FRAME, tmp_path / "a")
    assert load_dataset(tmp_path / "a").fingerprint == REFERENCE_FINGERPRINT


@pytest.mark.parametrize("file_format", ["stata 14", "sav", "xport 8"])
def test_dates_and_missing_values_are_preserved(file_format, tmp_path):
    frame = pd.DataFrame(
        {"day": pd.to_datetime(["1970-01-03", None, "1970-02-01"]), "kind": ["a", "b", "a"]}
    )
    WRITER_BY_FORMAT[file_format](frame, tmp_path / "a")
    np.testing.assert_array_equal(load_dataset(tmp_path / "a").values[:, 0], [2, np.nan, 31])


@pytest.mark.parametrize(
    ("write_file", "missing_code"),
    [
        (partial(pyreadstat.write_sav, missing_ranges={"age": [{"lo": 61, "hi": 63}]}), 62.0),
        (partial(pyreadstat.write_dta, missing_user_values={"age": ["a"]}), "a"),
    ],
)
def test_value_labels_and_missing_codes_are_applied(write_file, missing_code, tmp_path):
    codes = make_codes()
    ages = [missing_code, *codes.age[1:]]
    write_file(codes.assign(age=ages), tmp_path / "a", variable_value_labels=VALUE_LABELS)
    dataset = load_dataset(tmp_path / "a")
    assert [feature.kind for feature in dataset.features] == ["category", "number", "number"]
    regions = np.array(dataset.features[0].levels)[dataset.values[:, 0].astype(int)]
    assert list(regions) == list(codes.region.map({**VALUE_LABELS["region"], 4: "4"}))
    np.testing.assert_array_equal(dataset.values[:, 1], codes.scale)
    np.testing.assert_array_equal(dataset.values[:, 2], [np.nan, *ages[1:]])
    labels = np.array(dataset.class_names)[dataset.labels]
    assert list(labels) == list(codes.answer.map(VALUE_LABELS["answer"]))


def test_sas7bdat_file_is_read():
    # pyreadstat cannot write this format. `readstat towns.sav towns.sas7bdat` wrote these rows.
    table = read_table(Path(__file__).parents[2] / "fixtures" / "towns.sas7bdat.gz")
    assert table.column_names == ["size", "town", "answer"]
    expected = [[1.5, "Łódź", 0], [None, "Oslo", 1], [-2.25, "Łódź", 1], [4, "Oslo", 0]]
    assert get_rows(table) == expected


def test_codes_with_equal_labels_stay_distinct(tmp_path):
    labels = {"region": {1: "other", 2: "other", 3: "South"}}
    pyreadstat.write_sav(make_codes(), tmp_path / "a", variable_value_labels=labels)
    assert len(load_dataset(tmp_path / "a").features[0].levels) == 4


def test_new_row_is_labelled_as_in_training(tmp_path):
    write_file = partial(pyreadstat.write_sav, variable_value_labels=VALUE_LABELS)
    write_file(make_codes(), tmp_path / "train")
    write_file(pd.DataFrame({"region": [4.0], "scale": [7.0], "age": [30.0]}), tmp_path / "new")
    table = load_inference_table(tmp_path / "new", load_dataset(tmp_path / "train").input_schema)
    assert get_rows(table) == [["4", 7, 30]]


@pytest.mark.parametrize("file_format", WRITER_BY_FORMAT)
def test_truncated_or_oversized_file_is_rejected(file_format, tmp_path, monkeypatch):
    path = tmp_path / "a"
    WRITER_BY_FORMAT[file_format](REFERENCE_FRAME, path)
    content = path.read_bytes()
    (tmp_path / "b").write_bytes(content[: len(content) * 2 // 3 + 1])
    with pytest.raises(InputError, match="truncated"):
        read_table(tmp_path / "b")
    monkeypatch.setitem(LIMITS, "rows", 30)
    with pytest.raises(InputError, match="30 rows"):
        read_table(path)
