"""The Python functions of ``status``, ``sql``, ``merge``, ``tune`` and ``report``, and `Store`."""

import shutil

import pandas as pd
import pytest

import dmrun
from dmrun.runner.store import display
from dmrun.runner.store.writer import open_store_writer
from dmrun.utils.progress import Progress
from tests.support.helpers import make_blobs
from tests.support.store_history import DATASET_COUNT, format_sweep, run_made_up_sweep

pytestmark = pytest.mark.slow

SWEEP_NAME = "<b>study"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory = run_made_up_sweep(
        tmp_path_factory.mktemp("functions") / "results",
        format_sweep(experiments=["first", "second"]),
        SWEEP_NAME,
        compute_value=lambda dataset, unit: None if unit["kind"] == "measure" else 0.25,
    )
    with open_store_writer(directory, Progress()) as writer:
        writer.finalize_store()
    return dmrun.open_store(directory)


def test_status_and_sql_equal_their_commands(cli, store):
    expected = cli("status", "--store", store.directory, "--format", "csv").frame()
    pd.testing.assert_frame_equal(dmrun.status(store), expected, check_dtype=False)
    assert "injected failure" in expected.reasons[0]
    frame = dmrun.sql("FROM errors WHERE classifier = ?", store, parameters=["nb"])
    assert len(frame) == 2 * DATASET_COUNT


def test_merge_and_report_accept_store_objects(store, tmp_path, monkeypatch):
    monkeypatch.setattr("dmrun.commands.merge.postprocess_sweep", lambda *_: None)
    frame = dmrun.merge(store, tmp_path / "merged")
    assert frame.values.tolist() == [[str(store.directory), 6 * DATASET_COUNT, 0]]
    path = dmrun.report(store, output=str(tmp_path / "study.html"))
    assert "&lt;b&gt;study" in path.read_text()


def test_report_passes_data_and_options_to_dataset_report(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dmrun.commands.report.write_dataset_report", lambda *arguments: arguments)
    dataset, options, *_ = dmrun.report(*make_blobs(row_count=30), metric="auc")
    assert len(dataset.labels) == 30
    assert options.metric == "auc"
    with pytest.raises(dmrun.InputError, match="contains no store"):
        dmrun.report()


def test_tune_rejects_single_measure_set(store):
    with pytest.raises(dmrun.InputError, match="at least two sets"):
        dmrun.tune(store, compare={"only": "kurtosis"})


def test_representations_describe_store_and_escape_html(store, monkeypatch):
    assert f"1 sweep ('{SWEEP_NAME}'), 24 stored results" in repr(store)
    monkeypatch.setattr(display, "MAX_DISPLAYED_ROW_COUNT", 1)
    html = dmrun.Store(store, ["<script>"])._repr_html_()
    assert "<td>&lt;b&gt;study</td><td>first</td><td>8</td><td>4</td><td>0</td>" in html
    assert "1 more experiment" in html
    assert "&lt;script&gt;" in html
    assert SWEEP_NAME not in html
    monkeypatch.setattr(display, "MAX_QUERIED_RESULT_COUNT", 1)
    assert "<table>" not in store._repr_html_()


def test_representations_of_empty_and_deleted_store_raise_no_error(tmp_path):
    with open_store_writer(tmp_path / "empty", Progress()):
        store = dmrun.open_store(tmp_path / "empty")
    assert "0 sweeps" in store._repr_html_()
    shutil.rmtree(store.directory)
    assert "unreadable" in repr(store)
    assert "unreadable" in store._repr_html_()
