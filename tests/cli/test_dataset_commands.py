import gzip
import json
import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dmrun.measures import MEASURES
from dmrun.utils import limits
from tests.support.helpers import make_blobs, run_dmrun, start_dmrun, wait_until

CSV_ROWS = "".join(f"{i * 0.37:.2f},{i % 7},{'ab'[i % 2]}\n" for i in range(40))
VALID_CSV = "x,z,kind\n" + CSV_ROWS
# The contents of each file, and a pattern that its error message must match.
INVALID_FILES = {
    "empty": (b"", "empty"),
    "header only": (b"x,z,kind\n", "no data rows"),
    "binary": (bytes(range(256)) * 20, "binary data"),
    "truncated gzip": (gzip.compress(VALID_CSV.encode())[:-30], "gzip.*truncated"),
    "truncated parquet": (b"PAR1" + b"\1" * 50, "truncated"),
    "truncated workbook": (b"PK\x03\x04" + b"\1" * 50, "corrupt workbook"),
    "truncated arff": (b"@relation r\n@attribute a real\n", "no @data"),
    "invalid arff row": (
        b"@relation r\n@attribute a real\n@attribute c {p,q}\n@data\n1,p\n2,r\n",
        "line 6",
    ),
    "invalid libsvm row": (b"1 1:2\n" * 6 + b"-1 2:\n", "line 7"),
    "truncated row": ((VALID_CSV + "1.5,3").encode(), "line 42 has 2 cells"),
    "long row": ((VALID_CSV + "1,2,a,b\n" + CSV_ROWS).encode(), "line 42 has 4 cells"),
    "short first row": (("1,2\n" + CSV_ROWS).encode(), "line 1 has 2 cells"),
    "unclosed quote": ((VALID_CSV + '1,2,"a\n' + CSV_ROWS).encode(), "quote on line 42"),
    "one column": (b"x\n1\n2\n", "only one column"),
    "one class": (VALID_CSV.replace(",b\n", ",a\n").encode(), "only one class"),
    "infinite value": ((VALID_CSV + "-Inf,1,a\n").encode(), "column 'x': row 41 is infinite"),
    "non-numeric cell": ((VALID_CSV + "about 3,1,a\n").encode(), "row 41 .*'about 3'"),
    "ambiguous date": (b"d,y\n01/02/2024,a\n03/04/2024,b\n", "column 'd'.*day.*month.*--ignore"),
    "continuous target": (
        ("k,x\n" + "".join(f"{i % 2},{i / 7}\n" for i in range(40))).encode(),
        "'x'.*--target.*'k'",
    ),
}


@pytest.mark.parametrize("case_name", INVALID_FILES)
def test_measure_reports_invalid_file_in_one_error(case_name, cli):
    content, error_pattern = INVALID_FILES[case_name]
    Path("invalid.csv").write_bytes(content)
    result = cli("measure", "invalid.csv", status=2)
    error_line = result.err.splitlines()[-1]
    assert error_line.startswith("error: invalid.csv: ")
    assert re.search(error_pattern, error_line)
    assert result.out == ""

    Path("valid.csv").write_text(VALID_CSV)
    assert cli("measure", "valid.csv", "--only", "n_samples").out != ""


@pytest.mark.parametrize(
    ("limit_name", "limit"),
    [("rows", 30), ("columns", 2), ("cells", 50), ("classes", 1), ("uncompressed bytes", 300)],
)
def test_evaluate_rejects_file_above_size_limit(limit_name, limit, cli, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, limit_name, limit)
    Path("large.csv.gz").write_bytes(gzip.compress(VALID_CSV.encode()))
    assert f"limit of {limit} {limit_name}" in cli("evaluate", "large.csv.gz", status=2).err


def test_measure_values_are_equal_in_csv_and_json(cli):
    arguments = ("measure", "iris", "heart", "--only", "n_samples,review.F1")
    csv_frame = cli(*arguments, "--format", "csv").frame()
    assert list(csv_frame) == ["dataset", "measure", "value", "note"]
    assert list(csv_frame.value[[0, 2]]) == [150, 270]
    json_records = json.loads(cli(*arguments, "--format", "json").out)
    assert [record["value"] for record in json_records] == pytest.approx(list(csv_frame.value))


def test_measure_table_describes_each_measure(cli):
    [measure_name] = (
        cli("measure", "iris", "--only", "review.F1", "--format", "csv").frame().measure
    )
    description = MEASURES[measure_name].description
    assert f"{description} (lower is harder)" in cli("measure", "iris", "--only", "review.F1").out


@pytest.mark.slow
def test_csv_output_escapes_formulas(cli):
    content = VALID_CSV.replace("x,", "=A1,").replace(",a\n", ",@SUM(1)\n").replace(",b\n", ",-1\n")
    Path("=cmd.csv").write_text(content)
    result = cli("measure", "=cmd.csv", "--only", "skewness", "--by", "feature", "--format", "csv")
    assert result.out.splitlines()[1].startswith("'=cmd,skewness,'=A1,")
    assert set(cli("hardness", "=cmd.csv", "--format", "csv").frame().label) == {"'@SUM(1)", "-1"}


@pytest.mark.slow
def test_hardness_row_numbers_include_empty_rows(cli):
    X, y = make_blobs(90, 2, 2)
    frame = pd.DataFrame(X).add_prefix("f").assign(label=np.array(["no", "yes"])[y])
    frame_with_empty_row = frame.reindex([0, -1, *range(1, 90)])
    frame_with_empty_row.to_csv("a.csv", index=False)
    assert list(cli("hardness", "a.csv", "--format", "csv").frame().row) == [1, *range(3, 92)]

    invalid_frame = frame_with_empty_row.astype(object).replace({frame.f0[4]: "lots"})
    invalid_frame.to_csv("a.csv", index=False)
    assert re.search("row 6 .*'lots'", cli("hardness", "a.csv", status=2).err)


@pytest.mark.slow
def test_evaluate_prints_completed_results_on_interrupt(tmp_path):
    X, y = make_blobs(20_000, 30, 6)
    pd.DataFrame(X).add_prefix("f").assign(label=y).to_parquet(tmp_path / "a.parquet")
    process = start_dmrun(
        "evaluate", "a.parquet", "--classifiers", "blend,nb", "--format", "csv", cwd=tmp_path
    )
    assert any("a: nb 0." in line for line in iter(process.stderr.readline, ""))
    workers = process.children()
    assert any(worker.is_running() for worker in workers)
    process.send_signal(signal.SIGINT)
    stdout_text, _ = process.communicate(timeout=60)
    assert process.returncode == 130
    assert [line.split(",")[1] for line in stdout_text.splitlines()] == ["classifier", "nb"]
    assert not any(worker.is_running() for worker in workers)


@pytest.mark.extended
def test_first_run_reports_compilation_and_stops_its_subprocesses(tmp_path):
    arguments = ("measure", "iris", "--only", "loo_1nn_error,overlap_fraction", "--format", "csv")
    empty_cache_environment = {"NUMBA_CACHE_DIR": str(tmp_path)}
    process = start_dmrun(*arguments, "--jobs", 2, cwd=tmp_path, env=empty_cache_environment)
    subprocesses = wait_until(process.children)
    assert any(child.is_running() for child in subprocesses)
    stdout_text, stderr_text = process.communicate()
    assert "Compiling for this machine" in stderr_text
    assert not any(child.is_running() for child in subprocesses)

    second_run = run_dmrun(*arguments, cwd=tmp_path, env=empty_cache_environment)
    assert second_run.stdout == stdout_text
    assert "Compiling" not in second_run.stderr
