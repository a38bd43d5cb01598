"""The final steps of a sweep: meta-learning, statistical tests, the database and the report."""

from typing import Any, NamedTuple

from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.store.writer import StoreWriter
from dmrun.runner.sweep.spec import SweepSpec, read_stored_specs
from dmrun.runner.sweep.tables.meta import MetaLearningSpec
from dmrun.utils.progress import Progress

Records = list[dict[str, Any]]


class SweepSummary(NamedTuple):
    """One sweep's rows of the summary views, without the ``sweep`` column.

    Attributes
    ----------
    status : list of dict
        The counts of completed, failed and pending results.
    meta_scores : list of dict
        The scores of the meta-learners.
    comparisons : list of dict
        The comparisons between sets of measures.
    tests : list of dict
        The paired tests between classifiers.
    leaderboard : list of dict
        The classifiers' mean ranks, ratings and loss ratios.
    """

    status: Records
    meta_scores: Records
    comparisons: Records
    tests: Records
    leaderboard: Records


def postprocess_sweep(
    writer: StoreWriter,
    sweep_name: str,
    progress: Progress,
    *,
    meta_tables: dict[str, Records] | None = None,
) -> SweepSummary:
    """Update a sweep's derived tables if they are stale, and write the database and the report.

    Parameters
    ----------
    writer : StoreWriter
        The open store.
    sweep_name : str
        The sweep to process.
    progress : Progress
        Receives stages and notices.
    meta_tables : dict, optional
        A result of `compute_meta_tables`, to store instead of that of the sweep file's ``[meta]``.
        The other derived tables are then recomputed even if they are up to date.

    Returns
    -------
    SweepSummary
    """
    with writer.open_snapshot(sweep_name) as snapshot:
        spec = read_stored_specs(snapshot)[sweep_name]
        fingerprint = _compute_result_fingerprint(snapshot)
        if meta_tables is None and writer.read_derived_fingerprint(sweep_name) != fingerprint:
            meta_tables = compute_meta_tables(snapshot, spec, spec.meta, progress)
        if meta_tables is not None:
            writer.delete_derived_tables(sweep_name)
            writer.write_derived_tables(sweep_name, meta_tables)
        elif writer.store_paths.report_path.exists():
            summary = read_summary(snapshot)
            writer.finalize_store()
            return summary

    if meta_tables is not None:
        # Hypotheses can query the meta-learning tables, so they need a snapshot that has those.
        with writer.open_snapshot(sweep_name) as snapshot:
            tables = _compute_statistics_tables(snapshot, sweep_name, spec, progress)
        writer.write_derived_tables(sweep_name, tables)
    publish_store(writer, progress)
    writer.write_derived_fingerprint(sweep_name, fingerprint)
    with writer.open_snapshot(sweep_name) as snapshot:
        return read_summary(snapshot)


def publish_store(writer: StoreWriter, progress: Progress) -> None:
    """Write the database and the report of the store that `writer` has open."""
    progress.set_stage("Writing results.duckdb")
    writer.finalize_store()
    _write_report(writer, progress)


def _compute_result_fingerprint(snapshot: StoreSnapshot) -> str:
    """Return a string that changes with the numbers of completed, failed and replaced results."""
    _, rows = snapshot.fetch_columns_and_rows(
        "SELECT sum(done), sum(failed), (SELECT count(fallback) FROM errors) FROM status"
    )
    return repr(rows)


def compute_meta_tables(
    snapshot: StoreSnapshot, spec: SweepSpec, meta_spec: MetaLearningSpec | None, progress: Progress
) -> dict[str, Records]:
    """Run the meta step `meta_spec`, if any, on the sweep `spec` that `snapshot` shows."""
    if meta_spec is None:
        return {}
    from dmrun.runner.meta.sweep_evaluation import evaluate_meta_learning

    progress.set_stage("Tuning the meta-learners")
    return evaluate_meta_learning(snapshot, spec.model_copy(update={"meta": meta_spec}), progress)


def _compute_statistics_tables(
    snapshot: StoreSnapshot, sweep_name: str, spec: SweepSpec, progress: Progress
) -> dict[str, Records]:
    # Deferred, because these import matplotlib, which an up-to-date sweep does not need.
    from dmrun.reports.statistics.hypotheses import evaluate_hypotheses
    from dmrun.reports.statistics.leaderboard import build_leaderboard
    from dmrun.reports.statistics.paired_tests import run_paired_tests
    from dmrun.runner.meta.instance_space import build_map_tables

    progress.set_stage("Running statistical tests")
    tables = build_map_tables(snapshot) | {"tests": list(run_paired_tests(snapshot, spec))}
    if leaderboard := build_leaderboard(snapshot, spec):
        tables["leaderboard"] = leaderboard.to_records()
    if spec.finding:
        tables["findings"] = evaluate_hypotheses(snapshot, sweep_name, spec.finding, progress)
    return tables


def _write_report(writer: StoreWriter, progress: Progress) -> None:
    # Deferred, because this imports matplotlib.
    from dmrun.reports.sweep.store_report import build_store_report

    page = build_store_report(writer.store_paths.directory, progress)
    writer.write_report(page.render_html())


def read_summary(snapshot: StoreSnapshot) -> SweepSummary:
    """Read the summary views of the sweep that `snapshot` shows."""

    def read_view(view_name: str) -> Records:
        return snapshot.fetch_records(f"SELECT * EXCLUDE (sweep) FROM {view_name}")

    return SweepSummary(
        status=read_view("status"),
        meta_scores=read_view("meta_scores"),
        comparisons=read_view("comparisons"),
        tests=read_view("tests"),
        leaderboard=read_view("leaderboard"),
    )
