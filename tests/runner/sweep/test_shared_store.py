"""Isolation of the sweeps that write to the same store."""

import shutil
import subprocess
import sys

import pytest

import dmrun
from dmrun.runner.meta.meta_dataset import load_meta_dataset
from dmrun.runner.store.paths import StorePaths
from tests.support.shared_ray import run_shared_sweep

pytestmark = pytest.mark.extended

PLUGIN_SOURCE = """
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Linear
from sklearn.naive_bayes import GaussianNB as Bayes
def return_seven(X, y):
    return 7
"""
EXPERIMENT_TEXT = "experiment.a = { generator = 'gaussian', params.sd = 2.0 }\n"
BUILTIN_UNITS_TEXT = 'classifiers = ["nb", "gauss"]\nmeasures = ["output_noise"]\n'
SWEEP_TEXTS = {
    "first": """
        classifiers = ["nb", "gauss", "LDA"]
        measures = ["output_noise", "sd", "label", "lda"]
        classifier.LDA.import = "plugins:Linear"
        measure.sd.import = "plugins:return_seven"
        measure.label.import = "plugins:return_seven"
        measure.lda.import = "plugins:return_seven"
    """,
    "second": """
        classifiers = ["nb", "gauss", "lda"]
        measures = ["output_noise"]
        classifier.lda.import = "plugins:Bayes"
    """,
    "third": """
        classifiers = ["nb", "gauss", "LDA"]
        measures = ["output_noise"]
        classifier.LDA.import = "plugins:Bayes"
    """,
    "gower": BUILTIN_UNITS_TEXT + 'distance = "gower"',
    "balanced": BUILTIN_UNITS_TEXT + 'metric = "balanced"',
}


def write_sweep_file(directory, name, repeat_count=2):
    sweep_text = f"repeats = {repeat_count}\n{EXPERIMENT_TEXT}{SWEEP_TEXTS[name]}"
    (directory / f"{name}.toml").write_text(sweep_text)


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    (directory / "plugins.py").write_text(PLUGIN_SOURCE)
    for name in SWEEP_TEXTS:
        write_sweep_file(directory, name)
    # The sweeps share one Ray instance, as they do for a user who has already started Ray.
    script = f"""
import dmrun
from dmrun.runner.cluster.ray_backend.session import open_ray_session
with open_ray_session(None, 1):
    for name in {list(SWEEP_TEXTS)}:
        dmrun.sweep(name + ".toml")
"""
    subprocess.run([sys.executable, "-P", "-c", script], cwd=directory, check=True, timeout=400)
    return directory


def test_wide_view_disambiguates_colliding_column_names(project_directory):
    store = dmrun.open_store(project_directory / "results")
    [row] = store.sql("FROM wide WHERE sweep = 'first' AND repeat = 0").to_dict("records")
    assert row["sd"] == 2
    assert row["measure_sd"] == row["measure_label"] == row["measure_lda"] == 7
    errors = store.sql(
        """SELECT wide.lda AS wide_error, error
           FROM wide JOIN errors USING (sweep, experiment, dataset) WHERE classifier ILIKE 'lda'"""
    )
    assert len(errors) == 6
    assert list(errors.wide_error) == list(errors.error)


def test_meta_dataset_includes_only_comparable_results(project_directory):
    meta_dataset = load_meta_dataset(project_directory / "results")
    assert len(meta_dataset) == 3 * 2
    assert list(meta_dataset.errors) == ["nb", "gauss"]
    assert len(load_meta_dataset(project_directory / "results", "balanced", ["a"])) == 2


def test_meta_dataset_excludes_classifier_name_with_different_code(project_directory, tmp_path):
    store_directory = shutil.copytree(project_directory / "results", tmp_path / "results")
    store_paths = StorePaths(store_directory)
    store_paths.get_sweep_table_path("plans", "second").unlink()
    assert list(load_meta_dataset(store_directory).errors) == ["nb", "gauss"]
    store_paths.get_sweep_table_path("plans", "third").unlink()
    assert set(load_meta_dataset(store_directory).errors) == {"nb", "gauss", "LDA"}


def test_sweep_name_of_existing_file_cannot_be_reused(project_directory, cli, tmp_path):
    shutil.copytree(project_directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "other").mkdir()
    write_sweep_file(tmp_path / "other", "gower", repeat_count=1)
    original_status = dmrun.open_store().status()
    assert "already has a sweep named 'gower'" in cli("sweep", "other/gower.toml", status=2).err
    assert dmrun.open_store().status().equals(original_status)

    # After the original file is deleted, only the first run from the new file warns.
    (tmp_path / "gower.toml").unlink()
    warning_text = "'gower' was last run from a different file"
    first_run = run_shared_sweep("other/gower.toml", cwd=tmp_path)
    second_run = run_shared_sweep("other/gower.toml", "--repeats", 2, cwd=tmp_path)
    assert warning_text in first_run.stderr
    assert warning_text not in second_run.stderr
