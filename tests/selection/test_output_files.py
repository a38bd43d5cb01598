"""The files that ``select-features`` and ``select-rows`` write."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROW_COUNT = 400
INFORMATIVE_INDICES = [2, 9, 15]


@pytest.fixture
def input_table(cli):
    """Write input.csv, with text that parsing and reformatting would change, and return it."""
    X = np.random.default_rng(1).normal(size=(ROW_COUNT, 20))
    y = np.arange(ROW_COUNT) % 2
    X[:, INFORMATIVE_INDICES] += 1.2 * y[:, None]
    table = pd.DataFrame(X).add_prefix("größe ").map("{:+.2f}".format)
    table["label"] = np.array(["01", "NA"])[y]
    table.to_csv("input.csv", index=False)
    return table


def read_csv_as_text(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.mark.slow
def test_select_features_writes_original_text_of_selected_columns(cli, input_table):
    result = cli("select-features", "input.csv", "--count", 3, "-o", "out.csv", "--format", "csv")
    expected_names = [f"größe {index}" for index in INFORMATIVE_INDICES]
    assert set(result.frame().feature) == set(expected_names)
    expected = input_table[[*expected_names, "label"]]
    pd.testing.assert_frame_equal(read_csv_as_text("out.csv"), expected)


@pytest.mark.slow
def test_select_rows_writes_original_text_and_reports_effect_prediction(cli, input_table):
    summary = " ".join(cli("select-rows", "input.csv", "-o", "out.csv").out.split())
    output_table = read_csv_as_text("out.csv")
    assert len(output_table.merge(input_table)) == len(output_table) < ROW_COUNT
    assert "of held-out datasets" in summary


@pytest.mark.usefixtures("input_table")
@pytest.mark.parametrize("command", ["select-features", "select-rows"])
def test_selection_command_rejects_output_symlink_to_input(command, cli):
    original_bytes = Path("input.csv").read_bytes()
    Path("link.csv").symlink_to("input.csv")
    error_text = cli(command, "input.csv", "-o", "link.csv", status=2).err
    assert "link.csv" in error_text
    assert "overwrit" in error_text
    assert Path("input.csv").read_bytes() == original_bytes
