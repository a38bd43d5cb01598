"""Inference of numbers, dates and category codes from strings."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dmrun.datasets.loading import load_dataset
from dmrun.datasets.parsing.type_inference import parse_column
from dmrun.datasets.table import RawTable
from tests.support.file_writers import write_table
from tests.support.reference_tables import REFERENCE_FRAME


@pytest.mark.parametrize(
    ("delimiter", "cell"), [(";", "1.445"), (";", "1,445"), ("\t", "1.445"), (",", "1.445")]
)
def test_ambiguous_separator_among_large_integers_means_thousands(delimiter, cell, load_text):
    rows = [("rent", "y"), (cell, "1"), ("980", "0"), ("850", "1"), ("615", "0")]
    dataset = load_text("\n".join(map(delimiter.join, rows)))
    assert list(dataset.values[:, 0]) == [1445, 980, 850, 615]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,y\n1.125,p\n1,q\n2,p\n3,q\n", [1.125, 1, 2, 3]),
        ("a;b;y\n1.125;0.5;p\n7.250;2;q\n", [1.125, 7.25]),
    ],
)
def test_ambiguous_separator_among_small_numbers_is_a_decimal_mark(text, expected, load_text):
    assert list(load_text(text).values[:, 0]) == expected


def test_native_spreadsheet_number_keeps_its_decimal_mark(tmp_path):
    frame = pd.DataFrame({"a": [1.445, 980, 850, 615], "y": list("pqpq")})
    assert load_dataset(write_table(frame, tmp_path, "a", "xlsx")).values[0, 0] == 1.445


def test_non_integer_after_many_integer_rows_is_not_truncated(load_text):
    dataset = load_text("x,y\n" + "1,a\n2,b\n" * 30_000 + "0.5,a\n")
    assert dataset.values[-1, 0] == 0.5


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
@pytest.mark.parametrize("first_code", [1, 10])
def test_fixed_width_alphanumeric_codes_are_categorical(first_code, file_format, tmp_path):
    numeric_codes = [f"{code:02}" for code in range(first_code, first_code + 18)]
    frame = REFERENCE_FRAME.assign(z=np.resize([*numeric_codes, "2A", "2B"], 60))
    feature = load_dataset(write_table(frame, tmp_path, "a", file_format)).features[1]
    assert feature.kind == "category"
    assert len(feature.levels) == 20


@pytest.mark.parametrize(
    "date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y"]
)
def test_dates_are_parsed_as_days_since_epoch(date_format, load_text):
    dates = pd.date_range("1970-01-05", periods=20, freq="3D")
    frame = pd.DataFrame({"when": dates.strftime(date_format), "y": [0, 1] * 10})
    assert list(load_text(frame.to_csv(index=False)).values[:, 0]) == list(range(4, 64, 3))


def test_late_cells_of_a_chunked_column_are_parsed():
    first_chunk = ["1", "2"] * 1000
    cells_by_name = {
        "blank": (["", "3"], [np.nan, 3]),
        "padded": ([" NA", " 3 "], [np.nan, 3]),
        "thousands": (["1.445.000", "3"], [1_445_000, 3]),
    }
    columns = [
        pa.chunked_array([first_chunk, [], cells], pa.string())
        for cells, _ in cells_by_name.values()
    ]
    table = RawTable(list(cells_by_name), columns)
    for column_index, (_, expected) in enumerate(cells_by_name.values()):
        np.testing.assert_array_equal(parse_column(table, column_index).values[-2:], expected)


@pytest.mark.parametrize("last_cell", ["7", "007", "-7", "1e2", ".5", " 7", "1234"])
def test_short_integers_of_a_sliced_column_equal_their_floats(last_cell):
    cells = [*map(str, np.random.default_rng(0).permutation(3000) % 1000), last_cell]
    column = pa.chunked_array([["header", *cells[:1500]], cells[1500:]])[1:]
    values = parse_column(RawTable(["x"], [column]), 0, detect_sentinels=False).values
    assert values.tolist() == list(map(float, cells))
