"""``dmrun select-features``: greedy selection of the features that separate the classes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dmrun.commands.common.selection_io import (
    SelectionReport,
    describe_selection_effect,
    load_selection_input,
    write_table_subset,
)
from dmrun.datasets.dataset import SourceLayout
from dmrun.datasets.option_types import ColumnOptions
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.options import EvaluationOptions
from dmrun.runner.execution.computation import build_problem
from dmrun.runner.execution.local_executor import configure_in_process_execution
from dmrun.selection.evaluation import evaluate_selection, select_all
from dmrun.selection.feature_selection import (
    FeatureSearchConfig,
    build_measure_context,
    select_features,
    select_problem_features,
)
from dmrun.utils.progress import Progress

NEIGHBOUR_COUNT = 5
MAX_EVALUATION_ROW_COUNT = 5000


def run_select_features(
    source: str,
    search_config: FeatureSearchConfig,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    output_path: Path | None,
    progress: Progress,
) -> SelectionReport:
    """Select features, and cross-validate the selection.

    Parameters
    ----------
    source : str
        A file path, or the name of a bundled dataset.
    search_config : FeatureSearchConfig
        The criterion, the search direction and the number of features.
    column_options : ColumnOptions
    evaluation_options : EvaluationOptions
    output_path : Path or None
        Where to write the selected features, with the target, identifier and split columns.
    progress : Progress
        Receives stages and notices.

    Returns
    -------
    SelectionReport
        Its records have the keys ``rank``, ``feature`` and ``criterion``.
    """
    table, dataset = load_selection_input(
        source, column_options, evaluation_options, output_path, progress
    )
    with configure_in_process_execution(progress):
        problem = build_problem(dataset, evaluation_options)
        steps = select_problem_features(problem, search_config, progress)
        progress.set_stage("Cross-validating the selection")
        scores_before, scores_after = _evaluate_feature_selection(problem, search_config)
    if output_path:
        feature_indices = [step.feature_index for step in steps]
        column_indices = _get_output_column_indices(dataset.source_layout, feature_indices)
        write_table_subset(table, output_path, column_indices=column_indices)

    records = [
        {
            "rank": rank,
            "feature": dataset.features[step.feature_index].name,
            "criterion": step.criterion_value,
        }
        for rank, step in enumerate(steps, start=1)
    ]
    sentences = [f"Selected {len(steps)} of {len(dataset.features)} features."]
    sentences += describe_selection_effect(
        NEIGHBOUR_COUNT, scores_before, scores_after, evaluation_options.metric
    )
    return SelectionReport(records, sentences)


def _get_output_column_indices(layout: SourceLayout, feature_indices: list[int]) -> list[int]:
    column_indices = {layout.feature_indices[index] for index in feature_indices}
    column_indices.add(layout.target_index)
    column_indices.update(layout.identifier_indices, layout.split_column_indices)
    return sorted(column_indices)


def _evaluate_feature_selection(
    problem: CrossValidationProblem, search_config: FeatureSearchConfig
) -> tuple[Scores, Scores]:
    """Return the k-NN scores without selection, and with selection inside each training fold."""

    def select_in_fold(view: SplitView, training_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        all_rows, all_columns = select_all(view, training_mask)
        context = build_measure_context(view, training_mask)
        if context.class_count <= 1:
            return all_rows, all_columns
        fold_config = search_config
        if search_config.feature_count:
            # The encoded data of a fold can have fewer features than `feature_count`.
            available_count = len(np.unique(context.dataset.source_feature_indices))
            feature_count = min(search_config.feature_count, available_count)
            fold_config = replace(search_config, feature_count=feature_count)
        steps = select_features(context, fold_config, Progress())
        feature_indices = [step.feature_index for step in steps]
        return all_rows, np.isin(view.source_feature_indices, feature_indices)

    return evaluate_selection(problem, select_in_fold, NEIGHBOUR_COUNT, MAX_EVALUATION_ROW_COUNT)
