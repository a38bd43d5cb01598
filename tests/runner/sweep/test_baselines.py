"""Reading and validation of ``[baseline.NAME]``."""

import json

import pytest

from dmrun.runner.sweep.score_names import parse_score_name
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector
from tests.support.benchmark_files import TASK_EXPERIMENT, plan_sweep, write_task
from tests.support.helpers import get_notice_codes

LONG_HEADER = "dataset,classifier,score\n"
FOLD_HEADER = "dataset,classifier,repeat,fold,score\n"


@pytest.fixture
def read_scores(tmp_path):
    """Return a function that maps a table and its keys to the planned scores."""
    write_task(tmp_path, "alpha")
    write_task(tmp_path, "beta", seed=1)

    def read(table_text, keys="", top_keys="", progress=None):
        # The table also matches the pattern of the datasets.
        (tmp_path / "tasks/paper.csv").write_text(table_text)
        text = f"{top_keys}{TASK_EXPERIMENT}[baseline.paper]\npath = 'tasks/paper.csv'\n{keys}"
        scores = {}
        for row in plan_sweep(tmp_path, text, progress).baseline_rows:
            params = json.loads(row["params"])
            scores[row["source"], row["name"], row["repeat"], params.get("fold")] = params["value"]
        return scores

    return read


@pytest.mark.parametrize(
    ("table_text", "keys"),
    [
        (LONG_HEADER + "alpha,A,0.1\nbeta,A,0.2\nalpha,B,0.3\n", ""),
        ("dataset,A,B\nalpha,0.1,0.3\nbeta,0.2,-\n", ""),
        ("Method,alpha,beta\nA,0.1,0.2\nB,0.3,\n", ""),
        ("dataset;A;B\nalpha;10,0%;30,0%\nbeta;20,0%;\n", ""),
        ("dataset,A,B\nalpha,90,70\nbeta,80,\n", "metric = 'accuracy'\npercent = true"),
        ("Dataset,Model,Accuracy\nalpha,A,0.9\nbeta,A,0.8\nalpha,B,0.7\n", ""),
        ("dataset,A,B,C\nalpha,0.1,0.3,0.2\nbeta,0.2,,0.2\n", "exclude = 'C'"),
        (
            "task,name,loss,year\nalpha,A,.1,1\nbeta,A,.2,1\nalpha,B,.3,2\nalpha,A,.4,3\n",
            "columns = { dataset = 'task', classifier = 'name', score = 'loss' }\n"
            "where.year = [1, 2]",
        ),
    ],
)
def test_table_layouts_give_same_scores(read_scores, table_text, keys):
    expected = {("alpha", "A"): 0.1, ("beta", "A"): 0.2, ("alpha", "B"): 0.3}

    scores = read_scores(table_text, keys)

    assert {key[:2]: value for key, value in scores.items()} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("table_text", "keys"),
    [
        (FOLD_HEADER + "alpha,A,0,0,0.1\nalpha,A,1,2,0.2\nalpha,A,5,0,0.3\n", ""),
        (FOLD_HEADER + "alpha,A,1,0,0.1\nalpha,A,2,2,0.2\n", "first_index = 1"),
        ("dataset,classifier,split,score\nalpha,A,0,0.1\nalpha,A,5,0.2\nalpha,A,6,0.3\n", ""),
        ("dataset,split,A\nalpha,1,0.1\nalpha,6,0.2\n", "first_index = 1"),
    ],
)
def test_split_numbering_maps_to_folds_view(read_scores, table_text, keys):
    assert read_scores(table_text, keys) == {("alpha", "A", 0, 1): 0.1, ("alpha", "A", 1, 3): 0.2}


def test_metric_column_converts_each_score(read_scores):
    table_text = "dataset,method,metric,score\nalpha,A,1-roc_auc,0.25\nbeta,A,AUC,0.875\n"

    assert list(read_scores(table_text, top_keys="metric = 'auc'").values()) == [0.75, 0.875]


@pytest.mark.parametrize(
    ("name", "metric", "expected_value"),
    [
        ("1-accuracy", "error", 0.25),
        ("Balanced accuracy", "balanced", 0.75),
        ("neg_log_loss", "log_loss", -0.25),
        ("1 - AUC", "auc", 0.75),
    ],
)
def test_parse_score_name_converts_to_metric(name, metric, expected_value):
    scale = parse_score_name(name)

    assert (scale.metric, scale.offset + scale.sign * 0.25) == (metric, expected_value)


@pytest.mark.parametrize(
    ("table_text", "keys", "message"),
    [
        (LONG_HEADER + "alpha,A,0.1\nBeta,A,0.2\n", "", "unknown dataset 'Beta'.*'beta'"),
        (LONG_HEADER + "other,A,0.1\n", "", "unknown dataset 'other'"),
        (LONG_HEADER + "alpha,A,0.1\nalpha,A,0.2\n", "", "rows 1 and 2 both score 'A'"),
        (LONG_HEADER + "alpha,A,12.5\n", "", "percent = true"),
        (LONG_HEADER + "alpha,A,0.125\n", "percent = true", "no score exceeds 1"),
        (LONG_HEADER + "alpha,A,0.9\nbeta,A,0.8\n", "", 'metric = "accuracy"'),
        (LONG_HEADER + "alpha,A,0.9\n", "metric = 'auc'", "of the metric 'auc'"),
        (LONG_HEADER + "alpha,nb,0.1\n", "", "'nb' has the name of one"),
        (LONG_HEADER + "alpha,A,0.1\nbeta,A,0.2 ± 0.1\n", "", "'0.2 ± 0.1' in row 2"),
        (LONG_HEADER + "alpha,A,0.1\nbeta,,0.2\n", "", "row 2 has no classifier"),
        (LONG_HEADER + "alpha,A,0.1\n", "where.classifier = 'B'", "in `where`: 'B'"),
        (LONG_HEADER + "alpha,A,0.1\n", "exclude = 'B'", "in `exclude`: 'B'"),
        (LONG_HEADER + "alpha,A,0.1\n", "columns.scor = 'score'", "Did you mean 'score'"),
        ("dataset,classifier,x\nalpha,A,0.1\n", "", "score = "),
        (FOLD_HEADER + "alpha,A,1,0,0.1\n", "", "first_index = 1"),
        (FOLD_HEADER + "alpha,A,0,3,0.1\n", "", "has the fold 3"),
        (LONG_HEADER + "alpha,A,0.1\n", "[baseline.b]\npath = 'tasks/paper.csv'", "both score"),
        (LONG_HEADER + "alpha,A,0.1\n", "[leaderboard]\nreference = 'B'", "classifier 'B'"),
    ],
)
def test_invalid_baseline_is_rejected(read_scores, table_text, keys, message):
    with pytest.raises(InputError, match=message):
        read_scores(table_text, keys)


def test_suffix_resolves_name_collision(read_scores):
    keys = "suffix = ' (paper)'\n[test.t]\nagainst = 'nb (paper)'"

    scores = read_scores(LONG_HEADER + "alpha,nb,0.1\n", keys)

    assert list(scores) == [("alpha", "nb (paper)", None, None)]


@pytest.mark.parametrize(
    ("extra_row", "is_reported"),
    [("", False), ("unrelated,A,0.1\n", True), ("alpha,B,0.1\n", True)],
)
def test_unmatched_scores_are_reported(read_scores, extra_row, is_reported):
    collector = NoticeCollector()

    read_scores(f"{LONG_HEADER}alpha,A,0.1\nbeta,A,0.2\n{extra_row}", progress=collector)

    assert (NoticeCode.BASELINE_SCORES_MISSING in get_notice_codes(collector)) == is_reported


def test_row_that_is_skipped_as_subheader_is_reported(read_scores):
    collector = NoticeCollector()
    rows = "alpha,A,about 0.1\nbeta,A,0.2\nalpha,B,0.1\nbeta,B,0.2\nalpha,C,0.3\n"

    read_scores(LONG_HEADER + rows, progress=collector)

    assert NoticeCode.TITLE_ROWS_SKIPPED in get_notice_codes(collector)
