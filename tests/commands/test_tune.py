"""The meta step on a store of made-up results: ``dmrun tune`` and its part of the report."""

import shutil

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.commands import tune
from dmrun.commands.common import postprocessing
from dmrun.commands.tune import tune_meta_learners
from dmrun.diagnostics.text.formatting import format_correlation
from dmrun.reports.charts.palette import Palette
from dmrun.reports.sweep.measure_blocks import (
    build_measure_correlation_blocks,
    build_measure_weight_blocks,
)
from dmrun.reports.sweep.summary_text import format_sweep_summary
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector, Progress
from tests.support.helpers import get_notice_codes
from tests.support.synthetic_stores import write_random_file, write_synthetic_sweep

FILE_COUNT = 20
# The first files are one family, on which the measures are misleading.
LARGE_FAMILY_SIZE = 3
SLOPES = {"nb": -0.1, "knn": 0.05, "tree": 0.1}
INFORMATIVE_MEASURE = "output_noise"
PLACEBOS = ["input_noise", "correlation", "fisher_ratio", "skewness", "kurtosis", "mahalanobis"]
SWEEP_TEXT = f"""
classifiers = {list(SLOPES)}
measures = {[INFORMATIVE_MEASURE, *PLACEBOS]}
experiment.files.datasets = [{{ path = "large/*.csv", family = "large" }}, "single/*.csv"]
"""
META_TEXT = """
[meta]
test = "files"
compare = { first = "input_noise", second = "input_noise" }
"""
META_VIEWS = ("weights", "contributions", "predictions", "meta_scores", "comparisons")
OTHER_SETS = {"first": ["skewness"], "second": ["skewness"]}


def write_store(directory, sweep_text):
    for index in range(FILE_COUNT):
        subdirectory = "large" if index < LARGE_FAMILY_SIZE else "single"
        write_random_file(directory / subdirectory / f"{index:02}.csv", index)
    rng = np.random.default_rng(0)
    signal = rng.permutation(np.linspace(-1, 1, FILE_COUNT))
    signal[:LARGE_FAMILY_SIZE] = 0.3

    def compute_value(index, name):
        if name in SLOPES:
            sign = -1 if index < LARGE_FAMILY_SIZE else 1
            return 0.4 + signal[index] * (sign * SLOPES[name] + 0.2) + rng.normal(0, 0.002)
        return signal[index] if name == INFORMATIVE_MEASURE else rng.normal()

    return write_synthetic_sweep(directory, "study", sweep_text, compute_value)


def read_meta_views(store):
    return [
        dmrun.open_store(store).sql(f"FROM {view} WHERE sweep = 'study' ORDER BY ALL")
        for view in META_VIEWS
    ]


@pytest.fixture(scope="module", autouse=True)
def skip_database_and_report():
    with pytest.MonkeyPatch.context() as monkeypatch:
        for module in (postprocessing, tune):
            monkeypatch.setattr(module, "publish_store", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def tuned_store(tmp_path_factory):
    store = write_store(tmp_path_factory.mktemp("tune"), SWEEP_TEXT + META_TEXT)
    tune_meta_learners(store, Progress())
    return store


def test_tune_with_other_measure_sets_retains_stored_results(tuned_store, tmp_path):
    store = shutil.copytree(tuned_store, tmp_path / "results")
    collector = NoticeCollector()
    summary = tune_meta_learners(store, collector, compare=OTHER_SETS)["study"]
    for table, expected_table in zip(read_meta_views(store), read_meta_views(tuned_store)):
        assert len(table)
        pd.testing.assert_frame_equal(table, expected_table)
    assert get_notice_codes(collector) == [NoticeCode.META_RESULTS_STORED_SEPARATELY]

    new_rows = dmrun.open_store(store).sql(
        "FROM comparisons JOIN runs USING (sweep) WHERE sweep != 'study'"
    )
    assert len(new_rows) == len(summary.comparisons) == 4
    assert new_rows.command.str.contains("--compare=second=skewness").all()


def test_tune_without_meta_table_retains_results_of_earlier_options(tmp_path):
    store = write_store(tmp_path, SWEEP_TEXT)
    tune_meta_learners(store, Progress(), test="files", compare=OTHER_SETS)
    tune_meta_learners(store, Progress(), test="files")
    assert all(map(len, read_meta_views(store)))
    assert len(dmrun.open_store(store).sql("FROM runs")) == 2


def test_scores_and_headline_are_means_over_families(tuned_store):
    store = dmrun.open_store(tuned_store)
    correlations = store.sql(
        """SELECT family, corr(error, predicted) AS pearson
           FROM predictions NATURAL JOIN datasets WHERE method = 'neighbours'
           GROUP BY family, dataset"""
    )
    expected_value = correlations.groupby("family").pearson.mean().mean()
    assert abs(correlations.pearson.mean() - expected_value) > 0.05
    stored_value = store.sql("FROM meta_scores WHERE method = 'neighbours'").pearson.item()
    assert stored_value == pytest.approx(expected_value)
    with StoreSnapshot(tuned_store) as snapshot:
        [headline] = format_sweep_summary(snapshot, [])
    assert format_correlation(expected_value) in headline


def test_charts_of_measures_omit_placebos(tuned_store):
    with StoreSnapshot(tuned_store) as snapshot:
        weight_block, *_ = build_measure_weight_blocks(snapshot, Palette())
        assert list(snapshot.fetch_dataframe(weight_block.sql).measure) == [INFORMATIVE_MEASURE]
        [correlation_block] = build_measure_correlation_blocks(snapshot, Palette())
    assert len(correlation_block.charts) == 1


def test_report_lists_contributions_beside_weights(tuned_store):
    with StoreSnapshot(tuned_store) as snapshot:
        _, *blocks = build_measure_weight_blocks(snapshot, Palette())
    assert len(blocks) == 2
    for block in blocks:
        significant_rows = block.table[block.table.significant == "yes"]
        assert list(significant_rows.measure) == [INFORMATIVE_MEASURE]
        assert significant_rows.neighbours_weight.item() > 0
