"""The report on the sweeps in a store, which is built from the store alone."""

import textwrap
from collections.abc import Iterator
from typing import Any

from dmrun.diagnostics.text.formatting import format_interval
from dmrun.reports.charts.palette import Palette
from dmrun.reports.page import HypothesisResult, ReportBlock, ReportPage, ReportSection
from dmrun.reports.queries import (
    count_incomplete_datasets,
    fetch_column,
    fetch_rows,
    load_report_query,
)
from dmrun.reports.statistics.hypotheses import find_query_string_literals
from dmrun.reports.statistics.leaderboard import build_leaderboard
from dmrun.reports.sweep.experiment_blocks import ExperimentReport
from dmrun.reports.sweep.figures import build_figure_block
from dmrun.reports.sweep.leaderboard_blocks import LeaderboardReport
from dmrun.reports.sweep.measure_blocks import (
    build_instance_space_blocks,
    build_measure_correlation_blocks,
    build_measure_weight_blocks,
)
from dmrun.reports.sweep.summary_text import format_sweep_summary
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.sweep.spec import SweepSpec, read_stored_specs
from dmrun.runner.sweep.tables.analysis import FigureSpec
from dmrun.utils.errors import format_count

MAX_EXPERIMENT_COUNT = 20
MAX_INCOMPLETE_EXPERIMENT_WARNING_COUNT = 3
COMPARISON_CAPTION = (
    "`difference` is the score of `measure_set` minus that of `baseline`. It is significant if "
    "`low` to `high` excludes 0, which requires that it exceed what shuffled measures achieve."
)


def build_store_page(snapshot: StoreSnapshot) -> ReportPage:
    """Build one page for all sweeps in `snapshot`, which is left restricted to the last sweep."""
    specs = read_stored_specs(snapshot)
    palette = Palette(
        fetch_column(snapshot, "SELECT DISTINCT name FROM units WHERE kind = 'classifier'")
    )
    page = ReportPage(title=f"Sweep report: {', '.join(specs) or 'empty store'}", has_index=True)
    if not specs:
        page.warnings.append("This store contains no sweep. Run `dmrun sweep quick` to add one.")
    tuning_blocks = _build_separate_tuning_blocks(snapshot, palette)
    for sweep_name, spec in specs.items():
        snapshot.restrict_to_sweep(sweep_name)
        report = _SweepReport(snapshot, spec, palette)
        prefix = f"{sweep_name}: " if len(specs) > 1 else ""
        page.summary += [prefix + paragraph for paragraph in report.format_summary()]
        page.warnings += [prefix + paragraph for paragraph in report.format_warnings()]
        for title, blocks in report.build_sections().items():
            page.sections.append(ReportSection(prefix + title, blocks, file_prefix=prefix))
    page.sections.append(ReportSection("Other runs of dmrun tune", tuning_blocks))
    return page


def _build_separate_tuning_blocks(snapshot: StoreSnapshot, palette: Palette) -> list[ReportBlock]:
    """Tabulate the results that ``dmrun tune`` stored beside those of the sweeps."""
    blocks = []
    for view, title in {"meta_scores": "Scores", "comparisons": "Comparisons"}.items():
        sql = f"FROM {view} WHERE sweep NOT IN (SELECT sweep FROM sweeps)"
        figure_spec = FigureSpec(title=title, sql=sql, kind="table")
        blocks.append(build_figure_block(snapshot, figure_spec, palette))
    return [block for block in blocks if block.table is not None]


class _SweepReport:
    """Builds the text and sections of the sweep `spec`, to which `snapshot` is restricted."""

    def __init__(self, snapshot: StoreSnapshot, spec: SweepSpec, palette: Palette) -> None:
        self.snapshot = snapshot
        self.spec = spec
        self.palette = palette
        status = snapshot.fetch_dataframe("SELECT * EXCLUDE (sweep) FROM status")
        self.status = status.set_index("experiment").reindex(list(spec.experiment)).fillna(0)
        evaluated_names = set(fetch_column(snapshot, "SELECT DISTINCT experiment FROM errors"))
        experiment_names = [name for name in spec.experiment if name in evaluated_names]
        self.experiment_reports = [
            ExperimentReport(snapshot, spec, name, palette)
            for name in experiment_names[:MAX_EXPERIMENT_COUNT]
        ]
        leaderboard = build_leaderboard(snapshot, spec)
        self.leaderboard_report = None
        # The leaderboard replaces the ranks of its experiments if it adds published classifiers.
        self.ranked_reports = self.experiment_reports
        if leaderboard is not None:
            self.leaderboard_report = LeaderboardReport(snapshot, spec, leaderboard, palette)
            if self.leaderboard_report.published_names:
                self.ranked_reports = [
                    report
                    for report in self.experiment_reports
                    if report.name not in leaderboard.experiments
                ]

    def format_summary(self) -> list[str]:
        """Return the opening paragraphs, starting with any pending or failed results."""
        done_count = int(self.status.done.sum())
        failed_count = int(self.status.failed.sum())
        pending_count = int(self.status.pending.sum())
        paragraphs = format_sweep_summary(
            self.snapshot, self.ranked_reports, self.leaderboard_report
        )
        if failed_count or pending_count:
            total_text = format_count(done_count + failed_count + pending_count, "result")
            status_text = (
                f"This sweep is incomplete: {total_text} planned, {pending_count:,} pending and "
                f"{failed_count:,} failed."
            )
            return [status_text, *paragraphs]
        return paragraphs or [f"This sweep is complete, with {format_count(done_count, 'result')}."]

    def format_warnings(self) -> Iterator[str]:
        """Yield a paragraph for each incomplete experiment, and each derived view that is empty."""
        incomplete_status = self.status[self.status.pending + self.status.failed > 0]
        for name, row in incomplete_status[:MAX_INCOMPLETE_EXPERIMENT_WARNING_COUNT].iterrows():
            pending_text = format_count(int(row.pending), "pending result")
            yield f"Experiment {name} has {pending_text}, and {int(row.failed):,} failed."
        omitted_count = len(incomplete_status) - MAX_INCOMPLETE_EXPERIMENT_WARNING_COUNT
        if omitted_count > 0:
            yield f"The overview lists {format_count(omitted_count, 'more incomplete experiment')}."

        is_requested_by_view = {
            "meta_scores": bool(self.spec.meta),
            "findings": bool(self.spec.finding),
            "tests": bool(self.spec.test),
            "leaderboard": bool(self.spec.leaderboard or self.spec.baseline),
        }
        for view_name, is_requested in is_requested_by_view.items():
            if is_requested and not fetch_rows(self.snapshot, f"FROM {view_name}"):
                yield (
                    f"The view `{view_name}` is empty. It is computed at the end of a run in which "
                    "its datasets are complete."
                )

    def build_sections(self) -> dict[str, list[ReportBlock]]:
        """Return the blocks of each section, by title."""
        figure_blocks = {
            name: self._build_figure_block(figure_spec)
            for name, figure_spec in self.spec.figure.items()
        }
        metric_blocks = {
            report.name: report.build_metric_block() for report in self.experiment_reports
        }
        return {
            "Hypotheses": self._build_hypothesis_blocks(figure_blocks, metric_blocks),
            "Leaderboard": self.leaderboard_report.build_blocks()
            if self.leaderboard_report
            else [],
            "Paired tests": self._build_paired_test_blocks(),
            "Data warnings": self._build_table_blocks(
                load_report_query("data_warnings"),
                caption="These warnings can affect the validity of the errors on each dataset.",
            ),
            "Figures": list(figure_blocks.values()),
            "Meta-learning": self._build_meta_learning_blocks(),
            "Classifier performance": list(metric_blocks.values()),
            "Classifier ranks": self._build_rank_blocks(),
            "Measures and errors": [
                *build_instance_space_blocks(self.snapshot, self.palette),
                *build_measure_correlation_blocks(self.snapshot, self.palette),
            ],
            "Overview": [self._build_overview_block()],
            "Failures and compute time": [self._build_failure_block(), self._build_time_block()],
            "Reproducibility": self._build_reproducibility_blocks(),
        }

    def _build_figure_block(self, figure_spec: FigureSpec) -> ReportBlock:
        return build_figure_block(self.snapshot, figure_spec, self.palette)

    def _build_table_blocks(
        self, sql: str, *, title: str = "", caption: str = ""
    ) -> list[ReportBlock]:
        """Return one block with the rows of `sql`, or no block if there are none."""
        figure_spec = FigureSpec(title=title, sql=sql, kind="table", caption=caption)
        block = self._build_figure_block(figure_spec)
        return [] if block.table is None else [block]

    def _build_hypothesis_blocks(
        self, figure_blocks: dict[str, ReportBlock], metric_blocks: dict[str, ReportBlock]
    ) -> list[ReportBlock]:
        results = []
        for record in self.snapshot.fetch_records("FROM findings"):
            hypothesis = self.spec.finding[record["finding"]]
            if hypothesis.figure:
                linked_block: ReportBlock | None = figure_blocks[hypothesis.figure]
            else:
                # Link to the metric of the first experiment that the query names.
                literals = find_query_string_literals(hypothesis)
                candidates = (block for name, block in metric_blocks.items() if name in literals)
                linked_block = next(candidates, None)
            statement = hypothesis.claim
            if hypothesis.section:
                statement += f" ({hypothesis.section})"
            sql = textwrap.dedent(hypothesis.sql).strip()
            evidence = _format_evidence(record)
            results.append(
                HypothesisResult(record["verdict"], statement, evidence, sql, linked_block)
            )
        caption = (
            "A hypothesis holds if the 95% confidence interval (CI) of its effect is above 0, and "
            "fails if it is below 0. n is the number of independent samples; all repeats and "
            "transforms of one file count as one sample."
        )
        return [ReportBlock(paragraphs=[caption], hypotheses=results)] if results else []

    def _build_paired_test_blocks(self) -> list[ReportBlock]:
        caption = (
            "Each row is a Wilcoxon signed-rank test between the first and the second classifier "
            "of `comparison`, on the `n` independent datasets that both finished. `p_holm` is the "
            "p-value after Holm's correction for multiple comparisons."
        )
        return self._build_table_blocks(load_report_query("paired_tests"), caption=caption)

    def _build_meta_learning_blocks(self) -> list[ReportBlock]:
        scores_caption = (
            "Each score is a mean over families of datasets. `mean_profile` and `best_fixed` are "
            "baselines that ignore the measures, and predict each classifier's mean error. In the "
            "`held_out` split, the scored dataset is excluded from all tuning."
        )
        score_blocks = self._build_table_blocks(
            "SELECT * EXCLUDE (sweep) FROM meta_scores", title="Scores", caption=scores_caption
        )
        comparison_blocks = self._build_table_blocks(
            "SELECT * EXCLUDE (sweep) FROM comparisons",
            title="Comparison of measure subsets",
            caption=COMPARISON_CAPTION,
        )
        weight_blocks = build_measure_weight_blocks(self.snapshot, self.palette)
        return [*score_blocks, *weight_blocks, *comparison_blocks]

    def _build_rank_blocks(self) -> list[ReportBlock]:
        incomplete_counts = count_incomplete_datasets(self.snapshot)
        return [
            report.build_ranks_block(incomplete_counts.get(report.name, 0))
            for report in self.ranked_reports
        ]

    def _build_overview_block(self) -> ReportBlock:
        descriptions = [experiment.description for experiment in self.spec.experiment.values()]
        table = self.status.assign(description=descriptions).round({"seconds": 1}).reset_index()
        return ReportBlock(paragraphs=[self.spec.description], table=table)

    def _build_failure_block(self) -> ReportBlock:
        blocks = self._build_table_blocks(load_report_query("failures"), title="Failures")
        return blocks[0] if blocks else ReportBlock("Failures", ["No result failed."])

    def _build_time_block(self) -> ReportBlock:
        caption = (
            "Seconds in worker processes. Shared computation is attributed to the first classifier "
            "or measure that needed it."
        )
        sql = load_report_query("compute_time")
        return self._build_figure_block(
            FigureSpec(title="Compute time", kind="bars", sql=sql, caption=caption)
        )

    def _build_reproducibility_blocks(self) -> list[ReportBlock]:
        blocks = self._build_table_blocks(load_report_query("runs"), title="Runs")
        caption = (
            "To reproduce the sweep, save this file next to its data files and run the last "
            "`dmrun sweep` command above. `dmrun report --figures DIR` saves every figure as SVG "
            "and PDF, and the leaderboard's tables as CSV, Markdown and LaTeX."
        )
        latest_text_sql = "SELECT sweep_text FROM runs ORDER BY started DESC LIMIT 1"
        for sweep_text in fetch_column(self.snapshot, latest_text_sql):
            blocks.append(ReportBlock("Sweep file", [caption], code_listing=sweep_text))
        return blocks


def _format_evidence(record: dict[str, Any]) -> str:
    """Format the effect, interval and sample size of a `record` of the view ``findings``."""
    effect_name = record["effect_of"] or "Effect"
    if record["effect"] is None:
        return f"{effect_name}: no value."
    format_effect = "{:.3g}".format
    text = f"{effect_name}: {format_effect(record['effect'])}"
    if record["low"] is not None:
        text += f" (95% CI {format_interval(record['low'], record['high'], format_effect)})"
    text += f", n = {record['n']:,}"
    if record["n_unfinished"]:
        text += f"; {format_count(record['n_unfinished'], 'incomplete dataset')} excluded"
    return f"{text}."
