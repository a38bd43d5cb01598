"""``dmrun explain``: the expected performance of the best model, and the properties behind it."""

from dataclasses import dataclass

from dmrun.commands.common.alternative_estimate import report_alternative_estimate
from dmrun.datasets.data_warnings import report_data_warnings
from dmrun.datasets.dataset import Dataset
from dmrun.diagnostics import PROPERTIES, ExplanationContext
from dmrun.diagnostics.diagnosis import Diagnosis, compute_diagnosis
from dmrun.diagnostics.registry import list_property_measures
from dmrun.diagnostics.text.formatting import format_boolean, format_measure_value
from dmrun.diagnostics.text.property_sentences import format_property_result
from dmrun.diagnostics.text.summary import format_summary
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.options import EvaluationOptions
from dmrun.measures import MEASURES, MeasureContext
from dmrun.runner.execution.computation import build_problem
from dmrun.runner.execution.jit_warmup import build_warmup_units
from dmrun.runner.execution.local_executor import configure_in_process_execution
from dmrun.runner.jobs.work_units import build_measure_unit
from dmrun.utils.notices import Notice
from dmrun.utils.progress import Progress
from dmrun.utils.records import Record

OUTPUT_COLUMNS = ["dataset", "property", "found", "value", "low", "high", "columns", "sentence"]
# A terminal prints the sentences, which name the features, below the table.
DISPLAY_COLUMNS = ["dataset", "property", "found", "value", "low", "high", "measures"]

# The measures are only descriptive, so they are computed on a sample within these limits.
MIN_SAMPLE_ROW_COUNT = 200
MAX_SAMPLE_ROW_COUNT = 2000
MAX_SAMPLE_CELL_COUNT = 500_000


@dataclass(frozen=True)
class Explanation:
    """The result of ``explain`` for one dataset. It holds no models.

    Attributes
    ----------
    dataset : Dataset
        The explained dataset.
    diagnosis : Diagnosis
        The blend's performance, and the results of the property tests.
    measure_values : dict of str to float or None
        The measures that describe the properties; None if undefined.
    warnings : list of Notice
        The data warnings that were reported.
    """

    dataset: Dataset
    diagnosis: Diagnosis
    measure_values: dict[str, float | None]
    warnings: list[Notice]

    @property
    def sentences(self) -> list[str]:
        """The paragraphs of the summary."""
        return format_summary(self.diagnosis)

    def build_records(self) -> list[Record]:
        """Return a record with `OUTPUT_COLUMNS` for each property."""
        features = self.dataset.features
        return [
            {
                "dataset": self.dataset.name,
                "property": name,
                "found": result.found,
                "value": result.value,
                "low": result.low,
                "high": result.high,
                "columns": list(
                    dict.fromkeys(features[index].source_name for index in result.feature_indices)
                ),
                "sentence": format_property_result(self.diagnosis, name),
            }
            for name, result in self.diagnosis.property_results.items()
        ]

    def build_display_records(self) -> list[Record]:
        """Return a record with `DISPLAY_COLUMNS` for each property."""
        records = self.build_records()
        for record in records:
            record["found"] = format_boolean(record["found"])
            record["measures"] = self._format_property_measures(record["property"])
        return records

    def build_measure_records(self) -> list[Record]:
        """Return a record for each measure that describes each property."""
        return [
            {
                "dataset": self.dataset.name,
                "property": property_name,
                "measure": measure_name,
                "value": self.measure_values[measure_name],
            }
            for property_name in self.diagnosis.property_results
            for measure_name in PROPERTIES[property_name].measure_names
        ]

    def _format_property_measures(self, property_name: str) -> str:
        texts = []
        for measure_name in PROPERTIES[property_name].measure_names:
            value = self.measure_values[measure_name]
            if value is not None:
                texts.append(f"{measure_name} {format_measure_value(value)}")
        return ", ".join(texts)


def explain_dataset(
    dataset: Dataset, options: EvaluationOptions, progress: Progress
) -> Explanation:
    """Cross-validate the blend, and run every property test.

    Parameters
    ----------
    dataset : Dataset
        The dataset to explain.
    options : EvaluationOptions
        The metric, folds and seed.
    progress : Progress
        Receives the stages and the data warnings.

    Returns
    -------
    Explanation
    """
    explanation, _ = explain_dataset_with_context(dataset, options, progress)
    return explanation


def explain_dataset_with_context(
    dataset: Dataset, options: EvaluationOptions, progress: Progress
) -> tuple[Explanation, ExplanationContext]:
    """Run `explain_dataset`, and also return the context that caches its models."""
    warmup_units = [
        *build_warmup_units("blend", "knn", "gmm_full"),
        *(build_measure_unit(name) for name in list_property_measures()),
    ]
    with configure_in_process_execution(progress, warmup_units):
        warnings = report_data_warnings(dataset, options, progress)
        progress.set_stage(f"Cross-validating the blend on {dataset.name}")
        context = ExplanationContext(build_problem(dataset, options), dataset.source_row_numbers)
        diagnosis = compute_diagnosis(context, progress)
        warnings += report_alternative_estimate(
            CLASSIFIERS["blend"], diagnosis.blend_scores, dataset, options, progress
        )
        progress.set_stage("Computing measures")
        measure_values = _compute_property_measures(dataset, context.problem)
    return Explanation(dataset, diagnosis, measure_values, warnings), context


def _compute_property_measures(
    dataset: Dataset, problem: CrossValidationProblem
) -> dict[str, float | None]:
    row_count = max(MIN_SAMPLE_ROW_COUNT, MAX_SAMPLE_CELL_COUNT // len(dataset.features))
    sample = dataset.draw_stratified_sample(min(row_count, MAX_SAMPLE_ROW_COUNT), problem.seed)
    encoded_sample = sample.encode_features(problem.options.measure_scale)[0]
    measure_context = MeasureContext(encoded_sample, seed=problem.seed, weighting=problem.weighting)
    return {name: MEASURES[name](measure_context).value for name in list_property_measures()}
