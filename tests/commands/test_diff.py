"""``dmrun diff`` and ``dmrun.diff``."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import dmrun
from dmrun.runner.store.file_io import read_parquet_file, write_parquet_file
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.schemas import RESULT_SCHEMA
from dmrun.utils.notices import NoticeCode
from tests.support.bit_flips import flip_bit
from tests.support.helpers import get_notice_codes
from tests.support.in_process_sweep import run_in_process_sweep
from tests.support.store_history import (
    DATASET_COUNT,
    derive_value,
    format_sweep,
    run_made_up_sweep,
)
from tests.support.synthetic_stores import write_random_file

pytestmark = pytest.mark.slow

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
ERROR_QUERY = "SELECT dataset, classifier AS name, error FROM errors ORDER BY ALL"
PLUGIN_SWEEP = """
classifiers = []
measures = ["size"]
measure.size = { import = "custom:size", settings = { factor = 1 } }
experiment.files.datasets = "data.csv"
"""
PLUGIN_SOURCE = "def size(X, y, factor):\n    return len(X) * factor\n"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "results"


def count_changes(frame):
    return frame.groupby(["name", "change"]).size().to_dict()


def fail_knn(dataset, unit):
    return None if unit["name"] == "knn" else derive_value(dataset, unit)


def select_first_repeat(dataset, unit):
    return dataset["repeat"] == 0


def test_changed_option_reports_old_and_new_values_and_reason(store):
    run_made_up_sweep(store, format_sweep(folds=3), compute_value=lambda *rows: 0.25)
    new_errors = dmrun.sql(ERROR_QUERY, run_made_up_sweep(store, format_sweep(folds=4)))
    frame = dmrun.diff(store).sort_values(["dataset", "name"])
    assert set(frame.old) == {0.25}
    assert list(frame.new) == list(new_errors.error)
    labels = frame[["sweep", "kind", "change", "metric", "reason"]].drop_duplicates()
    assert labels.values.tolist() == [
        ["study", "classifier", "changed", "error", "folds changed from 3 to 4"]
    ]


def test_added_and_removed_results_name_their_scope(store):
    run_made_up_sweep(store, format_sweep(["nb", "knn"], experiments=["first", "second"]))
    run_made_up_sweep(store, format_sweep(["nb", "tree"]), repeats=DATASET_COUNT + 1)
    counts = dmrun.diff(store).groupby(["change", "reason"]).size().to_dict()
    assert counts == {
        ("added", "the classifier was added"): DATASET_COUNT,
        ("added", "the classifier was added; the dataset was added"): 1,
        ("added", "the dataset was added"): 2,
        ("removed", "the classifier was removed"): DATASET_COUNT,
        ("removed", "the experiment was removed"): 3 * DATASET_COUNT,
    }


def test_single_run_returns_no_rows_and_a_notice(store):
    frame = dmrun.diff(run_made_up_sweep(store, format_sweep()))
    assert frame.empty
    assert {"kind", "name", "old", "new", "reason"} <= set(frame.columns)
    assert get_notice_codes(frame) == [NoticeCode.RUN_HISTORY_MISSING]


def test_runs_that_need_the_same_results_count_as_one(store):
    run_made_up_sweep(store, format_sweep(folds=3))
    run_made_up_sweep(store, format_sweep(folds=4), select=select_first_repeat)
    partial = dmrun.diff(store)
    assert partial.attrs["counts"] == {"study": {"changed": 2, "pending": 2 * (DATASET_COUNT - 1)}}
    assert len(partial) == 2

    run_made_up_sweep(store, format_sweep(folds=4))
    expected = dmrun.diff(store)
    assert len(expected) == 2 * DATASET_COUNT
    run_made_up_sweep(store, format_sweep(folds=4))
    run_made_up_sweep(store, format_sweep(["knn", "nb"], folds=4, header="description = 'new'"))
    assert count_changes(dmrun.diff(store)) == count_changes(expected)


def test_result_that_previous_run_left_pending_is_compared_with_earlier_run(store):
    run_made_up_sweep(store, format_sweep(folds=3))
    run_made_up_sweep(store, format_sweep(folds=4), select=select_first_repeat)
    run_made_up_sweep(store, format_sweep(folds=5))
    assert dmrun.diff(store).reason.value_counts().to_dict() == {
        "folds changed from 3 to 5": 2 * (DATASET_COUNT - 1),
        "folds changed from 4 to 5": 2,
    }


def test_run_without_any_result_is_skipped(store):
    run_made_up_sweep(store, format_sweep(folds=3))
    run_made_up_sweep(store, format_sweep(experiments=["typo"]), select=lambda *rows: False)
    run_made_up_sweep(store, format_sweep(folds=5))
    assert set(dmrun.diff(store).reason) == {"folds changed from 3 to 5"}


def test_return_to_earlier_plan_is_a_run(store):
    for folds in (3, 4, 3, 4, 3):
        run_made_up_sweep(store, format_sweep(folds=folds))
    assert set(dmrun.diff(store).reason) == {"folds changed from 4 to 3"}
    assert len(StorePaths(store).list_previous_plans("study")) == 2


def test_new_failure_stays_listed_until_a_retry_fixes_it(store):
    run_made_up_sweep(store, format_sweep(folds=3))
    for _ in range(2):
        run_made_up_sweep(store, format_sweep(folds=4), compute_value=fail_knn)
        frame = dmrun.diff(store).query("name == 'knn'")
        assert list(frame.change) == ["failed"] * DATASET_COUNT
        assert set(frame.reason) == {"folds changed from 3 to 4; it fails: injected failure"}
    run_made_up_sweep(store, format_sweep(folds=4))
    frame = dmrun.diff(store)
    assert count_changes(frame) == {("knn", "fixed"): 4, ("nb", "changed"): 4}
    assert frame[["old", "new"]].notna().all(axis=None)


def test_fallback_value_is_compared_as_in_the_views(store):
    run_made_up_sweep(store, format_sweep(["knn"], folds=3))
    text = format_sweep(["knn"], folds=4, header="classifier.knn.fallback = 'nb'")

    def fail_classifier(dataset, unit):
        return 0.5 if unit["entry"] == "fallback" else None

    frame = dmrun.diff(run_made_up_sweep(store, text, compute_value=fail_classifier))
    assert list(frame.new) == [0.5] * DATASET_COUNT
    assert set(frame.reason) == {"it fails, and the fallback nb replaces it"}


def test_retry_of_unchanged_sweep_lists_fixed_results(store):
    run_made_up_sweep(store, format_sweep(), compute_value=fail_knn)
    frame = dmrun.diff(run_made_up_sweep(store, format_sweep()))
    assert count_changes(frame) == {("knn", "fixed"): DATASET_COUNT}
    assert set(frame.reason) == {"it had failed: injected failure"}


def test_recomputed_equal_values_are_only_counted(store):
    for folds in (3, 4):
        run_made_up_sweep(store, format_sweep(folds=folds), compute_value=lambda *rows: 0.25)
    frame = dmrun.diff(store)
    assert frame.empty
    assert frame.attrs["counts"] == {"study": {"unchanged": 2 * DATASET_COUNT}}


def test_other_metric_is_shown_if_tuned_metric_is_unchanged(store):
    for folds in (3, 4):
        run_made_up_sweep(store, format_sweep(folds=folds), compute_value=lambda *rows: 0.25)
    for auc, path in zip((0.7, 0.8), StorePaths(store).list_files("parts")):
        rows = [row | {"auc": auc} for row in read_parquet_file(path).to_pylist()]
        write_parquet_file(path, RESULT_SCHEMA, [pa.Table.from_pylist(rows, RESULT_SCHEMA)])
    values = dmrun.diff(store)[["metric", "old", "new"]].drop_duplicates().values.tolist()
    assert values == [["auc", 0.7, 0.8]]


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "expected_reason"),
    [
        ("custom.py", "len(X)", "X.size", "custom.py changed"),
        ("study.toml", "factor = 1", "factor = 2", "settings.factor changed from 1 to 2"),
        ("study.toml", "measures =", "seed = 4\nmeasures =", "seed changed from the default to 4"),
        (
            "study.toml",
            '"data.csv"',
            '[{ path = "data.csv", ignore = "a" }]',
            'ignore changed from the default to ["a"]; the data\'s n_features changed from 2 to 1',
        ),
        ("data.csv", ",p", ",z", "the class names changed"),
        ("data.csv", "0.1257", "0.9257", "the data changed"),
    ],
)
def test_reason_names_changed_input(
    store, tmp_path, file_name, old_text, new_text, expected_reason
):
    write_random_file(tmp_path / "data.csv", 0)
    (tmp_path / "custom.py").write_text(PLUGIN_SOURCE)
    run_made_up_sweep(store, PLUGIN_SWEEP)
    path = tmp_path / file_name
    path.write_text(path.read_text().replace(old_text, new_text))
    run_made_up_sweep(store, (tmp_path / "study.toml").read_text())
    assert list(dmrun.diff(store).query("name == 'size'").reason) == [expected_reason]


def test_reason_names_source_of_custom_generator(store, tmp_path):
    text = """classifiers = "nb"
        measures = []
        generator.line.import = "shapes:line"
        experiment.made.generator = "line"
    """
    for row_count in (20, 30):
        (tmp_path / "shapes.py").write_text(
            f"def line(seed):\n    return [[1], [2]] * {row_count}, [0, 1] * {row_count}"
        )
        run_made_up_sweep(store, text)
    assert list(dmrun.diff(store).reason) == ["shapes.py changed"]


def test_hardness_is_listed_only_if_its_rows_changed(store, tmp_path):
    for data_seed, sweep_seed, expected_changes in [(0, 0, []), (0, 1, []), (1, 1, ["changed"])]:
        write_random_file(tmp_path / "data.csv", data_seed)
        (tmp_path / "study.toml").write_text(
            f"seed = {sweep_seed}\nclassifiers = []\nmeasures = 'kurtosis'\n"
            "experiment.files.datasets = 'data.csv'"
        )
        assert "hardness" in run_in_process_sweep(tmp_path / "study.toml", store)
        assert list(dmrun.diff(store).query("kind == 'hardness'").change) == expected_changes


def test_two_stores_are_compared_by_sweep_name(store, tmp_path):
    other_store = tmp_path / "other"
    run_made_up_sweep(store, format_sweep(folds=3))
    run_made_up_sweep(store, format_sweep(["tree"]), "dropped")
    run_made_up_sweep(other_store, format_sweep(folds=4), select=select_first_repeat)
    counts = dmrun.diff(store, other_store).groupby(["sweep", "change", "reason"]).size().to_dict()
    assert counts == {
        ("dropped", "removed", "the sweep was removed"): 2 * DATASET_COUNT,
        ("study", "changed", "folds changed from 3 to 4"): 2,
        ("study", "removed", "folds changed from 3 to 4; it is pending"): 2 * (DATASET_COUNT - 1),
        ("study", "removed", "it is pending"): DATASET_COUNT - 1,
    }
    assert set(dmrun.diff(other_store, store, sweep="dropped").change) == {"added"}


def test_different_values_of_one_id_are_explained_by_library_versions(store, tmp_path):
    run_made_up_sweep(store, format_sweep(), compute_value=lambda *rows: 0.1)
    other_store = tmp_path / "other"
    run_made_up_sweep(other_store, format_sweep(), "copy", compute_value=lambda *rows: 0.2)
    [reason] = set(dmrun.diff(store, other_store).reason)
    assert reason.startswith("no recorded input changed")

    [path] = StorePaths(store).list_files("runs")
    table = read_parquet_file(path)
    rows = [row | {"versions": json.dumps({"numpy": "0.1"})} for row in table.to_pylist()]
    write_parquet_file(path, table.schema, [pa.Table.from_pylist(rows, table.schema)])
    [reason] = set(dmrun.diff(store, other_store).reason)
    assert reason.startswith("numpy changed from 0.1 to ")


def test_released_stores_are_compared_without_being_modified(tmp_path):
    stores = [
        shutil.copytree(FIXTURE_DIRECTORY / name / "store", tmp_path / name)
        for name in ("store_format_1", "store_format_2")
    ]
    frame = dmrun.diff(*stores)
    assert {"added", "removed"} <= set(frame.change)
    assert [StorePaths(store).check_format_version() for store in stores] == [1, 2]


def test_merged_shards_retain_previous_run(store, tmp_path, monkeypatch):
    monkeypatch.setattr("dmrun.commands.merge.postprocess_sweep", lambda *arguments: None)
    shards = [tmp_path / "even", tmp_path / "odd"]
    for folds in (3, 4):
        for parity, shard in enumerate(shards):
            run_made_up_sweep(
                shard,
                format_sweep(folds=folds),
                select=lambda dataset, unit, parity=parity: dataset["repeat"] % 2 == parity,
            )
        if folds == 3:
            outdated_store = shutil.copytree(shards[0], tmp_path / "outdated")
    dmrun.merge(shards, store)
    expected = dmrun.diff(store)
    assert count_changes(expected) == {("knn", "changed"): 4, ("nb", "changed"): 4}
    assert len(StorePaths(store).list_previous_plans("study")) == 1

    # An outdated copy must not displace the previous run.
    run_made_up_sweep(store, format_sweep(folds=5))
    dmrun.merge(outdated_store, store)
    assert set(dmrun.diff(store).reason) == {"folds changed from 4 to 5"}


def test_command_summarises_only_long_tables(cli, store):
    for folds in (3, 4):
        run_made_up_sweep(store, format_sweep(folds=folds), repeats=30)
    output = cli("diff").out
    assert "mean_old" in output
    assert "60 changed" in output
    assert cli("diff", "--all").out.count("folds changed from 3 to 4") == 60
    rows = cli("diff", store, "--format", "csv").frame()
    pd.testing.assert_frame_equal(rows, dmrun.diff(store), check_dtype=False)
    summary = json.loads(cli("diff", "--summary", "--format", "json").out)
    assert [(row["name"], row["results"]) for row in summary] == [("nb", 30), ("knn", 30)]
    assert summary[0]["mean_new"] == pytest.approx(rows.query("name == 'nb'").new.mean())


def test_command_rejects_unknown_sweep_missing_store_and_corrupt_file(cli, store):
    for folds in (3, 4):
        run_made_up_sweep(store, format_sweep(folds=folds))
    assert "Did you mean 'study'" in cli("diff", "--sweep", "stud", status=2).err
    assert "contains no store" in cli("diff", "results", "absent", status=2).err
    flip_bit(StorePaths(store).list_files("parts")[0], 40, 0)
    assert "is corrupt" in cli("diff", status=2).err
