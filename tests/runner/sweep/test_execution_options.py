"""The execution keys of ``[classifier.NAME]``: resources, time limits and fallbacks."""

from collections import Counter

import pandas as pd
import pytest

import dmrun
from dmrun import InputError
from dmrun.commands.common.sweep_execution import report_fallbacks
from dmrun.runner.jobs.execution_options import DEFAULT_REQUEST, ResourceRequest
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.store.writer import open_store_writer
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector, Progress
from tests.support.helpers import make_blobs
from tests.support.in_process_sweep import run_in_process_sweep

PLUGIN_SOURCE = """
import os
from sklearn.naive_bayes import GaussianNB

class Limited(GaussianNB):
    def __init__(self, max_features=2):
        super().__init__()
        self.max_features = max_features

    def fit(self, X, y):
        if X.shape[1] > int(os.environ.get("MAX_FEATURES", self.max_features)):
            raise ValueError("too many features")
        return super().fit(X, y)
"""
SWEEP_TOML = """
measures = []
folds = 2
experiment.a.datasets = ["f*.csv"]
"""
CHAIN_TABLES = """
classifiers = ["narrow", "gauss"]
classifier.narrow = { import = "models:Limited", fallback = "medium" }
classifier.medium = { import = "models:Limited", settings.max_features = 3, fallback = "nb" }
"""


def write_sweep(directory, tables):
    """Write a sweep with the TOML text `tables`, on files with 2, 3 and 4 features."""
    (directory / "models.py").write_text(PLUGIN_SOURCE)
    for feature_count in (2, 3, 4):
        X, y = make_blobs(40, feature_count, class_count=2, seed=feature_count)
        frame = pd.DataFrame(X).add_prefix("x").assign(label=[f"c{label}" for label in y])
        frame.to_csv(directory / f"f{feature_count}.csv", index=False)
    (directory / "s.toml").write_text(SWEEP_TOML + tables)
    return directory / "s.toml"


def plan_classifiers(directory, tables):
    plan = build_plan(write_sweep(directory, tables), Progress())
    return {unit.name: unit for unit in plan.units_by_experiment["a"] if unit.kind == "classifier"}


def fetch_rows(snapshot, query):
    return snapshot.fetch_columns_and_rows(query)[1]


def test_execution_keys_set_request_and_change_no_id(tmp_path):
    tables = """classifiers = ["svm", "custom", "nb"]
                time_limit = 100
                classifier.custom.import = "models:Limited"\n"""
    default_units = plan_classifiers(tmp_path, tables)
    for name in ("svm", "custom"):
        for key in ("num_cpus = 4", "num_gpus = 0.5", "memory_gb = 2", "time_limit = 7"):
            tables += f"classifier.{name}.{key}\n"
    units = plan_classifiers(tmp_path, tables + 'classifier.svm.fallback = "nb"')
    assert [unit.id for unit in units.values()] == [unit.id for unit in default_units.values()]
    assert [unit.time_limit for unit in units.values()] == [7, 7, 100]
    assert [unit.execution.request for unit in units.values()] == [
        ResourceRequest(0.5, 4, 2 * 2**30, native_thread_count=1),
        ResourceRequest(0.5, 4, 2 * 2**30, native_thread_count=4),
        DEFAULT_REQUEST,
    ]


def test_raw_fallback_adds_feature_names_to_dataset_ids(tmp_path):
    tables = 'classifiers = ["nb"]\nclassifier.custom = { import = "models:Limited", raw = true }\n'
    for fallback_key, expected_value in (("", False), ('classifier.nb.fallback = "custom"', True)):
        plan = build_plan(write_sweep(tmp_path, tables + fallback_key), Progress())
        assert plan.dataset_configs[0].uses_feature_metadata is expected_value


def test_time_limit_of_blend_equals_that_of_experiment(tmp_path):
    [default_unit, table_unit, experiment_unit] = [
        plan_classifiers(tmp_path, f'classifiers = ["blend"]\n{key}')["blend"]
        for key in ("", "classifier.blend.time_limit = 7", "time_limit = 7")
    ]
    assert table_unit.options == experiment_unit.options
    assert table_unit.id == experiment_unit.id != default_unit.id


@pytest.mark.parametrize(
    ("tables", "expected_pattern"),
    [
        ("classifier.svm.num_cpus = 0", r"classifier.svm.num_cpus = 0"),
        ("classifier.svm.num_cpus = 0.5", r"classifier.svm.num_cpus = 0.5"),
        ("classifier.svm.num_gpus = 1.5", r"classifier.svm.num_gpus.* 1.5"),
        ("classifier.svm.num_gpus = 1e-6", r"classifier.svm.num_gpus.* 1e-06"),
        ("classifier.svm.memory_gb = 0", r"classifier.svm.memory_gb = 0"),
        ("classifier.svm.fallback = 'knnn'", r"classifier.svm.*fallback.*'knnn'.*'knn'"),
        ("classifier.svm.fallback = 'svm'", r"svm -> svm is a cycle"),
        ("classifier.svm.fallback = 'nb'\nclassifier.nb.fallback = 'svm'", r" -> .* -> .* cycle"),
    ],
)
def test_invalid_execution_key_is_rejected(tables, expected_pattern, tmp_path):
    with pytest.raises(InputError, match=expected_pattern):
        plan_classifiers(tmp_path, tables)


@pytest.fixture(scope="module")
def chain_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("chain")
    run_in_process_sweep(write_sweep(directory, CHAIN_TABLES), directory / "results")
    return directory / "results"


@pytest.fixture(scope="module")
def chain_snapshot(chain_store):
    with StoreSnapshot(chain_store) as snapshot:
        yield snapshot


@pytest.mark.slow
def test_first_successful_fallback_replaces_failure_in_views(chain_store, chain_snapshot):
    query = "SELECT dataset, fallback FROM errors WHERE classifier = 'narrow' ORDER BY dataset"
    assert fetch_rows(chain_snapshot, query) == [("f2", None), ("f3", "medium"), ("f4", "nb")]
    reference = dmrun.evaluate(chain_store.parent / "f4.csv", classifiers="nb", folds=2)
    query = "SELECT log_loss FROM errors WHERE dataset = 'f4' AND classifier = 'narrow'"
    assert fetch_rows(chain_snapshot, query) == [(reference.log_loss.item(),)]
    query = "SELECT classifier, count(*) FROM folds GROUP BY ALL ORDER BY ALL"
    assert fetch_rows(chain_snapshot, query) == [("gauss", 6), ("narrow", 6)]
    column_names, _ = chain_snapshot.fetch_columns_and_rows("FROM errors_wide")
    assert column_names[3:] == ["narrow", "gauss"]
    assert fetch_rows(chain_snapshot, "SELECT count(narrow) FROM wide") == [(3,)]


@pytest.mark.slow
def test_replaced_failure_remains_in_failures_and_status(chain_store, chain_snapshot, cli):
    query = "SELECT dataset, name, fallback_for FROM failures ORDER BY ALL"
    assert fetch_rows(chain_snapshot, query) == [
        ("f3", "narrow", None),
        ("f4", "medium", "narrow"),
        ("f4", "narrow", None),
    ]
    assert fetch_rows(chain_snapshot, "SELECT done, failed, pending FROM status") == [(7, 2, 0)]
    status_text = cli("status", "--store", chain_store).out
    assert "narrow (1, replaced by medium)" in status_text
    assert "medium (1, fallback for narrow)" in status_text


@pytest.mark.slow
def test_fallback_runs_only_after_failure_and_success_supersedes_it(tmp_path, monkeypatch):
    sweep_path = write_sweep(tmp_path, "keep_rows = false\n" + CHAIN_TABLES)
    store_directory = tmp_path / "results"

    def count_computed_units(run_id):
        return Counter(run_in_process_sweep(sweep_path, store_directory, run_id))

    assert count_computed_units("first") == {"gauss": 3, "narrow": 3, "medium": 2, "nb": 1}
    assert count_computed_units("second") == {"narrow": 2, "medium": 1}
    monkeypatch.setenv("MAX_FEATURES", "3")
    assert count_computed_units("third") == {"narrow": 2, "medium": 1}
    with StoreSnapshot(store_directory) as snapshot:
        query = "SELECT dataset, run_id, fallback FROM errors WHERE classifier = 'narrow'"
        assert sorted(fetch_rows(snapshot, query)) == [
            ("f2", "first", None),
            ("f3", "third", None),
            ("f4", "first", "nb"),
        ]


@pytest.mark.slow
def test_only_failures_without_replacement_are_counted(tmp_path):
    tables = CHAIN_TABLES.replace(', fallback = "nb"', "")
    run_in_process_sweep(write_sweep(tmp_path, tables), tmp_path / "results")
    progress = NoticeCollector()
    with open_store_writer(tmp_path / "results", Progress()) as writer:
        assert report_fallbacks(writer, "s", "run", progress) == 1
    [notice] = progress.notices
    assert notice.code == NoticeCode.FALLBACK_USED
    assert notice.params == {"classifier": "narrow", "fallback": "medium", "dataset_count": 1}
