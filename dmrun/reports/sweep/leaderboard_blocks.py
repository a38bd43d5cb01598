"""The report's leaderboard, table of scores, critical difference diagram and plots of time."""

from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from dmrun.diagnostics.text.formatting import format_p_value, format_truncated_list
from dmrun.reports.charts.labels import PUBLISHED_MARK, PUBLISHED_NOTE
from dmrun.reports.charts.palette import Palette
from dmrun.reports.charts.ranking_plots import build_critical_difference_chart, build_pareto_chart
from dmrun.reports.page import ReportBlock
from dmrun.reports.statistics.leaderboard import Leaderboard
from dmrun.reports.statistics.ranks import FriedmanTestResult, run_friedman_test
from dmrun.reports.statistics.score_table import build_score_table
from dmrun.reports.table_export import TableExport
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.utils.errors import format_count
from dmrun.utils.records import Record
from dmrun.utils.table_formats import BoldText

# The table of scores has a row for each classifier if there are more than this, and fewer sources.
MAX_CLASSIFIER_COLUMN_COUNT = 8
GAP_COLUMNS = ["failures", "fallbacks", "missing"]
TEXT_BY_OUTCOME = {"failure": "failed", "fallback": "fallback", "missing": "\u2013"}
TIME_LABELS = {"fit_seconds": "Seconds to tune and fit", "predict_seconds": "Seconds to predict"}


class LeaderboardReport:
    """Builds the report blocks of a leaderboard.

    Parameters
    ----------
    snapshot : StoreSnapshot
        The store, restricted to the sweep.
    spec : SweepSpec
        The sweep.
    leaderboard : Leaderboard
        Its leaderboard.
    palette : Palette
        The styles of the page's classifiers.

    Attributes
    ----------
    published_names : set of str
        The classifiers that were not run here.
    """

    def __init__(
        self, snapshot: StoreSnapshot, spec: SweepSpec, leaderboard: Leaderboard, palette: Palette
    ) -> None:
        self.leaderboard = leaderboard
        self._snapshot = snapshot
        self._spec = spec
        self._palette = palette
        self._table = leaderboard.table
        self.published_names = set(self._table.classifier[self._table.published])
        self._note = PUBLISHED_NOTE if self.published_names else ""

    @cached_property
    def ranking(self) -> FriedmanTestResult | None:
        """The Friedman test, or None with only one family."""
        ranks = self.leaderboard.family_ranks.rename(columns=self._table.classifier)
        return run_friedman_test(ranks) if len(ranks) > 1 else None

    @property
    def metric_title(self) -> str:
        """The names of the metrics that the sources have."""
        titles = dict.fromkeys(scores.metric.title for scores in self.leaderboard.sources)
        return " or ".join(titles)

    def format_sample_size(self) -> str:
        """Format the number of families, with their noun."""
        return format_count(len(self.leaderboard.family_ranks), "independent dataset")

    def build_blocks(self) -> list[ReportBlock]:
        """Return the blocks of the section."""
        return [
            self._build_leaderboard_block(),
            *self._iterate_diagram_blocks(),
            self._build_score_block(),
            *self._iterate_time_blocks(),
        ]

    def _format_name(self, name: str) -> str:
        return name + PUBLISHED_MARK if name in self.published_names else name

    def _build_leaderboard_block(self) -> ReportBlock:
        table = self._table
        reference = self._format_name(table.reference.iloc[0])
        cells = pd.DataFrame(
            {
                "classifier": table.classifier.map(self._format_name),
                "mean rank": _format_estimates(table, "mean_rank", decimals=2),
                "Elo": _format_estimates(table, "elo", decimals=0),
                f"loss ratio to {reference}": _format_estimates(table, "ratio", decimals=3),
            }
            | {name: table[name].astype(str) for name in GAP_COLUMNS if table[name].any()}
        )
        records = pd.DataFrame(self.leaderboard.to_records())
        return ReportBlock(
            title="Leaderboard",
            paragraphs=list(self._iterate_leaderboard_paragraphs()),
            table=cells,
            table_export=TableExport("leaderboard", cells, records, self._note),
            sql="FROM leaderboard",
        )

    def _iterate_leaderboard_paragraphs(self) -> Iterator[str]:
        leaderboard = self.leaderboard
        yield (
            f"By {self.metric_title}, over {self.format_sample_size()} of "
            f"{format_truncated_list(leaderboard.experiments)}. The brackets are 95% bootstrap "
            "intervals over those datasets. The loss ratio is a geometric mean, and lower is "
            "better."
        )
        if self.published_names:
            yield (
                f"{PUBLISHED_NOTE} Only datasets with a published score are included, and each "
                "pair is compared on the splits that both have."
            )
        if any(
            scores.has_fold_splits and not self._spec.resolve_options(scores.experiment).inner_folds
            for scores in leaderboard.sources
        ):
            yield (
                "Without `inner_folds`, the classifiers that were run here were tuned on the folds "
                "that score them, which favours them, and some score only a sample of a large file."
            )
        if self._table[GAP_COLUMNS].any(axis=None):
            yield (
                "The last columns count the datasets with a failure, a fallback or no score. A "
                "failure or a missing score ranks last. A ratio omits the missing scores."
            )
        if leaderboard.pending_source_count:
            count_text = format_count(leaderboard.pending_source_count, "dataset")
            yield f"The pending repeats of {count_text} are excluded for every classifier."

    def _iterate_diagram_blocks(self) -> Iterator[ReportBlock]:
        ranking = self.ranking
        if ranking is None:
            return
        caption = (
            "A thick line joins classifiers whose mean ranks differ by at most Nemenyi's critical "
            f"difference (CD) at 0.05. The Friedman statistic is {ranking.statistic:.1f} "
            f"({format_p_value(ranking.p_value)})."
        )
        chart = build_critical_difference_chart(
            ranking.mean_ranks, ranking.critical_difference, self._palette, self.published_names
        )
        yield ReportBlock("Critical difference diagram", [caption], [chart])

    def _build_score_block(self) -> ReportBlock:
        records = build_score_table(self._snapshot, self.leaderboard)
        names = [self._format_name(name) for name in self._table.classifier]
        texts = pd.Series(list(map(_format_score, records.to_dict("records"))), dtype=object)
        grid = texts.to_numpy().reshape(-1, len(names))
        cells = pd.DataFrame(grid, self._format_source_labels(), names, dtype=object)
        corner_label = "dataset"
        if len(names) > max(MAX_CLASSIFIER_COLUMN_COUNT, len(cells)):
            cells = cells.transpose()
            corner_label = "classifier"
        cells.insert(0, corner_label, cells.index, allow_duplicates=True)
        caption = (
            f"The mean {self.metric_title} ± the standard deviation over the folds, on the splits "
            "that all the classifiers have. The best unrounded mean is in bold."
        )
        return ReportBlock(
            title="Scores by dataset",
            paragraphs=[f"{caption} {self._note}".strip()],
            table=cells,
            table_export=TableExport("scores", cells, records, self._note),
        )

    def _format_source_labels(self) -> list[str]:
        """Name each source, with its experiment and metric if they are needed to identify it."""
        sources = self.leaderboard.sources
        has_duplicates = len({scores.source for scores in sources}) < len(sources)
        has_several_metrics = len({scores.metric.column for scores in sources}) > 1
        return [
            (f"{scores.experiment}: " if has_duplicates else "")
            + scores.source
            + (f" ({scores.metric.title})" if has_several_metrics else "")
            for scores in sources
        ]

    def _iterate_time_blocks(self) -> Iterator[ReportBlock]:
        charts = []
        for is_published, rows in self._table.groupby("published"):
            title = "Published, on other hardware" if is_published else "Run here"
            for column, label in TIME_LABELS.items():
                timed_rows = rows[rows[column] > 0]
                if len(timed_rows) > 1:
                    charts.append(
                        build_pareto_chart(
                            timed_rows, column, self._palette, title=title, x_label=label
                        )
                    )
        caption = (
            "Each time is the median over the datasets. No classifier is both faster and better "
            "than one on the Pareto front. Vertical lines are 95% intervals."
        )
        if self.published_names:
            caption += " Published times are from other hardware, so they are plotted separately."
        if charts:
            yield ReportBlock("Elo against time", [caption], charts)


def _format_estimates(table: pd.DataFrame, column: str, *, decimals: int) -> pd.Series:
    """Format each value of `column`, with its interval if it has one."""

    def format_estimate(row: pd.Series) -> str:
        if pd.isna(row[column]):
            return TEXT_BY_OUTCOME["missing"]
        value, low, high = (
            f"{row[column + suffix]:.{decimals}f}" for suffix in ("", "_low", "_high")
        )
        is_reference = column == "ratio" and row.classifier == row.reference
        return (
            value if is_reference or pd.isna(row[f"{column}_low"]) else f"{value} [{low}, {high}]"
        )

    return table.apply(format_estimate, axis=1)


def _format_score(record: Record) -> str:
    """Format a `record` of `build_score_table`."""
    if record["outcome"] != "scored":
        return TEXT_BY_OUTCOME[record["outcome"]]
    text = " ± ".join(f"{record[key]:.3f}" for key in ("mean", "sd") if pd.notna(record[key]))
    return BoldText(text) if record["best"] else text
