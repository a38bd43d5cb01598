"""The computed values from which a dataset report is rendered."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.result_notes import format_result_notes
from dmrun.diagnostics import ExplanationContext
from dmrun.diagnostics.diagnosis import Diagnosis
from dmrun.diagnostics.model_inspection import ModelInspection
from dmrun.learning.classifiers import CLASSIFIERS, sort_classifier_names
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.search_result import SearchResult
from dmrun.utils.notices import Notice
from dmrun.utils.progress import Progress


class ClassifierResult(NamedTuple):
    """A classifier's `scores` and `note`, as ``dmrun evaluate`` reports them."""

    scores: Scores
    note: str | None


@dataclass(frozen=True)
class DatasetReportData:
    """Everything that a dataset report shows. It holds no models, so rendering trains none.

    Attributes
    ----------
    dataset : Dataset
        The reported dataset.
    diagnosis : Diagnosis
        The result of ``explain``.
    warnings : list of Notice
        The data warnings.
    inspection : ModelInspection
        Further statistics of the blend.
    classifier_results : dict of str to ClassifierResult
        The result of every classifier.
    projections : dict of str to DataFrame
        The result of `compute_projections`.
    property_measure_values : dict of str to float or None
        The measures that describe the properties.
    measure_records : list of dict
        The records of ``dmrun measure``, each with a ``description``.
    measured_row_count : int
        The size of the sample on which `measure_records` were computed.
    """

    dataset: Dataset
    diagnosis: Diagnosis
    warnings: list[Notice]
    inspection: ModelInspection
    classifier_results: dict[str, ClassifierResult]
    projections: dict[str, pd.DataFrame]
    property_measure_values: dict[str, float | None]
    measure_records: list[dict[str, Any]]
    measured_row_count: int


def evaluate_classifiers(
    dataset: Dataset, context: ExplanationContext, progress: Progress
) -> dict[str, ClassifierResult]:
    """Tune and cross-validate every classifier, reusing the searches of the blend's members.

    Parameters
    ----------
    dataset : Dataset
        The dataset of `context`.
    context : ExplanationContext
        Provides the problem and the cached searches.
    progress : Progress
        Receives a stage for each classifier.

    Returns
    -------
    dict of str to ClassifierResult
    """
    results = {}
    for name in sort_classifier_names(CLASSIFIERS):
        progress.set_stage(f"Cross-validating {name}")
        if name == context.blend_result.classifier_spec.name:
            evaluation = context.blend_result.evaluation
        else:
            evaluation = SearchResult(
                CLASSIFIERS[name], context.full_problem, search_cache=context.search_cache
            ).evaluation
        note = format_result_notes(evaluation, dataset, context.metric)
        results[name] = ClassifierResult(evaluation.scores, note)
    return results
