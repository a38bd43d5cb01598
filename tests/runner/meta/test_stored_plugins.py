"""Custom measures and ``[meta] estimator``, from the plan of a sweep to a prediction."""

import importlib.util
import os
import shutil
import sys
from types import ModuleType

import numpy as np
import pytest

import dmrun
from dmrun.commands import tune
from dmrun.commands.common import postprocessing
from dmrun.commands.tune import tune_meta_learners
from dmrun.runner.meta.stored_plugins import StoredPlugin, load_registered_plugin
from dmrun.runner.plugins import plugin as plugin_module
from dmrun.runner.plugins import plugin_registry
from dmrun.runner.plugins.object_plugin import resolve_object
from dmrun.runner.plugins.plugin import resolve_plugin
from dmrun.runner.store.writer import open_store_writer
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector, Progress
from tests.support.helpers import get_notice_codes, make_blobs
from tests.support.in_process_sweep import run_in_process_sweep
from tests.support.notebook_cells import run_cells
from tests.support.synthetic_stores import format_generator_experiment, write_synthetic_sweep

CONFIG_COUNT = 12
# Importing the module leaves a trace in the environment.
MEASURE_TEXT = """
import os

os.environ["MEASURE_WAS_IMPORTED"] = "yes"

def width(X, y, centre):
    return X.shape[1] - centre
"""
ESTIMATOR_TEXT = """
from sklearn.linear_model import Ridge

def build():
    return Ridge(0.01)
"""
SWEEP_TEXT = """
classifiers = ["nb", "knn"]
measures = ["n_classes", "width"]
measure.width = { import = "my_measures:width", settings = { centre = 4 } }
meta = { test = "a", estimator = "my_estimator:build" }
""" + format_generator_experiment("a", CONFIG_COUNT)


def compute_value(index, name):
    """Make nb the best classifier on wide datasets, and knn on narrow ones."""
    width = np.linspace(-2, 2, CONFIG_COUNT)[index]
    values = {"n_classes": 2, "width": width, "nb": 0.3 - width / 20, "knn": 0.3 + width / 20}
    return values[name]


def restart_process():
    plugin_registry._records_by_id.clear()
    plugin_registry._objects_by_id.clear()


@pytest.fixture(autouse=True)
def isolate_registry(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("MEASURE_WAS_IMPORTED", "no")
    for module in (postprocessing, tune):
        monkeypatch.setattr(module, "publish_store", lambda *_: None)
    restart_process()


@pytest.fixture
def study(tmp_path):
    directory = tmp_path / "study"
    directory.mkdir()
    (directory / "my_measures.py").write_text(MEASURE_TEXT)
    (directory / "my_estimator.py").write_text(ESTIMATOR_TEXT)
    write_synthetic_sweep(directory, "study", SWEEP_TEXT, compute_value)
    restart_process()
    return directory


def predict(study, feature_count=6, **options):
    X, y = make_blobs(60, feature_count=feature_count, class_count=2)
    return dmrun.predict(X, y, store=study / "results", **options)


def uses_custom_measure(predictions):
    return NoticeCode.PLUGIN_MEASURES_UNUSED not in get_notice_codes(predictions)


def score_estimator(study):
    with open_store_writer(study / "results", Progress()) as writer:
        summary = postprocessing.postprocess_sweep(writer, "study", Progress())
    [score] = [score for score in summary.meta_scores if score["method"] == "estimator"]
    return score


@pytest.mark.slow
@pytest.mark.parametrize(("method", "feature_count"), [("learned", 5), ("estimator", 2)])
def test_prediction_depends_on_custom_measure(study, method, feature_count):
    errors = predict(study, feature_count, method=method).set_index("classifier").error
    assert errors["knn"] - errors["nb"] == pytest.approx((feature_count - 4) / 10, abs=0.05)


@pytest.mark.slow
def test_changed_measure_is_not_used(study):
    (study / "my_measures.py").write_text(MEASURE_TEXT.replace("- centre", "+ centre"))
    assert not uses_custom_measure(predict(study))
    with pytest.raises(dmrun.InputError, match="differ from those of the stored sweep"):
        predict(study, measures=f"{study}/my_measures.py:width")


@pytest.mark.slow
def test_code_of_foreign_store_runs_only_if_passed(study, tmp_path, monkeypatch, cli):
    with open_store_writer(study / "results", Progress()) as writer:
        writer.write_derived_tables("study", {"meta_scores": [{"method": "estimator"}]})
    received_study = shutil.move(study, tmp_path / "received")
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.chdir(received_study)
    monkeypatch.setenv("MEASURE_WAS_IMPORTED", "no")
    assert not uses_custom_measure(predict(received_study))
    with pytest.raises(dmrun.InputError, match="never imported"):
        predict(received_study, method="estimator")
    with pytest.raises(dmrun.InputError, match="tables are unchanged"):
        tune_meta_learners("results", Progress())
    assert os.environ["MEASURE_WAS_IMPORTED"] == "no"

    monkeypatch.chdir(tmp_path)
    arguments = ["--store", "received/results", "--measure", "received/my_measures.py:width"]
    arguments += ["--estimator", "sklearn.linear_model:BayesianRidge", "--format", "csv"]
    errors = cli("predict", "iris", *arguments).frame().error
    assert list(errors) == pytest.approx([0.3, 0.3], abs=1e-3)
    assert os.environ["MEASURE_WAS_IMPORTED"] == "yes"


@pytest.mark.slow
def test_imported_function_matches_measure_of_sweep_file(study, tmp_path, monkeypatch):
    shutil.rmtree(tmp_path / "cache")
    spec = importlib.util.spec_from_file_location("my_measures", study / "my_measures.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setitem(sys.modules, "my_measures", module)
    assert uses_custom_measure(predict(study, measures={"width": module.width}))
    with pytest.raises(dmrun.InputError, match="Did you mean 'width'"):
        predict(study, measures={"widht": module.width})


@pytest.mark.slow
def test_editing_estimator_refreshes_scores_and_recomputes_no_result(study):
    assert score_estimator(study)["mae"] < 0.001
    (study / "my_estimator.py").write_text(ESTIMATOR_TEXT.replace("0.01", "1e6"))
    assert run_in_process_sweep(study / "study.toml", study / "results") == []
    assert score_estimator(study)["mae"] > 0.04


def test_planning_rejects_classifier_as_estimator(tmp_path):
    sweep_text = "meta = { test = 'a', estimator = 'sklearn.svm:SVC' }\n"
    sweep_text += format_generator_experiment("a", 1)
    with pytest.raises(dmrun.InputError, match=r"\[meta\] estimator: .* SVC is a classifier"):
        write_synthetic_sweep(tmp_path, "study", sweep_text, compute_value)


def test_notebook_function_is_found_again_after_restart(tmp_path, monkeypatch):
    cell = "def width(X, y):\n    return X.shape[1]"
    plugin = resolve_object(run_cells(cell)["width"], tmp_path)
    plugin_registry.register_plugin(plugin, "mine", tmp_path)
    stored = StoredPlugin("mine", plugin.id, "", {}, [])
    assert load_registered_plugin(stored, Progress()) is plugin

    def load_after_restart(*cells):
        restart_process()
        main_module = ModuleType("__main__")
        vars(main_module).update(run_cells(*cells))
        monkeypatch.setitem(sys.modules, "__main__", main_module)
        return load_registered_plugin(stored, Progress())

    assert load_after_restart(cell).id == plugin.id
    with pytest.raises(dmrun.InputError, match="'width' is not defined"):
        load_after_restart()
    with pytest.raises(dmrun.InputError, match="differ from"):
        load_after_restart(f"{cell} + 1")


@pytest.mark.parametrize(
    ("module_name", "cell"),
    [
        ("__main__", "chosen = lambda X, y: 1"),
        ("__main__", "def make(k): return lambda X, y: k\nchosen = make(3)"),
        ("local_measures", "def chosen(X, y): return 1"),
    ],
)
def test_object_is_found_again_by_its_variable(module_name, cell, tmp_path, monkeypatch):
    def define_object():
        module = ModuleType(module_name)
        module.__file__ = str(tmp_path / "local_measures.py")
        exec(cell, vars(module))
        monkeypatch.setitem(sys.modules, module_name, module)
        return module.chosen

    plugin = resolve_object(define_object(), tmp_path)
    plugin_registry.register_plugin(plugin, "mine", tmp_path)
    restart_process()
    define_object()
    stored = StoredPlugin("mine", plugin.id, "", {}, [])
    assert load_registered_plugin(stored, Progress()).id == plugin.id


def test_library_upgrade_is_warning(tmp_path, monkeypatch):
    def use_version(version):
        monkeypatch.setattr(plugin_module, "find_library_versions", lambda _: {"numpy": version})

    use_version("1")
    plugin = resolve_plugin("numpy:add", tmp_path)
    plugin_registry.register_plugin(plugin, "mine", tmp_path)
    use_version("2")
    collector = NoticeCollector()
    load_registered_plugin(StoredPlugin("mine", plugin.id, "", {}, [{"numpy": "1"}]), collector)
    assert get_notice_codes(collector) == [NoticeCode.LIBRARY_VERSIONS_DIFFER]
