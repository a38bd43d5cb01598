"""``dmrun report``: writing the HTML report of a store or of a dataset."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.writers import validate_output_path
from dmrun.learning.options import EvaluationOptions
from dmrun.reports.page import ReportPage, sanitize_file_name
from dmrun.reports.sweep.store_report import build_store_report
from dmrun.runner.execution.local_executor import configure_in_process_execution
from dmrun.runner.store.paths import StorePaths
from dmrun.utils.atomic_files import open_atomic
from dmrun.utils.progress import Progress

if TYPE_CHECKING:
    from dmrun.reports.dataset.report_data import DatasetReportData

HTML_SUFFIXES = (".html", ".htm")


def write_store_report(
    store: str | os.PathLike[str],
    output_path: Path | None,
    figure_directory: Path | None,
    progress: Progress,
) -> Path:
    """Write the report of every sweep in a store.

    Parameters
    ----------
    store : path-like
        The store's directory.
    output_path : Path or None
        The HTML file to write; by default, ``report.html`` in the store.
    figure_directory : Path or None
        If given, every chart is also saved there as SVG and PDF, and the leaderboard's tables as
        CSV, Markdown and LaTeX.
    progress : Progress
        Receives the stages and notices.

    Returns
    -------
    Path
        The file that was written.
    """
    store_paths = StorePaths(store)
    store_paths.check_format_version()
    if output_path is None:
        output_path = store_paths.display_path.expanduser() / store_paths.report_path.name
    validate_output_path(output_path, HTML_SUFFIXES)
    _save_page(build_store_report(store, progress), output_path, figure_directory)
    return output_path


def write_dataset_report(
    dataset: Dataset,
    options: EvaluationOptions,
    output_path: Path | None,
    figure_directory: Path | None,
    progress: Progress,
) -> Path:
    """Write the report of one dataset.

    Parameters
    ----------
    dataset : Dataset
        The dataset to explain.
    options : EvaluationOptions
        The metric, folds and seed.
    output_path : Path or None
        The HTML file to write; by default, ``NAME-report.html`` in the working directory.
    figure_directory : Path or None
        If given, every chart is also saved there as SVG and PDF.
    progress : Progress
        Receives the stages and notices.

    Returns
    -------
    Path
        The file that was written.
    """
    from dmrun.reports.dataset.dataset_page import build_dataset_page

    if output_path is None:
        output_path = Path(f"{sanitize_file_name(dataset.name)}-report.html")
    validate_output_path(output_path, HTML_SUFFIXES)
    report_data = compute_dataset_report_data(dataset, options, progress)
    progress.set_stage("Rendering the report")
    _save_page(build_dataset_page(report_data), output_path, figure_directory)
    return output_path


def compute_dataset_report_data(
    dataset: Dataset, options: EvaluationOptions, progress: Progress
) -> "DatasetReportData":
    """Train every model and compute every value for the report of `dataset` under `options`."""
    # Deferred, because a store's report needs none of these modules.
    from dmrun.commands.explain import explain_dataset_with_context
    from dmrun.commands.measure import describe_measure, measure_datasets
    from dmrun.diagnostics.model_inspection import inspect_model
    from dmrun.reports.dataset.projections import compute_projections
    from dmrun.reports.dataset.report_data import DatasetReportData, evaluate_classifiers
    from dmrun.runner.meta.atlas.tables import MAX_MEASURED_ROW_COUNT

    explanation, context = explain_dataset_with_context(dataset, options, progress)
    sample = dataset.draw_stratified_sample(MAX_MEASURED_ROW_COUNT, options.seed)
    measure_options = EvaluationOptions(scale=options.scale, seed=options.seed)
    measure_records = [
        record | {"description": describe_measure(record["measure"])}
        for record in measure_datasets([sample], measure_options, progress)
    ]
    with configure_in_process_execution(progress):
        classifier_results = evaluate_classifiers(dataset, context, progress)
        progress.set_stage("Inspecting the blend")
        inspection = inspect_model(context)
        projections = compute_projections(dataset)
    return DatasetReportData(
        dataset=dataset,
        diagnosis=explanation.diagnosis,
        warnings=explanation.warnings,
        inspection=inspection,
        classifier_results=classifier_results,
        projections=projections,
        property_measure_values=explanation.measure_values,
        measure_records=measure_records,
        measured_row_count=len(sample.labels),
    )


def _save_page(page: ReportPage, output_path: Path, figure_directory: Path | None) -> None:
    with open_atomic(output_path) as file:
        file.write(page.render_html().encode())
    if figure_directory:
        page.save_figures(figure_directory)
