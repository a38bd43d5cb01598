"""Round trips through the tables that dmrun writes."""

import numpy as np
import pytest

from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.utils.csv_escaping import escape_formula
from tests.support.file_writers import write_table
from tests.support.reference_tables import REFERENCE_FRAME


@pytest.mark.slow
@pytest.mark.parametrize("output_suffix", ["csv", "tsv", "parquet"])
@pytest.mark.parametrize("input_format", ["csv", "semicolons", "parquet", "xlsx"])
def test_output_table_round_trips(input_format, output_suffix, cli, tmp_path):
    frame = REFERENCE_FRAME.assign(
        change=[f"{value:+.1f}%" for value in REFERENCE_FRAME.x],
        cost=[f"-${abs(value):.2f}" for value in REFERENCE_FRAME.z],
        small=np.arange(60) % 5,
        note=np.resize(["@home", "-2+3", "'+quoted", "+1 more"], 60),
        label=np.where(REFERENCE_FRAME.kind == "a", "+ve", "-ve"),
    )
    input_path = write_table(frame, tmp_path, "input", input_format)
    output_path = tmp_path / f"output.{output_suffix}"
    cli("classify", input_path, input_path, "--classifier", "nb", "--output", output_path)

    actual = load_dataset(output_path, column_options=ColumnOptions(ignore=["predicted label"]))
    expected = load_dataset(input_path)
    assert actual.fingerprint == expected.fingerprint
    assert actual.class_names == ("+ve", "-ve")
    assert actual.features[-1].levels == expected.features[-1].levels
    assert actual.features[-1].levels[:2] == ("@home", "-2+3")


def test_escape_formula_prefixes_only_formulas():
    for cell in ("+2.3%", "-$1.34", "+ve", "-5 kg", "-1,200.5", "-"):
        assert escape_formula(cell) == cell
    for cell in ("=1", "+A1", "-2+3", "@SUM(A1)", "+cmd|' /C calc'!A0", " =1", "-sum(1)"):
        assert escape_formula(cell) == f"'{cell}"
