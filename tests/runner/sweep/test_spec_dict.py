"""Sweeps that are given as dicts, with objects and in-memory tables."""

import copy
import importlib
import json
import pickle
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import KFold

import dmrun
from dmrun.runner.plugins.code_bundle import unload_bundle_modules
from dmrun.runner.sweep.plan import build_plan
from dmrun.runner.sweep.spec import BUNDLED_SWEEP_DIRECTORY, SweepSpec
from dmrun.utils.exceptions import InputError
from dmrun.utils.progress import Progress
from tests.support.helpers import make_blobs
from tests.support.in_process_sweep import run_in_process_sweep
from tests.support.notebook_cells import run_cells

COMPONENTS = """
import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

RADIUS = 1.2

def gap(X, y, power=1):
    return np.linalg.norm(X[y == 0].mean(axis=0) - X[y != 0].mean(axis=0)) ** power

def rings(seed, rows):
    X = np.random.default_rng(seed).normal(size=(rows, 2))
    return X, np.linalg.norm(X, axis=1) > RADIUS

def clip(X, value):
    return X.clip(-value, value)

model = make_pipeline(FunctionTransformer(lambda X: X**3), RidgeClassifier())
"""
STUDY_TEXT = """
classifiers = ["cubic", "sampled"]
measures = ["gap"]
folds = { import = "sklearn.model_selection:KFold", settings = { n_splits = 3, shuffle = true } }
measure.gap = { import = "study_components:gap", settings.power = 2 }
generator.rings.import = "study_components:rings"
transform.clip.import = "study_components:clip"
classifier.cubic = { import = "study_components:model", grid.ridgeclassifier__alpha = [1.0, 100.0] }

[classifier.sampled]
import = "sklearn.linear_model:RidgeClassifier"
search_space.alpha.loguniform = [0.1, 1000]
n_trials = 2

[experiment.real]
datasets = ["first.parquet", "second.parquet"]
target = "outcome"
grid.clip = [1, 2]

[experiment.synthetic]
generator = "rings"
grid.rows = [40, 60]
"""
VALUES_QUERY = """
    SELECT experiment, dataset, gap, cubic, sampled, settings FROM wide
    NATURAL JOIN (SELECT experiment, dataset, settings FROM errors WHERE classifier = 'sampled')
    ORDER BY ALL"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    yield tmp_path
    unload_bundle_modules()
    sys.modules.pop("study_components", None)


def make_frame(seed=0):
    X, y = make_blobs(row_count=60, feature_count=3, class_count=2, seed=seed, class_separation=0.6)
    frame = pd.DataFrame(X).add_prefix("f").assign(outcome=np.array(["ill", "well"])[y])
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


def import_components():
    Path("study_components.py").write_text(COMPONENTS)
    unload_bundle_modules()
    return importlib.import_module("study_components")


def build_study(namespace, generator):
    second = make_frame(1)
    return {
        "classifiers": ("cubic", "sampled"),
        "measures": "gap",
        "folds": KFold(3, shuffle=True),
        "measure": {"gap": {"import": namespace["gap"], "settings": {"power": np.int64(2)}}},
        "generator": {"rings": generator},
        "transform": {"clip": namespace["clip"]},
        "classifier": {
            "cubic": {
                "import": namespace["model"],
                "grid": {"ridgeclassifier__alpha": np.logspace(0, 2, 2)},
            },
            "sampled": {
                "import": RidgeClassifier,
                "search_space": {"alpha": stats.loguniform(0.1, 1000)},
                "n_trials": np.int64(2),
            },
        },
        "experiment": {
            "real": {
                "datasets": {
                    "first": make_frame(0),
                    "second": (second.iloc[:, :3], second.outcome),
                },
                "target": "outcome",
                "grid": {"clip": (1, 2)},
            },
            "synthetic": {"generator": "rings", "grid": {"rows": range(40, 80, 20)}},
        },
    }


def plan_experiment(**keys):
    return build_plan({"experiment": {"real": keys}}, Progress())


def list_dataset_ids(**keys):
    return plan_experiment(**keys).to_table()["dataset_id"].drop_null().to_pylist()


@pytest.mark.slow
def test_dict_and_file_give_equal_values():
    for seed, name in enumerate(["first", "second"]):
        make_frame(seed).to_parquet(f"{name}.parquet")
    Path("study_components.py").write_text(COMPONENTS)
    Path("study.toml").write_text(STUDY_TEXT)
    run_in_process_sweep("study.toml", "file_store")
    run_in_process_sweep(build_study(run_cells(COMPONENTS), import_components().rings), "store")

    expected = dmrun.open_store("file_store").sql(VALUES_QUERY)
    assert expected.shape == (6, 6) and expected.notna().all(axis=None)
    assert expected.cubic.nunique() > 2
    pd.testing.assert_frame_equal(
        dmrun.open_store("store").sql(VALUES_QUERY), expected, check_exact=True
    )


@pytest.mark.slow
def test_edit_recomputes_only_its_results_and_restart_recomputes_nothing():
    def run_study(source):
        namespace = run_cells(source)
        return run_in_process_sweep(build_study(namespace, namespace["rings"]), "store")

    assert set(run_study(COMPONENTS)) >= {"gap", "cubic", "sampled"}
    assert run_study("# A comment.\n" + COMPONENTS) == []
    assert run_study(COMPONENTS.replace("** power", "* power")) == ["gap"] * 6
    assert run_study(COMPONENTS.replace("X**3", "X**5")) == ["cubic"] * 6


def test_parsed_file_has_the_same_plan_as_the_file():
    path = BUNDLED_SWEEP_DIRECTORY / "quick.toml"
    file_table = build_plan(path, Progress()).to_table()
    dict_table = build_plan(
        tomllib.loads(path.read_text()) | {"name": "quick"}, Progress()
    ).to_table()
    expected_spec = json.loads(file_table["spec"][0].as_py()) | {"name": "quick"}
    assert json.loads(dict_table["spec"][0].as_py()) == expected_spec
    assert dict_table.drop_columns("spec").equals(file_table.drop_columns("spec"))


def test_generator_from_a_module_uses_the_state_in_memory():
    def generate_labels():
        spec = {"generator": {"rings": module.rings}, "experiment": {"a": experiment}}
        return build_plan(spec, Progress()).dataset_configs[0].source.data.generate_data(0)[1]

    module = import_components()
    experiment = {"generator": "rings", "params": {"rows": 50}}
    assert 0 < generate_labels().mean() < 1
    module.RADIUS = 0
    assert generate_labels().all()
    assert sys.modules["study_components"] is module


def test_planning_modifies_nothing_and_stores_json():
    namespace = run_cells(COMPONENTS)
    study = build_study(namespace, namespace["rings"])
    study["meta"] = {"test": "real", "estimator": Ridge()}
    snapshot = copy.deepcopy(study)
    plan = build_plan(study, Progress())
    assert repr(study["experiment"]) == repr(snapshot["experiment"])
    assert study["classifier"]["cubic"]["import"] is namespace["model"]
    assert repr(namespace["model"]) == repr(snapshot["classifier"]["cubic"]["import"])

    spec_json = plan.to_table()["spec"][0].as_py()
    stored_spec = SweepSpec.model_validate(json.loads(spec_json))
    assert stored_spec.measure["gap"].import_path == "<function gap>"
    assert stored_spec.meta.estimator.plugin_id
    namespace = run_cells(COMPONENTS)
    restarted = build_study(namespace, namespace["rings"]) | {"meta": study["meta"]}
    assert build_plan(restarted, Progress()).to_table().equals(plan.to_table())
    assert pickle.dumps(plan.units_by_experiment)


def test_settings_keep_their_python_types():
    function = run_cells("f = lambda X, y, **settings: 0")["f"]
    settings = {"columns": (0, 1), "weights": np.ones(2), "costs": {0: np.float64(2)}}
    spec = {
        "measure": {"custom": {"import": function, "settings": settings}},
        "experiment": {"a": {"generator": "gaussian", "measures": "custom"}},
    }
    plugin = build_plan(spec, Progress()).units_by_experiment["a"][0].plugin
    assert (
        repr(plugin.settings)
        == "{'columns': (0, 1), 'costs': {0: 2.0}, 'weights': array([1., 1.])}"
    )


def test_in_memory_options_equal_columns_and_files():
    frame = make_frame()
    groups = np.arange(len(frame)) // 3
    folds = pd.DataFrame({"a": np.arange(60) % 3, "b": np.arange(60) // 30})
    frame.to_parquet("data.parquet")
    frame.assign(site=groups).to_parquet("grouped.parquet")
    make_frame(1).to_parquet("test.parquet")
    folds.to_csv("folds.csv", index=False)

    file_ids = [
        list_dataset_ids(datasets=Path("data.parquet")),
        list_dataset_ids(
            datasets={"path": "grouped.parquet", "group": "site", "target": "outcome"}
        ),
        list_dataset_ids(datasets="data.parquet", test="test.parquet"),
        list_dataset_ids(datasets="data.parquet", splits="folds.csv"),
    ]
    assert len(set(map(tuple, file_ids))) == len(file_ids)
    assert file_ids == [
        list_dataset_ids(datasets={"a": frame}),
        list_dataset_ids(datasets={"a": {"data": frame, "group": groups, "target": "outcome"}}),
        list_dataset_ids(datasets={"a": {"path": frame, "test": make_frame(1)}}),
        list_dataset_ids(datasets={"a": frame}, splits=folds),
    ]
    assert list_dataset_ids(datasets={"a": "data.parquet"}, splits=folds.to_numpy()) == file_ids[3]
    assert list_dataset_ids(datasets={"folds": frame}, splits="{stem}.csv") == file_ids[3]


def test_fold_table_is_aligned_by_its_index():
    frame = make_frame().set_axis([f"row{index}" for index in range(60)])
    folds = pd.Series(np.arange(60) // 20, frame.index)
    expected_ids = list_dataset_ids(datasets={"a": frame}, splits=folds)
    shuffled = folds.sample(frac=1, random_state=0)
    assert list_dataset_ids(datasets={"a": frame}, splits=shuffled) == expected_ids
    assert list_dataset_ids(datasets={"a": frame}, splits=shuffled.to_numpy()) != expected_ids


def test_dataset_cache_distinguishes_labels_of_one_table():
    X = make_frame().iloc[:, :3]
    experiments = {name: {"datasets": {"a": (X, X[name] > 0)}} for name in ("f0", "f1")}
    configs = build_plan({"experiment": experiments}, Progress()).dataset_configs
    assert configs[0].source.data.fingerprint != configs[1].source.data.fingerprint


def test_named_tables_mix_with_files_and_take_families():
    datasets = ["iris", {"a": make_frame(0), "b": make_frame(1)}]
    plan = plan_experiment(datasets=datasets, families={"a": "blobs", "b": "blobs"})
    families = [(config.source.name, config.source.family) for config in plan.dataset_configs]
    assert families == [("iris", "iris"), ("a", "blobs"), ("b", "blobs")]


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"repeats": 0}, r"^spec\['repeats'\] = 0: "),
        ({"repeat": 2}, "unknown key 'repeat'. Did you mean 'repeats'"),
        ({"experiment": []}, r"spec\['experiment'\] = \[\]: input should be a dict"),
        ({"classifiers": [RidgeClassifier()]}, r"Declare each object in spec\['classifier'\]"),
        ({"classifier": {"a": Ridge()}}, r"^spec\['classifier'\]\['a'\]: expected a classifier"),
        ({"measure": {"a": 0.5}}, r"^spec\['measure'\]\['a'\]: expected a function"),
        ({"measure": {"a": lambda X: 0}}, "must accept X, y"),
        ({"measure": {"a": lambda X, y: eval("X")}}, r"^spec\['measure'\]\['a'\]: cannot identify"),
        ({"experiment": {"e": {"datasets": make_frame()}}}, "dict of named datasets"),
        ({"experiment": {"e": {"datasets": {"a": None}}}}, "'a' has no data"),
        ({"experiment": {"e": {"datasets": {"a": np.eye(9)}}}}, "a: y is required"),
        ({"experiment": {"e": {"datasets": {"path": make_frame()}}}}, "or a name"),
        (
            {"experiment": {"e": {"datasets": {"a": {"data": make_frame(), "targt": "f0"}}}}},
            r"'targt' in spec\['experiment'\]\['e'\]\['datasets'\]\['a'\]. Did you mean 'target'",
        ),
        ({"experiment": {"e": {"generator": "gaussian", "params": {"sd": len}}}}, "partial"),
        (
            {"experiment": {"e": {"datasets": "iris", "time": "a", "folds": KFold()}}},
            r"^spec\['experiment'\]\['e'\]: time='a' cannot",
        ),
    ],
)
def test_invalid_dict_is_rejected_in_python_terms(changes, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_plan({"experiment": {"e": {"generator": "gaussian"}}} | changes, Progress())


@pytest.mark.slow
@pytest.mark.parametrize("key", ["grid", "search_space"])
def test_hyperparameter_values_may_be_objects(key):
    def list_trials(source):
        namespace = run_cells(COMPONENTS, source)
        space = {"functiontransformer__func": [namespace["identity"], namespace["erase"]]}
        spec = {
            "classifier": {"custom": {"import": namespace["model"], key: space}},
            "classifiers": "custom",
            "measures": [],
            "folds": 2,
            "experiment": {"a": {"generator": "gaussian", "params": {"n_classes": 2, "sd": 0.01}}},
        }
        assert set(run_in_process_sweep(spec, "store")) == {"custom"}
        query = "SELECT settings ->> 'functiontransformer__func', value FROM trials"
        return dict(dmrun.open_store("store").sql(query).to_numpy())

    source = "def identity(X): return X\ndef erase(X): return 0 * X"
    assert list_trials(source) == {"<function identity>": 0, "<function erase>": 0.5}
    assert list_trials(source.replace("0 * X", "2 * X"))["<function erase>"] == 0


def test_estimator_in_settings_is_cloned_for_each_fit():
    table = {
        "import": "sklearn.ensemble:BaggingClassifier",
        "settings": {"estimator": RidgeClassifier()},
    }
    spec = {
        "classifier": {"bag": table},
        "classifiers": "bag",
        "experiment": {"a": {"generator": "gaussian"}},
    }
    plugin = build_plan(spec, Progress()).units_by_experiment["a"][-1].plugin
    first, second = (plugin.load_params(plugin.settings)["estimator"] for _ in range(2))
    assert isinstance(first, RidgeClassifier)
    assert first is not second
