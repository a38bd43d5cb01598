"""Custom measures in ``dmrun measure``."""

import pytest

import dmrun
from tests.support.in_process_sweep import run_in_process_sweep

MODULE_TEXT = '''
from pathlib import Path

def gap(X, y):
    """The distance between two class means."""
    print("computing")
    offset = float(Path("offset.txt").read_text())
    return abs(X[y == 0].mean() - X[y == 1].mean()) + offset
'''
SWEEP_TEXT = """
classifiers = []
measures = ["gap"]
keep_rows = false
measure.gap.import = "my_measures:gap"
experiment.a.datasets = "heart"
"""


def compute_gap(X, y):
    return abs(X[y == 0].mean() - X[y == 1].mean()) + 2


def test_custom_measure_has_the_value_that_it_has_in_a_sweep(cli, tmp_path, monkeypatch):
    directory = tmp_path / "my study"
    directory.mkdir()
    (directory / "my_measures.py").write_text(MODULE_TEXT)
    (directory / "offset.txt").write_text("2")
    (directory / "study.toml").write_text(SWEEP_TEXT)
    reference = f"{directory}/my_measures.py:gap"
    table = cli("measure", "heart", "--only", f"n_samples,{reference}", "--format", "csv").frame()
    assert "between two class means" in cli("measure", "heart", "--only", reference).out
    frame = dmrun.measure("heart", only=[{"gap": compute_gap, "rows": "n_samples"}, "n_classes"])

    monkeypatch.chdir(directory)
    run_in_process_sweep("study.toml", "results")
    expected_value = dmrun.open_store(directory / "results").sql("FROM measures").value.item()
    assert dict(zip(table.measure, table.value)) == {
        "n_samples": 270,
        reference: pytest.approx(expected_value),
    }
    assert dict(zip(frame.measure, frame.value)) == {
        "gap": expected_value,
        "rows": 270,
        "n_classes": 2,
    }


def test_failing_custom_measure_does_not_affect_others():
    frame = dmrun.measure("iris", only=[{"bad": lambda X, y: 1 / 0}, "n_classes"])
    assert "ZeroDivisionError" in frame.note[0]
    assert frame.value[1] == 3


@pytest.mark.parametrize(
    ("only", "error_pattern"),
    [
        ({"mine": lambda X: 0}, "'mine'.*must accept X, y"),
        ({"mine": 3}, "'mine'.*got 3"),
        ({"mine": None}, "'mine'.*got None"),
        ({"mine": "thesis"}, "must name one measure"),
        ({"n_samples": compute_gap}, "name of a built-in measure"),
        ([lambda X, y: 0, lambda X, y: 1], "two measures are named"),
        ("absent.py:gap", "no such file"),
        ("absent.py", "absent.py:FUNCTION"),
    ],
)
def test_measure_rejects_invalid_custom_measure(only, error_pattern):
    with pytest.raises(dmrun.InputError, match=error_pattern):
        dmrun.measure("iris", only=only)
