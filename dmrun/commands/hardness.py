"""``dmrun hardness``: the instance hardness of each row."""

from dataclasses import replace

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.diagnostics.statistics.suspect_labels import compute_out_of_fold_probabilities
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.model_selection.splits import get_dependence_groups
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.search_result import SearchResult
from dmrun.measures import MeasureContext
from dmrun.measures.complexity.instance_hardness import (
    HARDNESS_PASS_COUNT,
    compute_instance_hardness,
)
from dmrun.runner.execution.computation import build_problem
from dmrun.runner.execution.jit_warmup import build_warmup_units
from dmrun.runner.execution.local_executor import configure_in_process_execution
from dmrun.utils.progress import Progress


def compute_hardness_columns(
    dataset: Dataset, options: EvaluationOptions, progress: Progress
) -> dict[str, np.ndarray]:
    """Compute the hardness measures and the out-of-fold prediction of every labelled row.

    Parameters
    ----------
    dataset : Dataset
    options : EvaluationOptions
        Provides the scaling, the distance metric and the seed.
    progress : Progress
        Advances as rows are processed.

    Returns
    -------
    dict of ndarray of shape (n_samples,)
        The output columns by name. ``row`` is the 1-based number of the data row in the source.
    """
    row_count = len(dataset.labels)
    step_count = HARDNESS_PASS_COUNT * row_count
    progress.set_stage("Computing instance hardness")
    progress.start(step_count, step_count)
    encoded_dataset, _ = dataset.encode_features(options.measure_scale)
    context = MeasureContext(encoded_dataset, distance=options.distance)
    distances = context.get_pairwise_distances()
    distances.on_rows_processed = lambda count: progress.advance(count, count)
    with configure_in_process_execution(progress, build_warmup_units("blend")):
        hardness_columns = compute_instance_hardness(context)
        progress.set_stage("Computing out-of-fold probabilities")
        probabilities = _predict_out_of_fold(dataset, options.seed)

    class_names = np.array(dataset.class_names, object)
    return {
        "row": dataset.source_row_numbers,
        "label": class_names[dataset.labels],
        **hardness_columns,
        "label_probability": probabilities[np.arange(row_count), dataset.labels],
        "likely_label": class_names[probabilities.argmax(axis=1)],
    }


def _predict_out_of_fold(dataset: Dataset, seed: int) -> np.ndarray:
    """Return each row's class probabilities from a blend that was not trained on that row."""
    # Forward validation never tests the earliest rows, so time blocks are held out as groups.
    grouped_dataset = replace(dataset, times=None, groups=get_dependence_groups(dataset))
    problem = build_problem(grouped_dataset, EvaluationOptions(folds=None, seed=seed))
    search = SearchResult(CLASSIFIERS["blend"], problem)
    probabilities = compute_out_of_fold_probabilities(search.trials, len(dataset.labels))
    # On a very large dataset the blend uses a sample, so its final model can predict other rows.
    unsampled_indices = np.flatnonzero(np.isnan(probabilities[:, 0]))
    if len(unsampled_indices):
        predictions = search.final_model.predict(dataset.take_rows(unsampled_indices))
        probabilities[unsampled_indices] = predictions.probabilities
    return probabilities
