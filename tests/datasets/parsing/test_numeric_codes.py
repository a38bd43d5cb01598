"""Columns of codes that resemble numbers, and measurements with typing errors."""

import numpy as np
import pandas as pd
import pytest

from dmrun import InputError
from dmrun.datasets.inference_input import parse_inference_rows
from dmrun.datasets.loading import load_dataset, load_inference_table
from dmrun.datasets.option_types import ColumnOptions

ROW_COUNT = 400
RNG = np.random.default_rng(0)
BOATS = RNG.integers(1, 17, ROW_COUNT)
AGES = RNG.integers(18, 91, ROW_COUNT)
DIAGNOSES = RNG.integers(2500, 2600, ROW_COUNT) / 10
TICKETS = RNG.integers(1000, 400_000, ROW_COUNT)
WEIGHTS = RNG.normal(70, 10, ROW_COUNT).round(2)


@pytest.fixture
def load_column(tmp_path):
    """Return a function that loads a CSV file whose first feature, ``x``, has `cells`."""

    def write_and_load(cells, **column_options):
        noise = np.random.default_rng(0).normal(size=len(cells))
        frame = pd.DataFrame({"x": cells, "z": noise, "label": np.resize(["p", "q"], len(cells))})
        frame.to_csv(tmp_path / "data.csv", index=False)
        options = ColumnOptions(**column_options)
        return load_dataset(tmp_path / "data.csv", column_options=options, detect_leakage=False)

    return write_and_load


@pytest.mark.parametrize(
    ("numbers", "codes"),
    [
        (BOATS, ["A", "B", "C", "D"] * 10 + ["13 15", "13 15", "5 7", "C D"] + [""] * 800),
        (BOATS, ["D"] * 5),
        (BOATS[:60], ["A", "B", "D", "13 15", "5 7"]),
        (AGES, ["N1", "X5", "12A"] * 4),
        (DIAGNOSES, ["V45", "E909"] * 5),
        (TICKETS, [f"PC{number}" for number in TICKETS[:40]]),
    ],
)
def test_mostly_numeric_codes_are_categorical(numbers, codes, load_column):
    cells = [*map(str, numbers), *codes]
    feature = load_column(cells, keep=("x",)).features[0]
    assert set(feature.levels) == set(cells) - {""}


@pytest.mark.parametrize(
    ("numbers", "errors"),
    [
        (BOATS, ["1O"]),
        (BOATS, ["1O", "1O", "l2"]),
        (BOATS, ["1O", "l2", "3..", "4 5", "x"]),
        (BOATS, ["<1"] * 20),
        (AGES, ["4O", "3 4", "2five", "I9", "5S"]),
        (AGES, ["refused"] * 20),
        (WEIGHTS, ["7O.5", "7O.5", "ERR", "ERR", "ERR"]),
        (TICKETS, ["50K", "60K"] * 5),
    ],
)
def test_errors_among_measurements_are_rejected_with_their_cell(numbers, errors, load_column):
    with pytest.raises(InputError, match=f"'x': row {ROW_COUNT + 1} contains '{errors[0]}'"):
        load_column([*map(str, numbers), *errors])


@pytest.mark.parametrize(
    ("codes", "category"),
    [
        (["3.1", "3.10", "3.2", "3.20", "beta"], ()),
        (["3.1", "3.10", "3.2", "3.20", "beta"], ("x",)),
        (["3.1", "3.10", "3.2", "3.20"], ("x",)),
        (["250", "250.0", "250.00", "250.1", "250.10"], ("x",)),
        (["1", "1.0", "+1", "B"], ()),
        (["1.1", "1.2", "1.9", "1.10", "1.11"], ()),
    ],
)
def test_differently_written_codes_stay_different(codes, category, load_column):
    assert load_column(codes * 40, category=category).features[0].levels == tuple(codes)


def test_numbers_from_two_exports_stay_numeric(load_column):
    cells = ["0.5", "1.5", "2.5"] * 40 + ["0.50", "1.50", "2.50"] * 40
    assert list(load_column(cells).values[:, 0]) == [0.5, 1.5, 2.5] * 80


@pytest.mark.parametrize(
    ("levels", "new_cells", "expected_codes"),
    [
        (["3.1", "3.10", "3.2"], ["3.10", "3.1", "3.20"], [1, 0, 3]),
        (["3.1", "2", "beta"], ["3.10", "2.0"], [3, 1]),
        (["0.50", "1.00"], ["1", "0.5"], [1, 0]),
    ],
)
def test_new_codes_match_by_value_only_in_a_numeric_column(
    levels, new_cells, expected_codes, load_column
):
    schema = load_column(levels * 10, category=("x",)).input_schema
    table = load_inference_table(pd.DataFrame({"x": new_cells, "z": 0.5}), schema)
    assert list(parse_inference_rows(table, schema).values[:, 0]) == expected_codes


@pytest.mark.parametrize("marker", [".", ".a", ".Z", "._", "#NULL!", "#SPILL!", "#NV"])
@pytest.mark.parametrize("cells", [WEIGHTS[:20], ["red", "blue"] * 10])
def test_markers_are_missing_in_any_feature(marker, cells, load_column):
    values = load_column([*map(str, cells), marker]).values[:, 0]
    assert list(np.flatnonzero(np.isnan(values))) == [len(cells)]


@pytest.mark.parametrize("levels", [(".c", ".h"), (".c", ".py"), (".", ",", "NN")])
def test_file_extensions_and_punctuation_are_levels(levels, load_column):
    assert load_column(levels * 10).features[0].levels == levels
