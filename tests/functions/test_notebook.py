"""The tutorial notebook and the manual's script, run on real kernels and Ray."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import AsyncKernelManager, KernelManager
from nbclient import NotebookClient

import dmrun
from tests.support.helpers import wait_until

REPOSITORY_ROOT = Path(__file__).parents[2]
NOTEBOOK_PATH = REPOSITORY_ROOT / "examples/new_measure.ipynb"
DATASET_COUNT = 10
PREDICTION_CELL = """
result = dmrun.predict(new_frame, target="target", store="results")
dict(zip(result.classifier, result.error.round(9))), list(map(str, result.attrs["notice_codes"]))
"""
NEW_FRAME_CELL = "new_frame = load_breast_cancer(as_frame=True).frame"
DRY_RUN_CALL = 'dmrun.sweep(study, "results", dry_run=True)'
PENDING_EXPRESSION = f"int({DRY_RUN_CALL}.pending.sum())"
# The measure blocks on the second dataset while the file "block" exists.
BLOCKING_STUDY_CELL = """
import os, time
import dmrun

FACTOR = 1
# A path in bytes is not taken for a data file, so these files do not change the id.
DIRECTORY = os.fsencode(os.getcwd())

def count_rows(X, y):
    while len(X) > 40 and b"block" in os.listdir(DIRECTORY):
        open(os.path.join(DIRECTORY, b"started"), "w").close()
        time.sleep(0.1)
    return FACTOR * len(X)

study = {
    "name": "rows",
    "measure": {"rows": count_rows},
    "measures": "rows",
    "classifiers": [],
    "experiment": {"a": {"generator": "gaussian", "grid": {"n_samples": [40, 80]}}},
}
"""


@pytest.fixture(autouse=True)
def isolate_user_directories(tmp_path, monkeypatch):
    for name in ("XDG_CACHE_HOME", "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".user"))


def read_tutorial_cells():
    cells = nbformat.read(NOTEBOOK_PATH, as_version=4).cells
    return {cell.id: cell.source for cell in cells if cell.cell_type == "code"}


def run_in_new_kernel(sources, directory):
    """Run the cells `sources`, and return the text of each one's result by its key."""
    cells = [nbformat.v4.new_code_cell(source) for source in sources.values()]
    manager = AsyncKernelManager(ip="127.0.0.1")
    client = NotebookClient(nbformat.v4.new_notebook(cells=cells), manager, timeout=600)
    client.execute(cwd=str(directory), cleanup_kc=True)
    return {
        key: output.data["text/plain"]
        for key, cell in zip(sources, client.nb.cells)
        for output in cell.outputs
        if output.output_type == "execute_result"
    }


def test_tutorial_has_no_stored_outputs():
    notebook = nbformat.read(NOTEBOOK_PATH, as_version=4)
    nbformat.validate(notebook)
    assert {len(cell.outputs) for cell in notebook.cells if cell.cell_type == "code"} == {0}


@pytest.mark.slow
def test_tutorial_predicts_with_its_measure_and_resumes_after_a_restart(tmp_path):
    cells = read_tutorial_cells()
    outputs = run_in_new_kernel(cells | {"prediction": PREDICTION_CELL}, tmp_path)
    errors, notice_codes = ast.literal_eval(outputs["prediction"])
    assert errors.keys() == {"nb", "knn", "quadratic"}
    assert "plugin_measures_unused" not in notice_codes
    assert "centroid_overlap" in outputs["evidence"]

    assert dmrun.open_store(tmp_path / "results").sql("FROM failures").empty

    outputs = run_in_new_kernel(
        {
            "imports": cells["imports"] + "\n" + NEW_FRAME_CELL,
            "without measure": PREDICTION_CELL,
            "measure": "# The line numbers differ.\n" + cells["measure"],
            "with measure": PREDICTION_CELL,
            "study": cells["study"].replace(DRY_RUN_CALL, PENDING_EXPRESSION),
            "edit": cells["edit"].replace(DRY_RUN_CALL, PENDING_EXPRESSION),
        },
        tmp_path,
    )
    other_errors, notice_codes = ast.literal_eval(outputs["without measure"])
    assert "plugin_measures_unused" in notice_codes
    assert other_errors != errors
    assert ast.literal_eval(outputs["with measure"])[0] == errors
    assert (int(outputs["study"]), int(outputs["edit"])) == (0, DATASET_COUNT)


@pytest.mark.slow
@pytest.mark.extended
def test_one_kernel_resumes_after_an_interrupt_and_recomputes_after_an_edit(tmp_path):
    def read_values():
        return sorted(dmrun.open_store(tmp_path / "results").sql("FROM measures").value)

    def run_cell(source):
        return client.execute_interactive(source, timeout=600)["content"]

    manager = KernelManager(ip="127.0.0.1")
    manager.start_kernel(cwd=str(tmp_path))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready()
        (tmp_path / "block").touch()
        run_cell(BLOCKING_STUDY_CELL)
        client.execute("dmrun.sweep(study)")
        wait_until((tmp_path / "started").exists)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=600)["content"]["ename"] == "SweepInterrupted"

        (tmp_path / "block").unlink()
        assert run_cell("dmrun.sweep(study, progress=True);")["status"] == "ok"
        assert read_values() == [40, 80]
        assert run_cell("FACTOR = 2; dmrun.sweep(study);")["status"] == "ok"
        assert read_values() == [80, 160]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    runs = dmrun.open_store(tmp_path / "results").sql("FROM runs ORDER BY started")
    assert runs.status.tolist() == ["stopped", "done", "done"]


@pytest.mark.slow
@pytest.mark.extended
def test_script_without_a_main_guard_runs_and_resumes(tmp_path):
    page_text = (REPOSITORY_ROOT / "docs/notebooks.md").read_text()
    (tmp_path / "study.py").write_text(re.search("```python\n(.*?)```", page_text, re.DOTALL)[1])
    for hash_seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        subprocess.run([sys.executable, "study.py"], cwd=tmp_path, env=environment, check=True)
    store = dmrun.open_store(tmp_path / "results")
    assert store.sql("SELECT status FROM runs").status.tolist() == ["done"]
    assert store.sql("SELECT mean_gap, svc, nb FROM wide").notna().all(axis=None)
