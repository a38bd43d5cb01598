import pytest

import dmrun
from dmrun.reports.statistics.paired_tests import run_paired_tests
from dmrun.reports.sweep.summary_text import format_sweep_summary
from dmrun.runner.store.writer import open_store_writer
from dmrun.runner.sweep.spec import read_stored_specs
from dmrun.utils.progress import Progress
from tests.support.synthetic_stores import format_generator_experiment, write_synthetic_sweep

DATASET_COUNT = 30
FAILURE_COUNT = 26
SWEEP_TEXT = """
classifiers = ["nb", "knn", "logistic", "tree", "svm", "gauss"]
measures = []
test.nb.against = "nb"
""" + format_generator_experiment("a", DATASET_COUNT)


def compute_error(index, classifier):
    step = (index + 1) / 1000
    return {
        "nb": 0.2,
        "knn": 0.2 + step,
        "gauss": 0.2 - step,
        "logistic": 0.2 + step if index < 6 else 0.2,
        "tree": None if index < FAILURE_COUNT else 0.2 + step,
        "svm": None,
    }[classifier]


@pytest.fixture(scope="module")
def store_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("paired_tests")
    store_directory = write_synthetic_sweep(directory, "study", SWEEP_TEXT, compute_error)
    with open_store_writer(store_directory, Progress()) as writer:
        with writer.open_snapshot("study") as snapshot:
            records = list(run_paired_tests(snapshot, read_stored_specs(snapshot)["study"]))
        writer.write_derived_tables("study", {"tests": records})
    return store_directory


@pytest.fixture(scope="module")
def tests(store_directory):
    return dmrun.open_store(store_directory).sql("FROM tests").set_index("classifier")


def test_each_pair_uses_datasets_that_both_finished(tests):
    assert list(tests.loc["knn", ["n", "wins", "verdict"]]) == [30, 30, "better"]
    assert list(tests.loc["tree", ["n", "wins", "ties"]]) == [4, 4, 0]


def test_failures_are_counted(tests):
    assert list(tests.failures[["knn", "tree", "svm"]]) == [0, FAILURE_COUNT, DATASET_COUNT]
    assert set(tests.against_failures) == {0}


def test_pair_without_results_is_not_counted_in_holm_correction(tests):
    assert tests.n["svm"] == 0
    assert list(tests.index[tests.p_holm.isna()]) == ["svm"]
    assert tests.p_holm["knn"] == pytest.approx(4 * tests.p_value["knn"])


def test_wilcoxon_test_splits_ties(tests):
    assert list(tests.loc["logistic", ["wins", "ties", "verdict"]]) == [6, 24, "inconclusive"]
    assert tests.p_value["logistic"] == pytest.approx(0.070, abs=0.0005)


def test_view_names_both_classifiers_and_the_winner(tests):
    assert tests.comparison["gauss"] == "nb vs gauss"
    assert list(tests.conclusion[["knn", "gauss"]]) == ["nb is better", "gauss is better"]


def test_summary_has_failure_count(store_directory):
    with (
        open_store_writer(store_directory, Progress()) as writer,
        writer.open_snapshot() as snapshot,
    ):
        [paragraph] = format_sweep_summary(snapshot, [])
    assert f" {FAILURE_COUNT} " in paragraph
