"""The views of a sweep with transforms, per-row results, hypotheses and paired tests."""

import signal

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import dmrun
from dmrun.reports.statistics.paired_tests import apply_holm_correction
from dmrun.runner.store import database
from dmrun.runner.store.paths import StorePaths
from tests.support.helpers import (
    count_completed_results,
    make_blobs,
    read_store_values,
    run_dmrun,
    start_dmrun,
    wait_until,
)
from tests.support.shared_ray import run_shared_sweep

pytestmark = pytest.mark.slow

FILE_COUNT = 11
REPEAT_COUNT = 3
PLUGIN_SOURCE = """
import numpy as np

def apply_log(X, base):
    return X.assign(f0=np.log(np.abs(X.f0) + 1) / np.log(base))
"""
SWEEP_TEXT = """
repeats = 3
classifiers = ["nb", "knn", "logistic"]
measures = ["fisher_ratio", "correlation", "input_noise"]
transform.log_base.import = "plugins:apply_log"
transform.smote.import = "imblearn.over_sampling:SMOTE"
test.nb = { against = "nb", experiments = "original", metric = "auc" }

[experiment.original]
datasets = ["data/*.csv"]

[experiment.transformed]
datasets = ["data/set0.csv", "data/set1.csv"]
repeats = 2
params.log_base = 2.5
grid = { rows = [60, 110, 5000], label_noise = [0, 0.2] }
cases = [{ smote = [false, true], imbalance = 2 }, { missing = 0.1, nuisance = 2, features = 3 }]

[experiment.generated]
generator = "gaussian"
params.samples_per_class = 20

[finding.by_row]
claim = "By row"
sql = "SELECT knn - nb AS effect FROM wide WHERE experiment = 'original'"
[finding.by_repeat]
claim = "By repeat"
sql = "SELECT avg(knn - nb) AS effect FROM wide WHERE experiment = 'original' GROUP BY repeat"
[finding.pivoted]
claim = "By a pivot"
sql = '''
SELECT knn - nb AS effect
FROM (PIVOT (FROM errors WHERE experiment = 'original')
      ON classifier USING avg(error) GROUP BY dataset)
'''
[finding.all_datasets]
claim = "On all datasets"
sql = "SELECT knn - nb AS effect FROM wide"
[finding.one_file]
claim = "On one file"
sql = "SELECT avg(nb) AS effect FROM wide WHERE family = 'set3' GROUP BY repeat"
"""
PREDICTIONS_QUERY = "FROM row_predictions ORDER BY experiment, dataset, classifier, row"


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    # The brackets and the apostrophe in a class name test the escaping of globs and SQL.
    directory = tmp_path_factory.mktemp("studies[x]")
    class_names = np.array(["o'k", "b", "c"])
    (directory / "data").mkdir()
    for seed in range(FILE_COUNT):
        X, y = make_blobs(160, 4, 2 + seed % 2, seed, class_separation=0.8)
        frame = pd.DataFrame(X).add_prefix("f").assign(label=class_names[y])
        if seed == 1:
            # An unlabelled row makes the row numbers differ from the row indices.
            frame.loc[3, "label"] = None
        frame.to_csv(directory / f"data/set{seed}.csv", index=False)
    (directory / "plugins.py").write_text(PLUGIN_SOURCE)
    (directory / "sweep.toml").write_text(SWEEP_TEXT)
    process = run_shared_sweep("sweep.toml", "--jobs", 2, cwd=directory)
    assert "too small for the transforms: set0(" in process.stderr
    return directory


@pytest.fixture
def store(sweep_directory):
    return dmrun.open_store(sweep_directory / "results")


def test_transformed_datasets_have_typed_columns_and_source_family(store):
    datasets = store.sql("FROM datasets WHERE experiment = 'transformed'")
    assert set(datasets.family) == {"set0", "set1"}
    assert (datasets.n_samples == datasets.rows).all()
    assert set(datasets.n_features[datasets.nuisance == 2]) == {5}
    column_types = store.sql("DESCRIBE datasets").set_index("column_name").column_type
    expected_types = {
        "rows": "BIGINT",
        "label_noise": "DOUBLE",
        "smote": "BOOLEAN",
        "log_base": "DOUBLE",
    }
    assert column_types[list(expected_types)].to_dict() == expected_types
    original_datasets = store.sql("FROM datasets WHERE experiment = 'original'")
    assert len(original_datasets) == FILE_COUNT * REPEAT_COUNT


@pytest.mark.extended
def test_resumed_single_worker_sweep_matches_two_worker_sweep(sweep_directory, store):
    expected_directory = sweep_directory / "results"
    resumed_directory = sweep_directory / "resumed"
    arguments = ("sweep.toml", "--jobs", 1, "--store", "resumed")
    process = start_dmrun("sweep", *arguments, cwd=sweep_directory)
    wait_until(lambda: count_completed_results(resumed_directory) > 0)
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert count_completed_results(resumed_directory) < count_completed_results(expected_directory)

    run_shared_sweep(*arguments, cwd=sweep_directory)
    resumed_values = read_store_values(resumed_directory)
    pd.testing.assert_frame_equal(resumed_values, read_store_values(expected_directory))
    resumed_predictions = dmrun.open_store(resumed_directory).sql(PREDICTIONS_QUERY)
    pd.testing.assert_frame_equal(resumed_predictions, store.sql(PREDICTIONS_QUERY))


def test_metrics_recomputed_from_row_predictions_match_stored_metrics(store):
    keys = ["experiment", "dataset", "classifier"]
    errors = store.sql("FROM errors WHERE experiment != 'generated'").set_index(keys)
    recomputed = store.sql(
        """SELECT experiment, dataset, classifier, avg((label != predicted)::INT) AS error,
                  avg(-ln(greatest(probabilities[label], 1e-15))) AS log_loss
           FROM row_predictions GROUP BY ALL"""
    ).set_index(keys)
    assert len(recomputed) == len(errors)
    assert list(recomputed.error[errors.index]) == pytest.approx(list(errors.best_cv_error))

    # nb has no hyperparameters, so its stored metrics have no bias correction.
    nb_errors = errors.xs("nb", level="classifier", drop_level=False)
    assert list(recomputed.log_loss[nb_errors.index]) == pytest.approx(list(nb_errors.log_loss))
    rows = store.sql("FROM row_predictions WHERE dataset = 'set1' AND classifier = 'nb'")
    probabilities = pd.DataFrame(list(rows.probabilities)).sort_index(axis=1)
    stored_scores = nb_errors.loc["original", "set1", "nb"]
    fold_auc_values = [
        metrics.roc_auc_score(fold.label, probabilities.loc[fold.index], multi_class="ovr")
        for _, fold in rows.groupby("fold")
    ]
    assert stored_scores.auc == pytest.approx(sum(fold_auc_values) / len(fold_auc_values))
    assert stored_scores.mcc == pytest.approx(metrics.matthews_corrcoef(rows.label, rows.predicted))


def test_per_row_views_use_row_numbers_and_labels_of_source_file(sweep_directory, store):
    csv_path = sweep_directory / "data/set1.csv"
    labels = pd.read_csv(csv_path).label
    rows = store.sql("FROM row_predictions WHERE dataset LIKE 'set1(%'")
    assert (labels[rows.row - 1].to_numpy() == rows.label).all()
    stored = store.sql("FROM hardness WHERE dataset = 'set1' ORDER BY row")
    expected = dmrun.hardness(csv_path).reset_index(drop=True)
    columns = expected.columns.intersection(stored.columns)
    assert len(columns) == 6
    pd.testing.assert_frame_equal(stored[columns], expected[columns], check_dtype=False)


def test_generated_datasets_store_trials_but_no_row_predictions(store):
    trials = store.sql("FROM trials WHERE experiment = 'generated' AND classifier = 'knn'")
    assert list(trials.groupby("dataset").size()) == [40] * REPEAT_COUNT
    best_trials = store.sql(
        """SELECT value, best_cv_error FROM trials
           JOIN errors USING (sweep, experiment, dataset, classifier) WHERE chosen"""
    )
    assert list(best_trials.value) == pytest.approx(list(best_trials.best_cv_error))
    experiments = store.sql("SELECT DISTINCT experiment FROM row_predictions").experiment
    assert set(experiments) == {"original", "transformed"}


def test_merge_copies_row_predictions_to_database_up_to_row_limit(
    sweep_directory, store, tmp_path, monkeypatch
):
    run_dmrun("merge", sweep_directory / "results", "--store", "merged", cwd=tmp_path)
    store_paths = StorePaths(tmp_path / "merged")
    expected_predictions = store.sql(PREDICTIONS_QUERY)
    merged_predictions = dmrun.open_store(store_paths.directory).sql(PREDICTIONS_QUERY)
    pd.testing.assert_frame_equal(merged_predictions, expected_predictions)

    def query_database(query):
        with duckdb.connect(store_paths.database_path, read_only=True) as connection:
            return connection.execute(query).fetchall()

    count_query = "SELECT count(*) FROM row_predictions"
    row_count = len(expected_predictions)
    assert ("row_predictions",) in query_database("SHOW TABLES")
    assert query_database(count_query) == [(row_count,)]

    monkeypatch.setattr(database, "MAX_MATERIALIZED_DETAIL_ROW_COUNT", row_count // 2)
    store_paths.database_path.unlink()
    database.rebuild_database(store_paths)
    assert ("row_predictions",) not in query_database("SHOW TABLES")
    assert dmrun.open_store(store_paths.directory).sql(count_query).iloc[0, 0] == row_count


def test_hypothesis_interval_counts_each_file_once(store):
    findings = store.sql("FROM findings").set_index("finding")
    file_effects = store.sql(
        "SELECT avg(knn - nb) AS effect FROM wide WHERE experiment = 'original' GROUP BY family"
    ).effect
    low, high = stats.ttest_1samp(file_effects, 0).confidence_interval()
    for name in ("by_row", "by_repeat", "pivoted"):
        interval = list(findings.loc[name, ["low", "high", "n"]])
        assert interval == pytest.approx([low, high, FILE_COUNT])
    assert findings.n["all_datasets"] == FILE_COUNT + REPEAT_COUNT
    assert list(findings.loc["one_file", ["n", "verdict"]]) == [1, "inconclusive"]


def test_paired_tests_match_scipy_wilcoxon(store):
    tests = store.sql("FROM tests").set_index("classifier")
    auc = store.sql(
        """PIVOT (SELECT family, classifier, auc FROM errors NATURAL JOIN datasets
                  WHERE experiment = 'original') ON classifier USING avg(auc)"""
    )
    expected_p_values = [
        stats.wilcoxon(auc.nb, auc[name], zero_method="zsplit").pvalue for name in tests.index
    ]
    assert list(tests.p_value) == pytest.approx(expected_p_values)
    assert list(tests.wins) == [(auc.nb > auc[name]).sum() for name in tests.index]
    assert tests.verdict["logistic"] == "worse"


def test_holm_correction_adjusts_p_values():
    adjusted_p_values = apply_holm_correction(np.array([0.04, 0.01, 0.03, 0.6]))
    assert adjusted_p_values == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_renaming_class_updates_views_without_recomputation(sweep_directory, tmp_path):
    sweep_text = 'classifiers = "nb"\nmeasures = []\nexperiment.a.datasets = "a.csv"'
    (tmp_path / "sweep.toml").write_text(sweep_text)
    csv_text = (sweep_directory / "data/set0.csv").read_text()
    # Both names sort before "o'k", so the default positive class of the tied classes is unchanged.
    for class_name in ("b", "b_renamed"):
        (tmp_path / "a.csv").write_text(csv_text.replace(",b\n", f",{class_name}\n"))
        run_shared_sweep("sweep.toml", cwd=tmp_path)
    store = dmrun.open_store(tmp_path / "results")
    # The first run computes nb and the hardness.
    assert list(store.sql("FROM runs ORDER BY started").computed) == [2, 0]
    assert set(store.sql("FROM row_predictions").label) == {"o'k", "b_renamed"}


def test_latex_and_markdown_formats_escape_special_characters(cli, sweep_directory):
    query = r"SELECT '[a]_b & 5% | \x' AS my_name, -1.5 AS x, 2e-7 AS p"
    arguments = ("sql", query, "--store", sweep_directory / "results", "--format")
    latex_lines = cli(*arguments, "latex").out.splitlines()
    assert latex_lines[0] == r"\begin{tabular}{lrr}"
    assert latex_lines[2] == r"my\_name & x & p \\"
    assert latex_lines[4] == (
        r"{[}a]\_b \& 5\% \textbar{} \textbackslash{}x & $-1.5000$ & $2.000 \times 10^{-7}$ \\"
    )
    markdown_lines = cli(*arguments, "markdown").out.splitlines()
    assert markdown_lines[0] == "| my_name | x | p |"
    assert markdown_lines[2] == r"| \[a\]\_b \& 5% \| \\x | -1.5000 | 2.000e-07 |"
