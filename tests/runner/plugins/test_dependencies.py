"""Discovery, hashing and bundling of the modules and data files that a plugin uses."""

import shutil
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import dmrun
from dmrun.runner.execution.worker_process import WorkerProcess
from dmrun.runner.jobs.generator_spec import build_generator_spec
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import MeasureUnit
from dmrun.runner.plugins.plugin import MAX_PLUGIN_DATA_BYTES, resolve_plugin
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.progress import Progress
from tests.support.helpers import make_blobs
from tests.support.shared_ray import run_shared_sweep

MODULE_HEADER = """
import importlib, json, logging, os, sys
from pathlib import Path
import numpy as np
HERE = Path(__file__).parent
"""
MEASURE_SWEEP = """
classifiers = []
measures = ["custom"]
experiment.a.generator = "gaussian"
[measure.custom]
import = "custom:f"
"""
# The files that no plugin reads. Some are named in `LOGGING_SOURCE`.
UNUSED_FILES = {
    "project/notes.md": "1",
    "project/unused.py": "K = 1",
    "project/run.log": "1",
    "project/logs/run.txt": "1",
    "project/results/parts/a.txt": "1",
    "project/results/store.json": "1",
    "common/unused.py": "K = 1",
    "external/run.txt": "1",
}
FILE_CONTENTS = UNUSED_FILES | {
    "project/w.txt": "1",
    "project/w3.txt": "1",
    "project/tables/a.txt": "1",
    "project/names.json": '["tables", "a.txt"]',
    "project/helper.py": "K = 1",
    "project/kinds/one.py": "K = 1",
    "common/sibling.py": "K = 1",
    "common/s.txt": "1",
    "external/distant.py": "K = 1",
    "external/d.txt": "1",
    "on_path/on_path.py": "K = 1",
}


class MeasureCase(NamedTuple):
    """A custom measure that returns the number in the file `dependency`.

    In the source and the settings, ``EXTERNAL`` is replaced by an absolute path.
    """

    dependency: str
    body: str
    module_code: str = ""
    settings: str = ""

    @property
    def source(self):
        return f"{self.module_code}\ndef f(X, y, name=None):\n    {self.body}\n"

    @property
    def sweep_text(self):
        return MEASURE_SWEEP + f"settings = {{ {self.settings} }}"


MEASURE_CASES = {
    "read_at_import": MeasureCase("project/w.txt", "return K", "K = np.loadtxt(HERE / 'w.txt')"),
    "module_relative": MeasureCase("project/w.txt", "return float((HERE / 'w.txt').read_text())"),
    "os_path_join": MeasureCase(
        "project/tables/a.txt",
        "return np.loadtxt(os.path.join(os.path.dirname(__file__), 'tables', 'a.txt'))",
    ),
    "relative": MeasureCase("project/w.txt", "return float(open('w.txt').read())"),
    "relative_at_import": MeasureCase("project/w.txt", "return K", "K = np.loadtxt('w.txt')"),
    "parent_directory": MeasureCase(
        "common/s.txt", "return np.loadtxt(HERE.parent / 'common/s.txt')"
    ),
    "absolute": MeasureCase("external/d.txt", "return np.loadtxt('EXTERNAL/d.txt')"),
    "relative_argument": MeasureCase(
        "project/w.txt", "return np.loadtxt(name)", settings="name = 'w.txt'"
    ),
    "absolute_argument": MeasureCase(
        "external/d.txt", "return np.loadtxt(name)", settings="name = 'EXTERNAL/d.txt'"
    ),
    "stem_argument": MeasureCase(
        "project/w.txt", "return np.loadtxt(HERE / f'{name}.txt')", settings="name = 'w'"
    ),
    "format_string": MeasureCase(
        "project/w.txt", "return np.loadtxt('%s/{}.txt'.format('w') % HERE)"
    ),
    "computed_name": MeasureCase(
        "project/w3.txt", "return np.loadtxt(HERE / f'w{len(\"abc\")}.txt')"
    ),
    "recursive_glob": MeasureCase(
        "project/tables/a.txt", "return sum(map(np.loadtxt, HERE.rglob('a.*')))"
    ),
    "helper_function": MeasureCase(
        "project/w.txt",
        "return load_number('w.txt')",
        "def load_number(path):\n    path = HERE / path\n    return np.loadtxt(path)",
    ),
    "name_read_from_file": MeasureCase(
        "project/tables/a.txt",
        "return K",
        "K = np.loadtxt(HERE.joinpath(*json.load(open('names.json'))))",
    ),
    "import_module": MeasureCase("project/helper.py", "return importlib.import_module('helper').K"),
    "module_argument": MeasureCase(
        "project/kinds/one.py",
        "return importlib.import_module(f'kinds.{name}').K",
        settings="name = 'one'",
    ),
    "relative_sys_path": MeasureCase(
        "common/sibling.py",
        "import sibling; return sibling.K",
        "sys.path.append(str(HERE / '../common'))",
    ),
    "absolute_sys_path": MeasureCase(
        "external/distant.py", "sys.path.insert(0, 'EXTERNAL'); import distant; return distant.K"
    ),
    "python_path": MeasureCase("on_path/on_path.py", "import on_path; return on_path.K"),
}
# Names files only as outputs, as printed text, or in code that runs only as a script.
LOGGING_SOURCE = """
logging.getLogger("custom").addHandler(logging.FileHandler(HERE / "run.log", delay=True))
LOG = "EXTERNAL/run.txt"
def write_logs():
    with open(HERE / "logs" / "run.txt", "a") as stream:
        print("results", "notes", file=stream)
    Path(LOG).write_text("1")
write_logs()
if __name__ == "__main__":
    np.loadtxt("notes.md")
"""
ESTIMATOR_SOURCE = """
from sklearn.base import BaseEstimator

class Constant(BaseEstimator):
    def __init__(self, path="w.txt"):
        self.path = path

    def fit(self, X, y):
        self.label_ = int(np.loadtxt(HERE / self.path)) * importlib.import_module("helper").K - 1
        return self

    def predict(self, X):
        return np.full(len(X), self.label_)

def generate_line(seed, source):
    row_count = 30 * int(np.loadtxt(source))
    return np.arange(row_count)[:, None], np.arange(row_count) % 3 == 2
"""
ESTIMATOR_SWEEP = """
classifiers = ["custom"]
measures = ["n_samples"]
classifier.custom = { import = "custom:Constant", grid.path = ["w3.txt"] }
generator.line.import = "custom:generate_line"
experiment.a = { generator = "line", grid.source = ["tables/a.txt"] }
"""


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    for name, text in FILE_CONTENTS.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "on_path"), *sys.path])
    return tmp_path / "project"


def write_project(directory, source, sweep_text=""):
    external_path = str(directory.parent / "external")
    (directory / "custom.py").write_text(
        (MODULE_HEADER + source).replace("EXTERNAL", external_path)
    )
    (directory / "sweep.toml").write_text(sweep_text.replace("EXTERNAL", external_path))


def edit_file(path):
    path.write_text(path.read_text().replace("1", "2"))


def plan_single_unit(directory):
    [unit] = build_plan(directory / "sweep.toml", Progress()).units_by_experiment["a"]
    return unit


def run_in_worker_process(units):
    worker = WorkerProcess()
    try:
        return list(worker.run_job(Job("a", build_generator_spec("gaussian", {}), 0, tuple(units))))
    finally:
        worker.close()


@pytest.mark.parametrize("case", MEASURE_CASES.values(), ids=MEASURE_CASES)
def test_unit_id_depends_only_on_contents_of_used_files(case, project_directory, tmp_path):
    write_project(project_directory, LOGGING_SOURCE + case.source, case.sweep_text)
    original_id = plan_single_unit(project_directory).id
    for name in UNUSED_FILES:
        edit_file(tmp_path / name)
    assert plan_single_unit(project_directory).id == original_id

    edit_file(tmp_path / case.dependency)
    edited_id = plan_single_unit(project_directory).id
    assert edited_id != original_id

    destination = tmp_path / "moved [1]"
    for name in ("project", "common"):
        shutil.move(tmp_path / name, destination / name)
    assert plan_single_unit(destination / "project").id == edited_id


@pytest.mark.slow
def test_worker_runs_bundled_plugins_after_original_files_are_deleted(project_directory, tmp_path):
    bundled_units = []
    for case in MEASURE_CASES.values():
        expected_value = len(bundled_units)
        write_project(project_directory, case.source, case.sweep_text)
        contents = FILE_CONTENTS[case.dependency].replace("1", str(expected_value))
        (tmp_path / case.dependency).write_text(contents)
        unit = plan_single_unit(project_directory)
        if case.dependency == "external/d.txt":
            # A data file with an absolute path is not bundled, so run before it is deleted.
            assert run_in_worker_process([unit])[0].value == expected_value
        else:
            bundled_units.append(unit)
    for name in ("project", "common", "external", "on_path"):
        shutil.rmtree(tmp_path / name)
    results = run_in_worker_process(bundled_units)
    assert [result.failure or result.value for result in results] == list(range(len(bundled_units)))


def test_plugin_without_data_files_depends_only_on_its_modules(project_directory):
    write_project(project_directory, LOGGING_SOURCE + "import helper\nf = len")
    plugin = resolve_plugin("custom:f", project_directory, settings={"kind": "results"})
    assert list(dict(plugin.file_digests)) == ["custom.py", "helper.py"]
    library_plugin = resolve_plugin("sklearn.svm:SVC", project_directory)
    assert library_plugin.file_digests == ()
    assert {"scikit-learn", "numpy"} <= library_plugin.library_versions.keys()


def test_dmrun_is_a_library_even_in_its_parent_directory():
    parent_directory = Path(dmrun.__path__[0]).parent
    assert resolve_plugin("dmrun.runner.ids:derive_seed", parent_directory).file_digests == ()


def test_tracing_records_user_files_but_not_dmrun_files(project_directory):
    # The paths are computed, so that only tracing can find them.
    source = """
from dmrun.datasets.readers.decoding import read_text_file
from dmrun.runner.sweep.spec import find_sweep_file
read_text_file(find_sweep_file("quick"))
read_text_file(HERE / "txt.w"[::-1])
f = len
"""
    write_project(project_directory, source)
    plugin = resolve_plugin("custom:f", project_directory)
    assert list(dict(plugin.file_digests)) == ["custom.py", "w.txt"]


@pytest.mark.slow
def test_sweep_recomputes_after_plugin_data_file_is_edited(project_directory, tmp_path):
    def run_and_read_results():
        run_shared_sweep("project/sweep.toml", "--jobs", 1, cwd=tmp_path)
        return dmrun.open_store(tmp_path / "results").sql("SELECT n_samples, custom FROM wide")

    write_project(project_directory, ESTIMATOR_SOURCE, ESTIMATOR_SWEEP)
    np.testing.assert_allclose(run_and_read_results(), [[30, 1 / 3]])
    edit_file(project_directory / "w3.txt")
    edit_file(project_directory / "tables/a.txt")
    np.testing.assert_allclose(run_and_read_results(), [[60, 2 / 3]])


@pytest.mark.parametrize("time_limit", [None, pytest.param(60, marks=pytest.mark.slow)])
def test_evaluate_resolves_files_relative_to_module(time_limit, project_directory, monkeypatch):
    write_project(project_directory, ESTIMATOR_SOURCE)
    monkeypatch.chdir(project_directory)
    X, y = make_blobs()
    results = dmrun.evaluate(X, y == 2, classifiers="custom:Constant", time_limit=time_limit)
    assert list(results.error) == pytest.approx([1 / 3])


def test_data_size_limit_applies_only_to_relative_paths(project_directory):
    data_path = project_directory / "big.bin"
    with data_path.open("wb") as stream:
        stream.truncate(MAX_PLUGIN_DATA_BYTES + 1)
    source = "def f(X, y, name):\n    return np.fromfile(name)[0]"
    write_project(project_directory, source, MEASURE_SWEEP + "settings.name = 'big.bin'")
    with pytest.raises(dmrun.InputError, match=r"limit of 20 MB.*big\.bin.*absolute path"):
        plan_single_unit(project_directory)

    write_project(project_directory, source, MEASURE_SWEEP + f"settings.name = '{data_path}'")
    plugin = plan_single_unit(project_directory).plugin
    assert list(dict(plugin.file_digests)) == ["big.bin", "custom.py"]


def test_sys_exit_during_import_raises_input_error(project_directory):
    write_project(project_directory, "sys.exit(0)", MEASURE_SWEEP)
    with pytest.raises(dmrun.InputError, match=r"'custom:f'.*sys\.exit\(0\)"):
        plan_single_unit(project_directory)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "expected_status"),
    [
        ("os._exit(0)", 0),
        # During shutdown, an interpreter closes its pipe some time before it exits.
        ("os.closerange(3, 99); time.sleep(0.3); os._exit(3)", 3),
    ],
)
def test_worker_exit_is_reported_with_exit_status(body, expected_status, project_directory):
    write_project(project_directory, f"import time\ndef f(X, y):\n    {body}")
    unit = MeasureUnit("custom", plugin=resolve_plugin("custom:f", project_directory))
    [result] = run_in_worker_process([unit])
    assert f"exited with status {expected_status}" in result.failure


@pytest.mark.parametrize(("alias", "is_dependency"), [("__mp_main__", False), ("program", True)])
def test_main_module_alias_is_not_a_plugin_dependency(
    alias, is_dependency, project_directory, tmp_path, monkeypatch
):
    program_path = tmp_path / "program.py"
    monkeypatch.setenv("PROGRAM", str(program_path))
    # Importing multiprocessing adds the alias "__mp_main__" for a program run with `python -m`.
    source = f"""
import importlib.util as util
spec = util.spec_from_file_location("program", os.environ["PROGRAM"])
sys.modules["{alias}"] = util.module_from_spec(spec)
f = len
"""
    write_project(project_directory, source)

    def compute_plugin_id(program_source):
        program_path.write_text(program_source)
        with mock.patch.dict(sys.modules):
            sys.modules.pop(alias, None)
            return resolve_plugin("custom:f", project_directory).id

    has_id_changed = compute_plugin_id("") != compute_plugin_id("edited = True")
    assert has_id_changed == is_dependency
