import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dmrun.learning.metrics.registry import METRICS
from dmrun.reports.statistics.family_bootstrap import summarize_families
from dmrun.reports.statistics.leaderboard import build_leaderboard, compare_classifiers
from dmrun.reports.statistics.paired_tests import run_paired_tests
from dmrun.reports.statistics.split_scores import SourceScores
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.sweep.leaderboard_scope import select_leaderboard_experiments
from dmrun.runner.sweep.spec import SweepSpec, read_stored_specs
from dmrun.utils.exceptions import InputError
from tests.support.benchmark_files import TASK_EXPERIMENT, plan_sweep, write_sweep, write_task
from tests.support.in_process_sweep import run_in_process_sweep
from tests.support.synthetic_stores import write_random_file, write_synthetic_sweep

NAMES = ["knn", "nb", "tree"]
ERRORS = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (6, 3)) / 20, columns=NAMES)
CHANCE_LOSS = 0.5
MIN_LOSS = 0.005


def build_table(directory, errors, keys=""):
    """Return the leaderboard of a sweep with a file for each row of `errors`."""
    for index in errors.index:
        write_random_file(directory / f"files/f{index}.csv", index)
    text = f"classifiers = {NAMES}\nmeasures = []\nexperiment.e.datasets = 'files/*'\n{keys}"

    def get_error(index, name):
        return None if np.isnan(errors[name][index]) else errors[name][index]

    with StoreSnapshot(write_synthetic_sweep(directory, "s", text, get_error)) as snapshot:
        leaderboard = build_leaderboard(snapshot, read_stored_specs(snapshot)["s"])
    return leaderboard.table.set_index("classifier").sort_index()


def compare_losses(losses, outcomes):
    losses = np.array(losses, float)
    outcomes = np.broadcast_to(outcomes, losses.shape)
    return compare_classifiers(
        SourceScores("e", "s", "f", METRICS["error"], True, losses, outcomes, CHANCE_LOSS, MIN_LOSS)
    )


@pytest.mark.slow
def test_families_have_equal_weights_in_ranks_and_ratios(tmp_path):
    (tmp_path / "families.csv").write_text("name,family\nf0,a\nf1,a\nf2,a\n")
    keys = "experiment.e.families = 'families.csv'\nleaderboard.reference = 'tree'"

    table = build_table(tmp_path, ERRORS, keys)

    weights = [1, 1, 1, 3, 3, 3]
    expected_ranks = np.average(ERRORS.rank(axis=1), axis=0, weights=weights)
    expected_ratios = stats.gmean(ERRORS.div(ERRORS.tree, axis=0), weights=np.c_[weights])
    assert list(table.mean_rank) == pytest.approx(expected_ranks)
    assert list(table.ratio) == pytest.approx(expected_ratios)
    assert list(table.elo.rank(ascending=False)) == list(table.mean_rank.rank())
    assert set(table.n) == {4}


@pytest.mark.slow
def test_classifier_that_fails_on_five_of_six_files_ranks_last(tmp_path):
    errors = ERRORS.assign(knn=[0.0, *[np.nan] * 5])

    table = build_table(tmp_path, errors)

    assert list(table.failures) == [5, 0, 0]
    assert table.mean_rank["knn"] == pytest.approx((1 + 5 * 3) / 6)
    assert table.elo.idxmin() == "knn"
    assert np.isfinite(table.filter(regex="elo|ratio")).all(axis=None)


@pytest.mark.slow
def test_published_scores_restrict_datasets_and_missing_score_ranks_last(tmp_path):
    (tmp_path / "paper.csv").write_text("dataset,A,B\nf0,0.01,0.02\nf1,0.01,\nf2,0.01,\n")

    table = build_table(tmp_path, ERRORS, "baseline.paper.path = 'paper.csv'")

    assert set(table.n) == {3}
    assert list(table.index[table.published]) == ["A", "B"]
    assert list(table.mean_rank[["A", "B"]]) == [1, (2 + 5 + 5) / 3]
    assert list(table.missing) == [0, 2, 0, 0, 0]
    assert table.ratio["B"] == pytest.approx(0.02 / 0.01)
    assert list(table.ratio_low.isna()) == [False, True, False, False, False]


@pytest.mark.parametrize(
    ("loss", "outcome", "expected_loss"),
    [(np.nan, "failure", CHANCE_LOSS), (np.nan, "", np.nan)],
)
def test_replaced_result_loses_to_every_classifier(loss, outcome, expected_loss):
    comparison = compare_losses([[loss, 0.1, 0.2]], [outcome, "scored", "scored"])

    assert list(comparison.wins[0]) == [0.5, 0, 0]
    assert np.exp(comparison.log_ratios[0, 1]) == pytest.approx(expected_loss / 0.1, nan_ok=True)


def test_each_pair_is_compared_on_shared_splits():
    comparison = compare_losses([[0.1, 0.2, 0.15], [0.4, np.nan, 0.1]], "scored")

    assert list(np.exp(comparison.log_ratios[0])) == pytest.approx([1, 0.1 / 0.2, 0.25 / 0.125])


def test_zero_loss_has_finite_ratio_and_still_wins():
    comparison = compare_losses([[0, 0, 0.001, 0.1]], "scored")

    assert list(np.exp(comparison.log_ratios[:, 0])) == pytest.approx([1, 1, 1, 0.1 / MIN_LOSS])
    assert list(comparison.wins[0]) == [0.5, 0.5, 1, 1]


def test_ratio_interval_is_close_to_t_interval():
    log_ratios = np.random.default_rng(0).normal(size=(10, 2))

    table = summarize_families(np.full((10, 2, 2), 0.5), log_ratios)

    low, high = stats.ttest_1samp(log_ratios, 0).confidence_interval()
    assert list(np.log(table.ratio_high / table.ratio_low)) == pytest.approx(high - low, rel=0.08)


def test_one_family_has_no_interval():
    table = summarize_families(np.full((1, 2, 2), 0.5), np.zeros((1, 2)))

    assert list(table.dropna(axis=1)) == ["mean_rank", "elo", "ratio"]


@pytest.mark.parametrize(
    ("keys", "expected_names"),
    [
        ({}, ["a", "b"]),
        ({"metric": "auc"}, ["a"]),
        ({"inner_folds": 3}, ["a"]),
        ({"datasets": [], "generator": "gaussian"}, ["a"]),
    ],
)
def test_default_experiments_have_same_metric_and_protocol(keys, expected_names):
    experiments = {"a": {"datasets": "iris"}, "b": {"datasets": "heart"} | keys}
    spec = SweepSpec.model_validate({"experiment": experiments})

    assert select_leaderboard_experiments(spec, {"a": NAMES, "b": NAMES}, []) == expected_names


def test_listed_experiments_with_different_protocols_are_rejected(tmp_path):
    text = """leaderboard.experiments = ["a", "b"]
        experiment.a = { generator = "gaussian" }
        experiment.b = { generator = "gaussian", inner_folds = 3 }"""

    with pytest.raises(InputError, match="'a' and 'b' differ"):
        plan_sweep(tmp_path, text)


@pytest.mark.slow
def test_fallback_result_is_compared_and_counted(tmp_path):
    write_task(tmp_path, "one", repeat_count=1)
    text = f"""{TASK_EXPERIMENT}
        [classifier.invalid]
        import = "sklearn.neighbors:KNeighborsClassifier"
        settings.n_neighbors = 5000
        fallback = "nb"
        [test.nb]
        against = "nb" """
    run_in_process_sweep(write_sweep(tmp_path, text, ["invalid", "nb"]), tmp_path / "results")

    with StoreSnapshot(tmp_path / "results") as snapshot:
        spec = read_stored_specs(snapshot)["sweep"]
        table = build_leaderboard(snapshot, spec).table.set_index("classifier")
        [test_record] = run_paired_tests(snapshot, spec)

    assert list(table.loc["invalid", ["mean_rank", "fallbacks", "failures"]]) == [1.5, 1, 0]
    assert (test_record["n"], test_record["failures"]) == (1, 1)
