"""``dmrun gc`` and ``dmrun remove``, and their Python functions."""

import io
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dmrun
from dmrun.commands import tune
from dmrun.runner.store.database import is_database_current
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.schemas import PLAN_SCHEMA, RESULT_SCHEMA
from dmrun.runner.store.writer import open_store_writer
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import Progress
from tests.support.bit_flips import flip_bit
from tests.support.helpers import get_notice_codes, read_store_values
from tests.support.store_history import (
    DATASET_COUNT,
    format_sweep,
    read_stored_keys,
    run_made_up_sweep,
)

pytestmark = pytest.mark.slow

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
# The results of two classifiers, which a change of the folds replaces.
RUN_RESULT_COUNT = 2 * DATASET_COUNT


class TerminalInput(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(scope="module")
def original_store(tmp_path_factory):
    """Three runs of `study`, whose measure and last `nb` results `other` shares."""
    store = tmp_path_factory.mktemp("cleanup") / "results"
    for folds in (3, 4, 5):
        run_made_up_sweep(store, format_sweep(folds=folds))
    return run_made_up_sweep(store, format_sweep(["nb", "tree"], folds=5), "other")


@pytest.fixture
def store(original_store, tmp_path):
    return shutil.copytree(original_store, tmp_path / "results")


@pytest.fixture(autouse=True)
def published_stores(monkeypatch):
    """The stores whose database and report would be rebuilt, which takes seconds."""
    directories = []
    monkeypatch.setattr(
        "dmrun.commands.common.postprocessing.publish_store",
        lambda writer, progress: directories.append(writer.store_paths.directory),
    )
    return directories


def count_stored_results(store):
    return len(read_stored_keys(StorePaths(store)))


def read_files(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


def get_counts(frame):
    return dict(zip(frame.item, frame["count"]))


def test_gc_deletes_only_what_last_two_runs_do_not_need(store):
    with open_store_writer(store, Progress()) as writer:
        writer.finalize_store()
    values = read_store_values(store)
    differences = dmrun.diff(store)
    stored_count = count_stored_results(store)
    byte_count = sum(map(len, read_files(store).values()))
    deleted = dmrun.gc(store, yes=True)
    assert get_counts(deleted) == {"results": RUN_RESULT_COUNT, "plans": 1}
    assert deleted.attrs["deleted"]
    assert count_stored_results(store) == stored_count - RUN_RESULT_COUNT
    assert sum(map(len, read_files(store).values())) < byte_count
    assert is_database_current(StorePaths(store))
    (store / "results.duckdb").unlink()
    pd.testing.assert_frame_equal(read_store_values(store), values)
    pd.testing.assert_frame_equal(dmrun.diff(store), differences)
    assert dmrun.gc(store).empty


def test_gc_retains_results_that_an_interrupted_run_did_not_replace(store):
    run_made_up_sweep(store, format_sweep(folds=6), select=lambda dataset, _: not dataset["repeat"])
    run_made_up_sweep(store, format_sweep(folds=7))
    differences = dmrun.diff(store)
    assert get_counts(dmrun.gc(store, yes=True)) == {"results": 2 * RUN_RESULT_COUNT, "plans": 2}
    pd.testing.assert_frame_equal(dmrun.diff(store), differences)


def test_gc_retains_lowered_repeats_for_one_more_run(tmp_path):
    store = tmp_path / "results"
    run_made_up_sweep(store, format_sweep(), repeats=4)
    run_made_up_sweep(store, format_sweep(), repeats=2)
    run_made_up_sweep(store, format_sweep(header="description = 'no new results'"), repeats=2)
    assert "results" not in get_counts(dmrun.gc(store, dry_run=True))
    run_made_up_sweep(store, format_sweep(), repeats=3)
    assert get_counts(dmrun.gc(store, dry_run=True))["results"] == 3


def test_gc_retains_results_of_any_plan_row_and_of_the_planned_classes(tmp_path):
    store = tmp_path / "results"
    plan_rows = [
        {"entry": "sweep", "spec": "{}"},
        {"entry": "new_entry", "experiment": "a", "kind": "new_kind", "unit_id": "u"},
        {"entry": "unit", "experiment": "b", "kind": "measure", "unit_id": "v"},
        {"entry": "dataset", "experiment": "a", "dataset_id": "d", "class_names": ["x", "y"]},
    ]
    needed = [
        {"dataset_id": "d", "unit_id": "u", "classes": ["old", "names"]},
        {"dataset_id": "d", "unit_id": "u:1", "classes": ["x", "y"]},
    ]
    unneeded = [
        {"dataset_id": "d", "unit_id": "u:2", "classes": ["old", "names"]},
        {"dataset_id": "d", "unit_id": "v"},
        {"dataset_id": "e", "unit_id": "u"},
    ]
    with open_store_writer(store, Progress()) as writer:
        plan_rows = [row | {"sweep": "study"} for row in plan_rows]
        writer.write_plan("study", pa.Table.from_pylist(plan_rows, PLAN_SCHEMA))
        writer.write_part([pa.Table.from_pylist(needed + unneeded, RESULT_SCHEMA)])
    dmrun.gc(store, yes=True)
    assert read_stored_keys(StorePaths(store)) == [("d", "u"), ("d", "u:1")]


def test_gc_estimates_bytes_of_results_with_detail_tables(store):
    rng = np.random.default_rng(0)
    trials = [{"value": value} for value in rng.random(20_000)]
    needed_key = dict(zip(("dataset_id", "unit_id"), read_stored_keys(StorePaths(store))[-1]))
    rows = [{"dataset_id": "d", "unit_id": "u", "trials": trials}, *[needed_key] * 99]
    with open_store_writer(store, Progress()) as writer:
        writer.write_part([pa.Table.from_pylist(rows, RESULT_SCHEMA)])
    byte_count = sum(map(len, read_files(store).values()))
    estimate = dmrun.gc(store, yes=True).bytes.sum()
    assert estimate == pytest.approx(byte_count - sum(map(len, read_files(store).values())), 0.1)


def test_gc_retains_all_results_of_released_store_until_it_has_a_previous_plan(tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY / "store_format_2", tmp_path / "fixture")
    store = directory / "store"
    stored_count = count_stored_results(store)
    # The store is then as dmrun 0.2.0 leaves it after a run with another plan.
    text = format_sweep(header="name = 'released'")
    run_made_up_sweep(store, text, "released")
    shutil.rmtree(store / "previous_plans")
    frame = dmrun.gc(store, yes=True)
    assert frame.empty
    assert get_notice_codes(frame) == [NoticeCode.RUN_HISTORY_MISSING]

    run_made_up_sweep(store, text.replace("folds = 3", "folds = 4"), "released")
    assert get_counts(dmrun.gc(store, yes=True)) == {"results": stored_count}


@pytest.mark.parametrize("fixture_name", ["store_format_1", "store_format_2"])
def test_remove_empties_released_store(fixture_name, tmp_path):
    store = shutil.copytree(FIXTURE_DIRECTORY / fixture_name / "store", tmp_path / "store")
    files = read_files(store)
    [sweep] = dmrun.sql("FROM sweeps", store).sweep
    assert dmrun.gc(store, dry_run=True).empty
    assert get_counts(dmrun.remove(sweep, store, dry_run=True))["derived tables"] > 0
    assert read_files(store) == files
    dmrun.remove(sweep, store, yes=True)
    assert {path.name for path in read_files(store)} == {
        "store.json",
        "readers.lock",
        "writer.lock",
    }
    assert dmrun.status(store).empty


def test_remove_retains_shared_results_and_publishes_store(store, published_stores):
    query = """SELECT errors.sweep, dataset, classifier, error, started
               FROM errors JOIN runs USING (run_id) ORDER BY ALL"""
    expected = dmrun.sql(query, store).query("sweep == 'other'").reset_index(drop=True)
    deleted = dmrun.remove("study", dmrun.open_store(store), yes=True)
    # The first run computed the shared measure, and the last the shared classifier.
    assert get_counts(deleted) == {"results": 5 * DATASET_COUNT, "plans": 3, "runs": 1}
    pd.testing.assert_frame_equal(dmrun.sql(query, store), expected)
    assert count_stored_results(store) == 3 * DATASET_COUNT
    assert set(dmrun.sql("FROM runs WHERE sweep IS NOT NULL", store).sweep) == {"other"}
    assert published_stores == [store]

    (store / "report.html").write_text("stale")
    dmrun.remove("other", store, yes=True)
    assert not list(store.rglob("*.parquet"))
    assert not (store / "report.html").exists()


def test_remove_leaves_generated_files_of_large_store_to_next_sweep(
    store, monkeypatch, published_stores
):
    monkeypatch.setattr("dmrun.commands.cleanup.MAX_REPUBLISHED_RESULT_COUNT", 1)
    (store / "report.html").write_text("stale")
    assert get_counts(dmrun.remove("other", store, yes=True))["generated files"] == 1
    assert published_stores == []
    assert not (store / "report.html").exists()


def test_remove_leaves_old_results_of_other_sweeps(store):
    assert get_counts(dmrun.remove("other", store, yes=True))["results"] == DATASET_COUNT
    assert get_counts(dmrun.gc(store, dry_run=True))["results"] == RUN_RESULT_COUNT


def test_tables_of_tune_stay_in_gc_and_go_with_their_sweep(store, monkeypatch):
    scores = {"meta_scores": [{"method": "thesis", "split": "held_out"}]}
    monkeypatch.setattr(tune, "compute_meta_tables", lambda *_: scores)
    monkeypatch.setattr(tune, "publish_store", lambda *_: None)
    with open_store_writer(store, Progress()) as writer:
        writer.write_derived_tables("study", scores)
    dmrun.tune(store, sweep="study", test="first")
    dmrun.gc(store, yes=True)
    assert get_counts(dmrun.remove("study", store, yes=True))["derived tables"] == 2
    assert dmrun.sql("FROM runs WHERE sweep LIKE 'study%'", store).empty


@pytest.mark.parametrize("directory_name", ["plans", "previous_plans", "runs", "parts"])
def test_corrupt_file_stops_cleanup(store, directory_name):
    path = StorePaths(store).get_sweep_table_path("plans", "study")
    flip_bit(path if directory_name == "plans" else min((store / directory_name).iterdir()), 40, 0)
    files = read_files(store)
    with pytest.raises(dmrun.InputError, match="is corrupt"):
        dmrun.gc(store, yes=True)
    with pytest.raises(dmrun.InputError, match="is corrupt"):
        dmrun.remove("other", store, yes=True)
    assert read_files(store) == files


def test_quarantined_plan_stops_gc_until_its_sweep_is_removed(store):
    flip_bit(StorePaths(store).get_sweep_table_path("plans", "other"), 40, 0)
    with open_store_writer(store, Progress()):
        pass
    with pytest.raises(dmrun.InputError, match="the plan of 'other' is missing"):
        dmrun.gc(store, yes=True)
    shutil.rmtree(store / "runs")
    with pytest.raises(dmrun.InputError, match="is a corrupt plan"):
        dmrun.gc(store, yes=True)
    dmrun.remove("other", store, yes=True)
    assert dmrun.gc(store, yes=True).attrs["deleted"]


def test_sweep_with_corrupt_plan_can_be_removed(store):
    flip_bit(StorePaths(store).get_sweep_table_path("plans", "other"), 40, 0)
    assert get_counts(dmrun.remove("other", store, yes=True))["results"] == DATASET_COUNT
    assert list(dmrun.sql("FROM sweeps", store).sweep) == ["study"]
    assert not list((store / "damaged").iterdir())


def test_command_changes_nothing_unless_confirmed(cli, store, monkeypatch):
    command = ["remove", "other"]
    files = read_files(store)
    preview = cli(*command, "--dry-run", "--format", "csv").frame()
    assert list(preview.columns) == ["item", "count", "bytes"]
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    output = cli(*command, status=2)
    assert "results" in output.out
    assert "Pass --yes" in output.err
    monkeypatch.setattr(sys, "stdin", TerminalInput("\n"))
    assert f"Delete {preview['count'][0]} results" in cli(*command, status=1).err
    assert read_files(store) == files
    monkeypatch.setattr(sys, "stdin", TerminalInput("y\n"))
    cli(*command)
    assert read_files(store) != files


def test_function_asks_in_a_notebook_and_raises_in_a_script(store, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with pytest.raises(dmrun.InputError, match="yes=True"):
        dmrun.gc(store)
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    for answer, is_deleted in [("no", False), ("yes", True)]:
        monkeypatch.setattr("builtins.input", lambda prompt, answer=answer: answer)
        assert dmrun.gc(store).attrs["deleted"] is is_deleted


def test_cleanup_rejects_unknown_sweep_missing_store_and_running_writer(cli, store, tmp_path):
    assert "Did you mean 'study'" in cli("remove", "stud", "--yes", status=2).err
    assert "contains no store" in cli("gc", "--store", "absent", status=2).err
    assert not (tmp_path / "absent").exists()
    with pytest.raises(dmrun.InputError, match="name of a sweep"):
        dmrun.remove(dmrun.open_store(store), yes=True)
    with open_store_writer(store, Progress()):
        assert "another dmrun process" in cli("gc", "--yes", status=2).err
        assert "would delete" in cli("gc", "--dry-run").err
