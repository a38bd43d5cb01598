"""``dmrun select-rows``: removal of mislabelled rows and of redundant rows."""

from pathlib import Path

import numpy as np

from dmrun.commands.common.selection_io import (
    SelectionReport,
    describe_selection_effect,
    load_selection_input,
    write_table_subset,
)
from dmrun.datasets.option_types import ColumnOptions, RowSelectionMethod
from dmrun.learning.options import EvaluationOptions
from dmrun.runner.execution.computation import build_problem
from dmrun.runner.execution.local_executor import configure_in_process_execution
from dmrun.selection.effect_prediction import predict_selection_effects
from dmrun.selection.instance_selection import evaluate_row_selection, select_problem_rows
from dmrun.utils.progress import Progress

# `evaluate_row_selection` scores the 1-NN classifier.
NEIGHBOUR_COUNT = 1


def run_select_rows(
    source: str,
    method: RowSelectionMethod,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    output_path: Path | None,
    progress: Progress,
) -> SelectionReport:
    """Select rows, and cross-validate the selection.

    Parameters
    ----------
    source : str
        A file path, or the name of a bundled dataset.
    method : {"edit", "condense", "both"}
        The instance selection method.
    column_options : ColumnOptions
    evaluation_options : EvaluationOptions
    output_path : Path or None
        Where to write the selected rows.
    progress : Progress
        Receives stages and notices.

    Returns
    -------
    SelectionReport
        One record for each class, with the keys ``class``, ``rows`` and ``kept``.
    """
    table, dataset = load_selection_input(
        source, column_options, evaluation_options, output_path, progress
    )
    with configure_in_process_execution(progress):
        problem = build_problem(dataset, evaluation_options)
        selected_indices = select_problem_rows(problem, method, progress)
        progress.set_stage("Cross-validating the selection")
        scores_before, scores_after = evaluate_row_selection(problem, method)
        predicted_effects = predict_selection_effects(dataset, evaluation_options.seed)
    if output_path:
        if column_options.split is not None and dataset.test_data is not None:
            # All test rows are written, because removing any would bias the test error downward.
            removed_indices = np.delete(dataset.source_row_indices, selected_indices)
            output_indices = np.setdiff1d(np.arange(table.row_count), removed_indices)
        else:
            output_indices = dataset.source_row_indices[selected_indices]
        write_table_subset(table, output_path, row_indices=output_indices)

    class_counts = np.bincount(dataset.labels)
    selected_counts = np.bincount(dataset.labels[selected_indices])
    records = [
        {"class": name, "rows": row_count, "kept": selected_count}
        for name, row_count, selected_count in zip(
            dataset.class_names, class_counts, selected_counts
        )
    ]
    sentences = [f"Selected {len(selected_indices):,} of {len(dataset.labels):,} rows."]
    sentences += describe_selection_effect(
        NEIGHBOUR_COUNT, scores_before, scores_after, evaluation_options.metric
    )
    sentences += [
        effect.description
        for effect in predicted_effects
        if effect.accuracy > effect.baseline_accuracy
    ]
    return SelectionReport(records, sentences)
