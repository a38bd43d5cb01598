"""Input, output and summary text that ``select-features`` and ``select-rows`` share."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dmrun.datasets.data_warnings import report_data_warnings
from dmrun.datasets.dataset import Dataset
from dmrun.datasets.loading import build_dataset, load_table, report_dataset_notices
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.paths import get_dataset_name, resolve_dataset_path
from dmrun.datasets.remote.session import use_download_session
from dmrun.datasets.result_notes import format_estimate
from dmrun.datasets.table import RawTable
from dmrun.datasets.writers import (
    TABLE_SUFFIXES,
    validate_output_path,
    write_table_in_source_format,
)
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.model_selection.evaluation import STRONG_IMBALANCE_FRACTION
from dmrun.learning.options import EvaluationOptions, MetricName
from dmrun.utils.errors import prefix_errors
from dmrun.utils.progress import Progress


class SelectionReport(NamedTuple):
    """The result of a selection command.

    Attributes
    ----------
    records : list of dict
        The rows of the output table.
    sentences : list of str
        A summary of the selection and of its effect on the metric.
    """

    records: list[dict[str, Any]]
    sentences: list[str]


def load_selection_input(
    source: str,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    output_path: Path | None,
    progress: Progress,
) -> tuple[RawTable, Dataset]:
    """Validate the output path, then load a dataset and report its notices.

    Parameters
    ----------
    source : str
        A file path, or the name of a bundled dataset.
    column_options : ColumnOptions
    evaluation_options : EvaluationOptions
    output_path : Path or None
        The file that the command will write. It must not be an input file.
    progress : Progress
        Receives the notices.

    Returns
    -------
    table : RawTable
        The unparsed table, from which the output is written.
    dataset : Dataset
    """
    with use_download_session(progress):
        with prefix_errors(source):
            input_names = filter(None, (source, column_options.test))
            input_paths = list(map(resolve_dataset_path, input_names))
        if output_path:
            validate_output_path(output_path, TABLE_SUFFIXES, input_paths)
        with prefix_errors(source):
            table, column_options = load_table(source, column_options=column_options)
            dataset = build_dataset(get_dataset_name(source), table, column_options)
    report_dataset_notices(dataset, progress)
    report_data_warnings(dataset, evaluation_options, progress)
    return table, dataset


def describe_selection_effect(
    neighbour_count: int, scores_before: Scores, scores_after: Scores, metric_name: MetricName
) -> list[str]:
    """Describe how a selection changes the scores of a k-nearest-neighbours classifier.

    Parameters
    ----------
    neighbour_count : int
        The classifier's number of neighbours.
    scores_before, scores_after : Scores
        Its cross-validated scores without and with the selection.
    metric_name : MetricName
        The metric to report.

    Returns
    -------
    list of str
        Sentences. For the error on strongly imbalanced classes, they add the balanced error.
    """
    metric = METRICS[metric_name]
    value_before = getattr(scores_before, metric.column)
    text_before = "undefined" if value_before is None else f"{value_before:.3f}"
    sentences = [
        f"The {neighbour_count}-NN {metric.title} is {text_before} without selection. With "
        f"selection inside each training fold, it is {format_estimate(scores_after, metric)}."
    ]
    if metric_name == "error" and scores_before.majority_error <= 1 - STRONG_IMBALANCE_FRACTION:
        sentences.append(
            "The balanced error, which weights all classes equally, changes from "
            f"{scores_before.balanced_error:.3f} to {scores_after.balanced_error:.3f}."
        )
    return sentences


def write_table_subset(
    table: RawTable,
    output_path: Path,
    *,
    column_indices: list[int] | None = None,
    row_indices: np.ndarray | None = None,
) -> None:
    """Write the `column_indices` and `row_indices` of `table`; None selects all of them."""
    if column_indices is None:
        column_indices = list(range(len(table.column_names)))
    subset = pa.table(
        [table.columns[index] for index in column_indices],
        names=[table.column_names[index] for index in column_indices],
    )
    if row_indices is not None:
        subset = subset.take(row_indices)
    write_table_in_source_format(table, subset, output_path)
