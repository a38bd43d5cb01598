"""The tables that a sweep stores with a result: trials, row predictions and instance hardness."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.learning.classifiers.nested_validation import NestedResult
from dmrun.learning.metrics.registry import Metric
from dmrun.learning.model_selection.labelled_data import LabelledData
from dmrun.learning.model_selection.trials import TrialSummary, format_params_json
from dmrun.learning.search_result import SearchResult
from dmrun.measures import MeasureContext
from dmrun.measures.complexity.instance_hardness import compute_instance_hardness
from dmrun.runner.result import DetailTable

# Hardness compares every pair of rows, so a larger dataset is subsampled to this size.
MAX_HARDNESS_ROWS = 20_000


def build_trial_table(trials: Sequence[TrialSummary], metric: Metric) -> DetailTable:
    """Build the table ``trials``, with the value of `metric` for each of `trials`."""
    return {
        "settings": [format_params_json(trial.params) for trial in trials],
        "value": metric.to_loss(np.array([trial.loss for trial in trials])),
        "chosen": np.array([trial.is_best for trial in trials], bool),
        "dropped": np.array([trial.is_pruned for trial in trials], bool),
        "failure": [trial.failure for trial in trials],
        "fold": np.array([trial.fold for trial in trials], float),
        "number": np.array([trial.number for trial in trials], float),
    }


def build_prediction_table(
    search_result: SearchResult | NestedResult, class_names: Sequence[str]
) -> DetailTable:
    """Build the table ``row_predictions``.

    Parameters
    ----------
    search_result : SearchResult or NestedResult
        A search on a `Dataset`.
    class_names : sequence of str
        The classes of the source dataset, including any that a transform removed.

    Returns
    -------
    DetailTable
        The out-of-fold predictions of the best trial or, if the dataset has test data, the final
        model's predictions for it. Labels and probability columns index `class_names`.
    """
    history = search_result.trials
    held_out = history.held_out
    dataset = cast(Dataset, history.problem.labelled_data)
    scored_data: LabelledData = dataset.test_data or dataset
    if dataset.test_data is None:
        y = held_out.y
        row_indices = held_out.row_indices
        row_numbers: np.ndarray | None = dataset.source_row_numbers[row_indices]
        predicted_labels = history.best_trial.predicted_labels
        probabilities = history.compute_probabilities(history.best_trial)
        fold_sizes = [fold.stop - fold.start for fold in held_out.split_slices]
    else:
        assert isinstance(search_result, SearchResult)
        y = scored_data.labels
        row_indices = np.arange(len(y))
        row_numbers = scored_data.test_row_numbers
        predicted_labels, probabilities = search_result.test_predictions
        fold_sizes = [len(y)]

    class_indices = _find_class_indices(scored_data.class_names, class_names)
    padded_probabilities = np.zeros((len(y), len(class_names)))
    padded_probabilities[:, class_indices[: held_out.class_count]] = probabilities
    weights = scored_data.sample_weights
    return {
        "row": row_numbers,
        "fold": np.repeat(np.arange(len(fold_sizes)) + 1, fold_sizes),
        "label": class_indices[y],
        "predicted": class_indices[predicted_labels],
        "probabilities": padded_probabilities,
        "weight": np.ones(len(y)) if weights is None else weights[row_indices],
    }


def build_hardness_table(
    dataset: Dataset, context: MeasureContext, class_names: Sequence[str]
) -> DetailTable:
    """Build the table ``hardness``.

    Parameters
    ----------
    dataset : Dataset
        The rows to describe.
    context : MeasureContext
        The encoded form of `dataset`.
    class_names : sequence of str
        The classes of the source dataset, which the labels index.

    Returns
    -------
    DetailTable
        One row for each row of `dataset`.
    """
    labels = _find_class_indices(dataset.class_names, class_names)[dataset.labels]
    hardness_columns = compute_instance_hardness(context)
    return {"row": dataset.source_row_numbers, "label": labels, **hardness_columns}


def _find_class_indices(class_names: Sequence[str], all_class_names: Sequence[str]) -> np.ndarray:
    return np.array([all_class_names.index(name) for name in class_names])
