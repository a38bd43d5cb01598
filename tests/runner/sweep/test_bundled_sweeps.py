"""The queries of the bundled sweep files."""

import pytest

import dmrun
from dmrun.runner.sweep.spec import find_sweep_file, read_spec
from tests.support.shared_ray import run_shared_sweep

# Positive controls: these queries parse, but fail when they are executed.
INVALID_TABLES = """
[figure.invalid]
title = "Invalid figure"
sql = "SELECT absent_column, error FROM errors"

[finding.invalid]
claim = "Invalid hypothesis"
sql = "SELECT absent_column AS effect FROM errors"
"""


@pytest.mark.extended
def test_robustness_sweep_queries_run_on_partial_results(tmp_path):
    sweep_path = tmp_path / "robustness.toml"
    sweep_path.write_text(find_sweep_file("robustness").read_text() + INVALID_TABLES)
    process = run_shared_sweep(sweep_path.name, "--repeats", 1, "--only", "rows", cwd=tmp_path)

    # The warning about a failed query quotes the figure's title or the finding's name.
    spec, _ = read_spec(sweep_path)
    names = [*(figure.title for figure in spec.figure.values()), *spec.finding]
    assert [name for name in names if repr(name) in process.stderr] == ["Invalid figure", "invalid"]
    findings = dmrun.open_store(tmp_path / "results").sql("FROM findings").set_index("finding")
    assert list(findings.loc["rows_help", ["verdict", "n"]]) == ["holds", 10]
