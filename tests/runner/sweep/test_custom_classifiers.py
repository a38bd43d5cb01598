"""The keys of ``[classifier.NAME]``: search spaces, grids and built-in classifiers."""

import json

import numpy as np
import pytest

from dmrun.learning.classifiers import get_base_classifier, list_base_classifiers
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.jobs.job import Job
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.exceptions import InputError
from dmrun.utils.progress import Progress

SVC_IMPORT = 'import = "sklearn.svm:SVC"\n'
COMPONENTS = """
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

def build_pipeline():
    return make_pipeline(StandardScaler(), SVC())

def build_search():
    return make_pipeline(StandardScaler(), GridSearchCV(SVC(), {"C": [1e-4, 1]}, cv=2))
"""


def build_sweep_plan(directory, table, name="mine", top_level=""):
    (directory / "components.py").write_text(COMPONENTS)
    path = directory / "sweep.toml"
    path.write_text(
        f"classifiers = '{name}'\nmeasures = []\nfolds = 3\nkeep_rows = false\n{top_level}\n"
        f"experiment.a.datasets = 'iris'\n[classifier.{name}]\n{table}"
    )
    return build_plan(path, Progress())


def build_unit(directory, table, **options):
    [unit] = build_sweep_plan(directory, table, **options).units_by_experiment["a"]
    return unit


def compute_result(directory, table, **options):
    plan = build_sweep_plan(directory, table, **options)
    dataset = plan.dataset_configs[0].source.data
    [result] = compute_job(
        Job(None, dataset, 0, plan.units_by_experiment["a"], include_trials=True)
    )
    return result


def test_list_of_grids_tries_points_of_each_grid(tmp_path):
    table = SVC_IMPORT + 'grid = [{ kernel = "linear" }, { gamma = [0.1, 1] }]'
    settings = compute_result(tmp_path, table).detail_tables["trials"]["settings"]
    assert list(map(json.loads, settings)) == [{"kernel": "linear"}, {"gamma": 0.1}, {"gamma": 1}]


def test_id_depends_on_candidates_and_not_on_their_spelling(tmp_path):
    def get_id(table):
        return build_unit(tmp_path, 'import = "components:build_pipeline"\n' + table).id

    assert get_id("grid.svc.C = [1, 2]") == get_id("grid = [{ svc__C = [1, 2] }]")
    space = "search_space.svc.C = { uniform = [1, 2] }\n"
    assert get_id(space) == get_id(space + "n_trials = 10") != get_id(space + "n_trials = 11")


@pytest.mark.parametrize(
    "key", ["settings.svc.C", "settings.svc__C", 'settings."svc.C"', "grid.svc.C"]
)
def test_nested_name_sets_parameter_of_pipeline_step(tmp_path, key):
    table = 'import = "components:build_pipeline"\n'
    expected = compute_result(tmp_path, table + "grid.svc__C = [1e-4]").errors.log_loss
    assert compute_result(tmp_path, table + f"{key} = 1e-4").errors.log_loss == expected
    assert compute_result(tmp_path, table).errors.log_loss != expected


@pytest.mark.parametrize("top_level", ["", "inner_folds = 2"])
def test_failing_candidate_is_reported_and_does_not_fail_search(tmp_path, top_level):
    result = compute_result(tmp_path, SVC_IMPORT + "grid.C = [-1, 1]", top_level=top_level)
    trials = result.detail_tables["trials"]
    assert json.loads(result.errors.settings) == {"C": 1}
    assert "trials failed" in result.note
    assert "'C' parameter" in trials["failure"][0]
    assert trials["failure"][1] is None
    assert np.isnan(trials["value"][0])
    result = compute_result(tmp_path, SVC_IMPORT + "grid.C = [-1, -2]", top_level=top_level)
    assert "'C' parameter" in result.failure


@pytest.mark.parametrize("top_level", ["", "inner_folds = 2"])
def test_best_params_of_self_tuning_estimator_are_stored_for_each_fold(tmp_path, top_level):
    result = compute_result(tmp_path, 'import = "components:build_search"', top_level=top_level)
    assert list(map(json.loads, result.fold_settings)) == [{"gridsearchcv__C": 1}] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "key"),
    [
        (name, key)
        for name in list_base_classifiers()
        for key in get_base_classifier(name).hyperparameters
    ],
)
def test_each_builtin_hyperparameter_changes_result(tmp_path, name, key):
    hyperparameter = get_base_classifier(name).hyperparameters[key]
    values = {bool: [False, True], int: [1, 16], float: [0.01, 1]}[hyperparameter.value_type]
    table = f"base_classifier = '{name}'\ngrid.{key} = {json.dumps(values)}"
    result = compute_result(tmp_path, table, top_level="metric = 'log_loss'")
    trials = result.detail_tables["trials"]
    assert trials["failure"] == [None, None]
    assert [json.loads(settings)[key] for settings in trials["settings"]] == values
    assert trials["value"][0] != trials["value"][1]


def test_fixed_settings_reproduce_trial_of_builtin_search(tmp_path):
    trials = compute_result(tmp_path, "", name="knn").detail_tables["trials"]
    result = compute_result(tmp_path, "base_classifier = 'knn'\nsettings.k = 30")
    assert result.errors.error == pytest.approx(trials["value"][29])
    assert trials["value"][29] > trials["value"].min()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("n_trials = 3", "import is missing"),
        (SVC_IMPORT + "base_classifier = 'svm'", "both set"),
        (SVC_IMPORT + "grid.C = [1]\nsearch_space.gamma = [1]", "both set"),
        (SVC_IMPORT + "grid.C = [1]\nn_trials = 3", "n_trials = 3 requires search_space"),
        (SVC_IMPORT + "grid.C = { uniform = [1, 2] }", "Move it to search_space"),
        (SVC_IMPORT + "search_space = {}", "search_space is empty"),
        (SVC_IMPORT + "search_space = [{ C = [1] }, { gama = [1] }]", "gama"),
        (SVC_IMPORT + "search_space.C = { low = 1, high = 2 }", "loguniform"),
        ("base_classifier = 'svn'", "Did you mean 'svm'"),
        ("base_classifier = 'svm'\nraw = true", "requires import"),
        ("base_classifier = 'svm'\nsettings.gama = 1", "Did you mean 'gamma'"),
        ("base_classifier = 'svm'\nsettings.C = 0", "C of svm must be a number from"),
        ("base_classifier = 'knn'\nsearch_space.k = { uniform = [1, 9] }", "must be an integer"),
        ("base_classifier = 'nb'\nsettings.alpha = 1", "nb has no hyperparameters"),
        ("base_classifier = 'blend'\ngrid.k = [1]", "blend has no hyperparameters"),
    ],
)
def test_invalid_table_is_rejected_before_work_starts(tmp_path, table, message):
    with pytest.raises(InputError, match=rf"\[classifier.mine\].*{message}"):
        build_sweep_plan(tmp_path, table)


def test_table_named_as_builtin_classifier_cannot_set_hyperparameters(tmp_path):
    with pytest.raises(InputError, match="base_classifier = 'svm'"):
        build_sweep_plan(tmp_path, "settings.C = 1", name="svm")


def test_inner_folds_accepts_splitter(tmp_path):
    def compute_inner_errors(inner_folds):
        table = "base_classifier = 'knn'\ngrid.k = [1, 3]"
        result = compute_result(tmp_path, table, top_level=f"inner_folds = {inner_folds}")
        return result.detail_tables["trials"]["value"]

    # The rows of iris are sorted by class, so unshuffled folds test classes that they never saw.
    splitter = "{ import = 'sklearn.model_selection:KFold', settings.n_splits = 3 }"
    assert min(compute_inner_errors(splitter)) > 0.8 > 0.2 > max(compute_inner_errors(3))
    with pytest.raises(InputError, match="Did you mean 'settings'"):
        compute_inner_errors(splitter.replace("settings", "setings"))
