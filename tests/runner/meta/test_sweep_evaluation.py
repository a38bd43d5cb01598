import shutil

import pytest

import dmrun


def test_meta_scores_equal_scores_recomputed_from_predictions(quick_store):
    store = dmrun.open_store(quick_store)
    scores = store.sql("FROM meta_scores").set_index(["method", "split"])
    assert len(scores) == 8
    recomputed_scores = store.sql(
        """SELECT method, split, avg(correlation) AS pearson FROM (
               SELECT method, split, dataset, corr(error, predicted) AS correlation
               FROM predictions GROUP BY ALL
           ) GROUP BY ALL"""
    ).set_index(["method", "split"])
    stored_pearson = scores.pearson[recomputed_scores.index]
    assert list(recomputed_scores.pearson) == pytest.approx(list(stored_pearson))


def test_thesis_predictions_equal_errors_of_nearest_matched_dataset(quick_store):
    comparisons = dmrun.open_store(quick_store).sql(
        """SELECT p.predicted = e.error AND matched_to = p.dataset AS is_equal
           FROM predictions p JOIN (FROM errors NATURAL JOIN datasets) e
           ON e.dataset = p.nearest AND e.classifier = p.classifier AND method = 'thesis'"""
    )
    assert list(comparisons.is_equal) == [True] * (2 * 4 * 8)


def test_stored_weights_are_from_their_grids(quick_store):
    weights = dmrun.open_store(quick_store).sql("FROM weights")
    assert set(weights.weight) <= set(range(1, 11))
    assert {0} < set(weights.neighbours_weight) <= {0, 1, 3, 9}


@pytest.mark.extended
def test_tune_reproduces_scores_and_compares_measure_sets(cli, quick_store, tmp_path):
    shutil.copytree(quick_store, tmp_path / "results")
    expected_regrets = dmrun.open_store("results").sql("FROM meta_scores").regret
    regrets = cli("tune", "--format", "csv").frame().regret
    assert list(regrets) == pytest.approx(list(expected_regrets))

    arguments = ["--test", "matched", "--train", "groups", "--format", "csv"]
    arguments += ["--compare", "counts=n_samples,n_classes"]
    arguments += ["--compare", "noise=n_samples,n_classes,output_noise"]
    comparison = cli("tune", *arguments).frame().set_index("score").loc["mae"]
    assert (comparison.measure_set, comparison.baseline) == ("noise", "counts")
    assert comparison.low < comparison.difference < comparison.high < 0
    assert "'real'" in cli("tune", "--test", "rael", status=2).err
