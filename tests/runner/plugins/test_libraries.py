"""The libraries and the source text that enter a plugin's id."""

import importlib
import json
import random
import shutil
import sys

import pytest

from dmrun.runner.plugins.code_bundle import BUNDLE_DIRECTORY_PREFIX
from dmrun.runner.plugins.plugin import resolve_plugin
from dmrun.runner.plugins.source_digest import compute_module_digests
from dmrun.runner.sweep.plan import build_plan
from dmrun.runner.sweep.plan_diff import find_recompute_reasons
from dmrun.utils.progress import Progress

PLUGIN_SOURCE = """\
import helper
from sklearn.dummy import DummyClassifier as Estimator
from sklearn.model_selection import KFold as Splitter

def measure(X, y):
    import tuner
    return helper.SCALE * len(X)

def generate(seed):
    return [[0], [1]], [0, 1]

def transform(X, value):
    return X
"""
SWEEP_TEXT = """
classifiers = ["custom", "nb"]
measures = ["custom", "output_noise"]
classifier.custom.import = "custom:Estimator"
measure.custom.import = "custom:measure"
generator.custom.import = "custom:generate"
transform.custom.import = "custom:transform"
experiment.generated.generator = "custom"
experiment.transformed = { datasets = "iris", params.custom = 1, folds.import = "custom:Splitter" }
"""


@pytest.fixture
def install_library(tmp_path, monkeypatch):
    """Return a function that installs a distribution, replacing any other version."""
    site_directory = tmp_path / "site-packages"
    site_directory.mkdir()
    monkeypatch.syspath_prepend(site_directory)

    def install(name, version, requirements=(), origin=None):
        for directory in site_directory.glob(f"{name}_lib-*"):
            shutil.rmtree(directory)
        directory = site_directory / f"{name}_lib-{version}.dist-info"
        directory.mkdir()
        lines = [f"Name: {name}-lib", f"Version: {version}"]
        lines += [f"Requires-Dist: {requirement}" for requirement in requirements]
        (directory / "METADATA").write_text("\n".join(lines))
        (directory / "top_level.txt").write_text(name)
        if origin:
            (directory / "direct_url.json").write_text(json.dumps(origin))
        (site_directory / f"{name}.py").write_text("run = len")
        importlib.invalidate_caches()
        return site_directory / f"{name}.py"

    yield install
    sys.modules.pop("tuner", None)


@pytest.fixture
def project_directory(tmp_path):
    directory = tmp_path / "project"
    directory.mkdir()
    (directory / "custom.py").write_text(PLUGIN_SOURCE)
    (directory / "helper.py").write_text("SCALE = 1\n")
    (directory / "sweep.toml").write_text(SWEEP_TEXT)
    return directory


def test_comments_change_no_id(project_directory):
    def build_table():
        return build_plan(project_directory / "sweep.toml", Progress()).to_table()

    original_table = build_table()
    rng = random.Random(0)
    for path in sorted(project_directory.glob("*.py")):
        templates = ["{}  # note", "# data.csv\n{}", "\n{}", "{}\r"]
        lines = [rng.choice(templates).format(line) for line in path.read_text().splitlines()]
        path.write_text("\n".join(['"""A docstring."""', *lines]))
    assert build_table().equals(original_table)
    (project_directory / "helper.py").write_text("SCALE = 1.0\n")
    assert not build_table().equals(original_table)


def test_module_digest_identifies_code():
    sources = [
        *("x = 1", "x = 1.0", "x = True", "x = '1'", "x = ''", "x = None", "x = '# a'", "y = 1"),
        *("f(a, b)", "f(a)(b)", "f((a, b))", "(a - b) - c", "a - (b - c)", "x[a:]", "x[:a]"),
        *("if a:\n b\n c", "if a:\n b\nc", "if a:\n b\nelse:\n c", "{**a, b: c}", "{b: c, **a}"),
        *("'a'\nx = __doc__", "'b'\nx = __doc__", "invalid(", "invalid(("),
    ]
    digests = {compute_module_digests({"a": source.encode()})["a"] for source in sources}
    assert len(digests) == len(sources)


def test_library_upgrade_changes_custom_ids_but_no_seed(install_library, project_directory):
    plans = []
    for version in ("1.0", "2.0"):
        install_library("tuner", version)
        plans.append(build_plan(project_directory / "sweep.toml", Progress()))
    old_plan, new_plan = plans
    assert new_plan.plugin_library_versions["tuner-lib"] == "2.0"
    for name, units in old_plan.units_by_experiment.items():
        for old_unit, new_unit in zip(units, new_plan.units_by_experiment[name], strict=True):
            assert (old_unit.id != new_unit.id) == bool(old_unit.plugins)
    for old_config, new_config in zip(old_plan.dataset_configs, new_plan.dataset_configs):
        old_ids = old_config.repeat_ids
        new_ids = new_config.repeat_ids
        assert old_ids.compute_dataset_id(0) != new_ids.compute_dataset_id(0)
        assert old_ids.compute_seed(0) == new_ids.compute_seed(0)
    assert "tuner-lib" in next(find_recompute_reasons(old_plan.to_table(), new_plan.to_table()))


@pytest.mark.parametrize("import_path", ["tuner:run", "dynamic:f"])
def test_library_versions_include_only_required_libraries(import_path, install_library, tmp_path):
    source = "import importlib\ndef f():\n    return importlib.import_module('tuner')"
    (tmp_path / "dynamic.py").write_text(source)
    install_library("tuner", "1", ["solver-lib>=1", "plotter-lib; extra == 'plot'", "absent"])
    install_library("solver", "2", ["tuner-lib"])
    install_library("plotter", "3")
    versions = resolve_plugin(import_path, tmp_path).library_versions
    assert versions == {"solver-lib": "2", "tuner-lib": "1"}


def test_editable_library_is_identified_by_its_code(install_library, tmp_path):
    path = install_library("tuner", "1", origin={"dir_info": {"editable": True}})
    plugin_ids = []
    for source in ("run = len", "run = len  # note", "run = sum"):
        path.write_text(source)
        plugin_ids.append(resolve_plugin("tuner:run", tmp_path).id)
    assert plugin_ids[0] == plugin_ids[1] != plugin_ids[2]


def test_loading_plugin_retains_module_in_directory_named_like_bundle(tmp_path, monkeypatch):
    directory = tmp_path / f"{BUNDLE_DIRECTORY_PREFIX}review"
    directory.mkdir()
    (directory / "unrelated.py").touch()
    monkeypatch.syspath_prepend(directory)
    module = importlib.import_module("unrelated")
    for value in (1, 2):
        (tmp_path / "custom.py").write_text(f"VALUE = {value}")
        assert resolve_plugin("custom:VALUE", tmp_path).load_object() == value
    assert sys.modules.pop("unrelated") is module
    assert str(directory) in sys.path
