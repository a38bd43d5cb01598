"""A sweep on official splits beside published scores, from its results to its exported tables."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dmrun
from dmrun.commands.common.postprocessing import postprocess_sweep
from dmrun.commands.report import write_store_report
from dmrun.runner.store.writer import open_store_writer
from dmrun.utils.progress import Progress
from tests.support.benchmark_files import TASK_EXPERIMENT, write_sweep, write_task
from tests.support.in_process_sweep import run_in_process_sweep
from tests.support.report_pages import extract_chart_texts

pytestmark = pytest.mark.slow

CLASS_COUNTS = {"a": 2, "b": 2, "c": 3}
PUBLISHED_NAME = "=<b>R&D_1"
SWEEP_TEXT = f"""metric = "auc"
multiclass_metric = "log_loss"
{TASK_EXPERIMENT}
[baseline.paper]
path = "paper.parquet"
[leaderboard]
reference = "nb"
[test.nb]
against = "nb"
"""


def build_published_scores(scale):
    """Return losses for the first repeat of two."""
    rows = [
        (
            name,
            method,
            split,
            "1-auc" if count == 2 else "log_loss",
            scale * loss * (split + 1),
            loss,
        )
        for name, count in CLASS_COUNTS.items()
        for method, loss in {PUBLISHED_NAME: 0.02, "weak": 0.2}.items()
        for split in range(3)
    ]
    return pd.DataFrame(
        rows, columns=["dataset", "method", "split", "metric", "score", "fit_seconds"]
    )


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A store whose published scores were edited after its run, and then deleted."""
    directory = tmp_path_factory.mktemp("leaderboard")
    for seed, (name, class_count) in enumerate(CLASS_COUNTS.items()):
        write_task(directory, name, seed, class_count)
    sweep_path = write_sweep(directory, SWEEP_TEXT, ["nb", "knn"])
    for scale, is_first_run in [(0.5, True), (1, False)]:
        build_published_scores(scale).to_parquet(directory / "paper.parquet")
        assert bool(run_in_process_sweep(sweep_path, directory / "results")) == is_first_run
        (directory / "paper.parquet").unlink()
        # The report is slow, so it is written only once, below.
        with (
            patch("dmrun.commands.common.postprocessing._write_report"),
            open_store_writer(directory / "results", Progress()) as writer,
        ):
            postprocess_sweep(writer, "sweep", Progress())
    write_store_report(directory / "results", None, directory / "figures", Progress())
    return directory


@pytest.fixture(scope="module")
def store(directory):
    return dmrun.open_store(directory / "results")


@pytest.fixture(scope="module")
def nb_losses(store):
    """The observed losses of ``nb`` in the first repeat, with a column for each dataset."""
    folds = store.sql("FROM folds WHERE classifier = 'nb' AND dataset NOT LIKE '%#%'")
    folds["loss"] = folds.log_loss.where(folds.dataset == "c", 1 - folds.auc)
    return folds.pivot(index="fold", columns="dataset", values="loss")


def test_ratio_uses_edited_scores_on_shared_folds(store, nb_losses):
    row = store.sql("FROM leaderboard WHERE classifier = ?", [PUBLISHED_NAME]).iloc[0]

    assert row.ratio == pytest.approx(stats.gmean(0.04 / nb_losses.mean()))
    assert list(row[["published", "metric", "n"]]) == [True, "auc, log_loss", 3]
    assert np.isnan(row.fit_seconds)


def test_paired_test_includes_and_marks_published_classifiers(store, nb_losses):
    tests = store.sql("FROM tests").set_index("comparison")

    assert list(tests.index[~tests.published]) == ["nb vs knn"]
    row = tests.loc["nb vs weak (published)"]
    assert row.against_mean == pytest.approx(stats.gmean(nb_losses.mean()))
    assert row["mean"] == pytest.approx(0.4)
    assert row.p_value == pytest.approx(stats.wilcoxon(np.log(0.4 / nb_losses.mean())).pvalue)


def test_score_table_has_mean_and_sd_of_shared_folds(directory, nb_losses):
    scores = pd.read_csv(directory / "figures/scores.csv").query("classifier == 'nb'")

    expected_means = nb_losses.mean() * [-1, -1, 1] + [1, 1, 0]
    assert list(scores["mean"]) == pytest.approx(list(expected_means))
    assert list(scores.sd) == pytest.approx(list(nb_losses.std()))


@pytest.mark.parametrize(
    ("file_name", "expected_name", "expected_best"),
    [
        ("figures/scores.tex", r"=\textless{}b\textgreater{}R\&D\_1\dag{}", r"\textbf{0.960 $\pm$"),
        ("figures/scores.md", r"=\<b\>R\&D_1†", "**0.960 ± 0.020**"),
        ("figures/leaderboard.csv", "'=<b>R&D_1,True", "True,1.0,1.0,1.0"),
        ("results/report.html", "=&lt;b&gt;R&amp;D_1†", "<b>0.960 ± 0.020</b>"),
    ],
)
def test_tables_escape_names_and_mark_best(directory, file_name, expected_name, expected_best):
    text = (directory / file_name).read_text()

    assert expected_name in text
    assert expected_best in text


def test_charts_mark_published_classifiers_and_separate_their_times(directory):
    texts = extract_chart_texts((directory / "results/report.html").read_text())

    assert {f"{PUBLISHED_NAME}† [1.00]", "Published, on other hardware"} <= set(texts)
    assert list((directory / "figures").glob("*Critical-difference*.pdf"))
