"""The opening summary of a sweep's report."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from dmrun.diagnostics.text.formatting import (
    format_correlation,
    format_p_value,
    format_truncated_list,
)
from dmrun.learning.metrics.registry import METRICS
from dmrun.reports.charts.labels import PUBLISHED_MARK, PUBLISHED_NOTE
from dmrun.reports.queries import fetch_rows
from dmrun.reports.statistics.ranks import SIGNIFICANCE_LEVEL, FriedmanTestResult
from dmrun.reports.sweep.experiment_blocks import ExperimentReport
from dmrun.reports.sweep.leaderboard_blocks import LeaderboardReport
from dmrun.runner.meta.baseline_comparison import (
    BASELINE_METHOD,
    compare_stored_method_with_baseline,
)
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.utils.errors import format_count

MAX_SUMMARY_EXPERIMENT_COUNT = 4
MAX_SUMMARY_HYPOTHESIS_COUNT = 3
MAX_LISTED_CLASSIFIER_COUNT = 8

METHOD_TITLES = {
    "thesis": "The thesis's meta-learner",
    "neighbours": "The weighted nearest-neighbour meta-learner",
    "estimator": "The `[meta]` estimator",
}
METRIC_TITLES = {metric.column: metric.title for metric in METRICS.values()}
# The singular and plural verb for each verdict on a hypothesis.
HYPOTHESIS_VERBS = {
    "holds": ("holds", "hold"),
    "fails": ("fails", "fail"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
}
PAIRED_TEST_PHRASES = {
    "better": "is significantly better than",
    "worse": "is significantly worse than",
    "inconclusive": "is not significantly different from",
}


def format_sweep_summary(
    snapshot: StoreSnapshot,
    experiment_reports: list[ExperimentReport],
    leaderboard_report: LeaderboardReport | None = None,
) -> list[str]:
    """Summarize a sweep's hypotheses, meta-learning, paired tests and classifier ranks.

    Parameters
    ----------
    snapshot : StoreSnapshot
        The store, restricted to the sweep.
    experiment_reports : list of ExperimentReport
        The sweep's experiments. Those on files are summarized before those on generated data.
    leaderboard_report : LeaderboardReport, optional
        It is summarized if it has published classifiers.

    Returns
    -------
    list of str
        Paragraphs; empty if there is nothing to summarize.
    """
    ranking_paragraphs = [
        _format_ranking(
            f"In experiment {report.name}, over {report.format_sample_size()},",
            report.metric.title,
            report.ranking,
        )
        for report in sorted(experiment_reports, key=lambda report: not report.uses_files)
        if report.ranking is not None
    ]
    return [
        *_format_hypotheses(snapshot),
        *_format_meta_learning(snapshot),
        *_format_leaderboard(leaderboard_report),
        *_format_paired_tests(snapshot),
        *ranking_paragraphs[:MAX_SUMMARY_EXPERIMENT_COUNT],
    ]


def _format_hypotheses(snapshot: StoreSnapshot) -> Iterator[str]:
    rows = fetch_rows(snapshot, "SELECT claim, verdict FROM findings")
    if not rows:
        return
    if len(rows) == 1:
        [(statement, verdict)] = rows
        singular_verb, _ = HYPOTHESIS_VERBS[verdict]
        yield f"The hypothesis “{statement}” {singular_verb}."
        return

    verdict_counts = Counter(verdict for _, verdict in rows)
    clauses = []
    for verdict, (singular_verb, plural_verb) in HYPOTHESIS_VERBS.items():
        count = verdict_counts[verdict]
        clauses.append(f"{count or 'none'} {plural_verb if count > 1 else singular_verb}")
    yield f"Of the {len(rows)} hypotheses, {format_truncated_list(clauses)}."

    rejected_statements = [f"“{statement}”" for statement, verdict in rows if verdict == "fails"]
    if 0 < len(rejected_statements) <= MAX_SUMMARY_HYPOTHESIS_COUNT:
        yield f"The results contradict {format_truncated_list(rejected_statements)}."


def _format_meta_learning(snapshot: StoreSnapshot) -> Iterator[str]:
    """Compare each meta-learner with the baseline that predicts each classifier's mean error."""
    # The figures are read from the table that the report shows, so that the two cannot differ.
    correlations = dict(
        fetch_rows(snapshot, "SELECT method, pearson FROM meta_scores WHERE split = 'held_out'")
    )
    for method, title in METHOD_TITLES.items():
        comparison = compare_stored_method_with_baseline(snapshot, method)
        if comparison.family_count < 2:
            continue
        correlation = correlations[method]
        baseline_correlation = correlations[BASELINE_METHOD]
        verb = "outperforms" if correlation > baseline_correlation else "underperforms"
        paragraph = (
            f"{title} {verb} the baseline, which predicts each classifier's mean error for "
            f"every dataset. Averaged over {comparison.family_count:,} held-out families of "
            "datasets, the correlation of predicted with observed errors is "
            f"{format_correlation(correlation)}, against "
            f"{format_correlation(baseline_correlation)} for the baseline."
        )
        if not comparison.is_significant:
            paragraph += " The difference is not statistically significant."
        yield paragraph


def _format_paired_tests(snapshot: StoreSnapshot) -> Iterator[str]:
    tests = snapshot.fetch_dataframe(
        """SELECT * REPLACE (classifier || if(published, $mark, '') AS classifier,
                             against || if(against_published, $mark, '') AS against) FROM tests""",
        {"mark": PUBLISHED_MARK},
    )
    grouped_tests = tests.groupby(["test", "metric", "against"], sort=False)
    for (_, metric_column, reference_name), rows in grouped_tests:
        sentences = []
        tested_rows = rows[rows.n > 0]
        if len(tested_rows):
            sentences.append(_format_verdicts(tested_rows, metric_column, reference_name))
        failure_counts = {reference_name: rows.against_failures.max()}
        failure_counts |= dict(zip(rows.classifier, rows.failures))
        sentences += [
            f"{name} failed on {format_count(int(count), 'dataset')}, and its tests exclude the "
            "failed results."
            for name, count in failure_counts.items()
            if pd.notna(count) and count
        ]
        yield _append_published_note(" ".join(sentences))


def _format_verdicts(rows: pd.DataFrame, metric_column: str, reference_name: str) -> str:
    """Describe the `rows` of one test in the view ``tests``."""
    clauses = []
    for verdict, phrase in PAIRED_TEST_PHRASES.items():
        names = rows.classifier[rows.verdict == verdict]
        if len(names):
            clauses.append(f"{phrase} {format_truncated_list(names, MAX_LISTED_CLASSIFIER_COUNT)}")
    sample_size = format_count(int(rows.n.max()), "independent dataset")
    if rows.n.min() < rows.n.max():
        sample_size = f"{rows.n.min():,} to {sample_size}"
    metric_title = " or ".join(METRIC_TITLES[column] for column in metric_column.split(", "))
    return (
        f"By {metric_title} over {sample_size}, {reference_name} "
        f"{'; it '.join(clauses)} (Wilcoxon signed-rank test with Holm's correction)."
    )


def _format_leaderboard(report: LeaderboardReport | None) -> Iterator[str]:
    if report is None or report.ranking is None or not report.published_names:
        return
    marked_names = {name: name + PUBLISHED_MARK for name in report.published_names}
    ranking = report.ranking._replace(mean_ranks=report.ranking.mean_ranks.rename(marked_names))
    scope = f"Over {report.format_sample_size()},"
    text = _format_ranking(scope, report.metric_title, ranking)
    yield _append_published_note(text)


def _append_published_note(text: str) -> str:
    return f"{text} {PUBLISHED_NOTE}" if PUBLISHED_MARK in text else text


def _format_ranking(scope: str, metric_title: str, ranking: FriedmanTestResult) -> str:
    if ranking.p_value > SIGNIFICANCE_LEVEL:
        return (
            f"{scope} the classifiers do not differ significantly in {metric_title} "
            f"(Friedman test, {format_p_value(ranking.p_value)})."
        )
    ranks = ranking.mean_ranks.sort_values(kind="stable")
    best_rank = ranks.iloc[0]
    best_names = ranks.index[ranks == best_rank]
    worse_names = ranks.index[ranks - best_rank > ranking.critical_difference]
    if len(worse_names):
        name_list = format_truncated_list(worse_names, MAX_LISTED_CLASSIFIER_COUNT)
        comparison = f"significantly better than {name_list}"
    else:
        comparison = "but no pairwise difference is significant"
    verb = "ranks" if len(best_names) == 1 else "rank"
    return (
        f"{scope} {format_truncated_list(best_names)} {verb} first by {metric_title}, {comparison}."
    )
