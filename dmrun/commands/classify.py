"""``dmrun classify``: predict labels for new rows, with a saved or a newly trained model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dmrun.commands.train import (
    describe_model_performance,
    resolve_training_classifier,
    train_model,
    wrap_estimator_errors,
)
from dmrun.datasets.column_matching import find_target_index
from dmrun.datasets.dataset import InputSchema, SourceLayout
from dmrun.datasets.inference_input import (
    describe_out_of_distribution_values,
    describe_unseen_classes,
    extract_labelled_rows,
    parse_inference_rows,
)
from dmrun.datasets.loading import load_inference_table, load_single_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.paths import expand_glob_pattern, get_dataset_name, resolve_dataset_path
from dmrun.datasets.readers.decoding import TextEncoding
from dmrun.datasets.remote.session import use_download_session
from dmrun.datasets.result_notes import format_estimate
from dmrun.datasets.table import RawTable, compute_row_numbers
from dmrun.datasets.writers import (
    TABLE_SUFFIXES,
    validate_output_path,
    write_table_in_source_format,
)
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.model_selection.evaluation import evaluate_on_test_data
from dmrun.learning.models.pipeline import ClassPredictions
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.preprocessing.feature_table import FeatureTable
from dmrun.runner.execution.local_executor import configure_in_process_execution
from dmrun.runner.ids import derive_file_seed
from dmrun.serialization.model_artifact import ModelArtifact
from dmrun.serialization.model_file import is_model_file, read_model
from dmrun.utils.errors import format_count, prefix_errors
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress


@dataclass(frozen=True, kw_only=True)
class ClassifyRequest:
    """The arguments of ``dmrun classify``, apart from the shared options.

    Attributes
    ----------
    training_source : str
        A labelled dataset, or a model file.
    inference_source : str
        The rows to classify.
    classifier : str, optional
        The classifier to train; by default, the blend.
    raw : bool, default=False
        Pass the features to a custom estimator as an unencoded DataFrame.
    include_probabilities : bool, default=False
        Add a probability column for each class.
    output_path : Path, optional
        Where to write the input table with the prediction columns appended.
    """

    training_source: str
    inference_source: str
    classifier: str | None = None
    raw: bool = False
    include_probabilities: bool = False
    output_path: Path | None = None


def classify_rows(
    request: ClassifyRequest,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    progress: Progress,
) -> pa.Table:
    """Load or train a model, and predict a label for each new row.

    Parameters
    ----------
    request : ClassifyRequest
    column_options : ColumnOptions
    evaluation_options : EvaluationOptions
        If the model is loaded from a file, only ``encoding`` may differ from its default.
    progress : Progress
        Receives stages and notices.

    Returns
    -------
    pyarrow.Table
        The 1-based ``row`` number, the identifier columns, ``label`` and any probabilities. An
        empty input row has a row with a null label.
    """
    with use_download_session(progress):
        return _classify(request, column_options, evaluation_options, progress)


def _classify(
    request: ClassifyRequest,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    progress: Progress,
) -> pa.Table:
    artifact = None
    with prefix_errors(request.training_source):
        training_path = resolve_dataset_path(expand_glob_pattern(request.training_source)[0])
        if is_model_file(training_path):
            _reject_training_options(request, column_options, evaluation_options)
            artifact = read_model(training_path)
    stored_notices = []
    if artifact is not None:
        stored_notices = _get_stored_notices(artifact)
        table, features = _load_inference_input(
            request,
            artifact.input_schema,
            training_path,
            column_options,
            progress,
            (artifact.estimator_params or {}).get("encoding"),
        )
    else:
        spec = resolve_training_classifier(
            request.classifier or "blend", evaluation_options, raw=request.raw
        )
        dataset = load_single_dataset(request.training_source, column_options, progress)
        # Load the new rows first, so that invalid input fails before the slow training step.
        table, features = _load_inference_input(
            request, dataset.input_schema, training_path, column_options, progress
        )
        with wrap_estimator_errors(spec.name):
            artifact = train_model(spec, dataset, evaluation_options, progress)

    progress.set_stage("Classifying")
    with configure_in_process_execution(progress), wrap_estimator_errors(artifact.classifier_name):
        predictions = artifact.model.predict(features)
        for message in describe_model_performance(artifact, "classified with"):
            progress.report_notice(Notice.info(NoticeCode.MODEL_PERFORMANCE, message))
        for notice in stored_notices:
            progress.report_notice(notice.add_source("in training"))
        source_name = get_dataset_name(request.inference_source)
        for notice in _check_constant_predictions(predictions, artifact):
            progress.report_notice(notice.add_source(source_name))
        for notice in _score_labelled_rows(table, features, predictions, artifact):
            progress.report_notice(notice.add_source(source_name))

    layout = artifact.input_schema.source_layout
    labels = pa.array(artifact.class_names).take(predictions.labels)
    probability_columns = {}
    if request.include_probabilities:
        probability_columns = _build_probability_columns(predictions, artifact.class_names)
    if request.output_path:
        label_column_name = f"predicted {layout.column_names[layout.target_index]}"
        output_columns = {label_column_name: labels, **probability_columns}
        _write_predictions(table, output_columns, request.output_path)
    return _build_result_table(table, layout, {"label": labels, **probability_columns})


def _get_stored_notices(artifact: ModelArtifact) -> list[Notice]:
    """Return the warnings about a saved model's estimate, or all notices if none is marked."""
    if artifact.estimate_warnings is None:
        return [Notice.info(NoticeCode.MODEL_PERFORMANCE, message) for message in artifact.notices]
    return artifact.build_warning_notices()


def _reject_training_options(
    request: ClassifyRequest, column_options: ColumnOptions, evaluation_options: EvaluationOptions
) -> None:
    has_training_options = (
        request.classifier
        or request.raw
        or replace(column_options, encoding=None) != ColumnOptions()
        or evaluation_options != EvaluationOptions(folds=None)
    )
    if has_training_options:
        raise InputError(
            f"this model is already trained, so only {format_option('probabilities')}, "
            f"{format_option('encoding')}, {format_option('output')} and "
            f"{format_option('format')} apply. Pass the other options to `dmrun train`."
        )


def _load_inference_input(
    request: ClassifyRequest,
    input_schema: InputSchema,
    training_path: Path,
    column_options: ColumnOptions,
    progress: Progress,
    training_encoding: str | None = None,
) -> tuple[RawTable, FeatureTable]:
    """Read and parse the new rows, validate the output path, and report the notices."""
    source = request.inference_source
    with prefix_errors(source):
        if is_model_file(resolve_dataset_path(source)):
            raise InputError(
                "expected rows to classify, but got a model file. Pass the model as the first "
                "argument and the rows as the second."
            )
        encoding = TextEncoding(column_options.encoding, legacy=training_encoding)
        table = load_inference_table(source, input_schema, encoding)
        features = parse_inference_rows(table, input_schema)
    if request.output_path:
        input_paths = [training_path]
        input_paths += [
            resolve_dataset_path(name) for name in (source, column_options.test) if name
        ]
        validate_output_path(request.output_path, TABLE_SUFFIXES, input_paths)
    for notice in (*table.notices, *describe_out_of_distribution_values(features, input_schema)):
        progress.report_notice(notice.add_source(get_dataset_name(source)))
    return table, features


def _check_constant_predictions(
    predictions: ClassPredictions, artifact: ModelArtifact
) -> Iterator[Notice]:
    """Yield a warning if there are several rows and all have the same predicted label."""
    if len(predictions.labels) > 1 and np.ptp(predictions.labels) == 0:
        label = artifact.class_names[predictions.labels[0]]
        yield Notice.warning(
            NoticeCode.CONSTANT_PREDICTIONS,
            f"the predicted label is {label!r} for every row. Use "
            f"{format_option('probabilities')} to rank the rows, or train with "
            f"{format_option('metric', 'balanced')} to increase the weight of minority classes",
            label=label,
        )


def _score_labelled_rows(
    table: RawTable, features: FeatureTable, predictions: ClassPredictions, artifact: ModelArtifact
) -> Iterator[Notice]:
    """Yield the model's score on the rows of `table` that have a target value, if any do."""
    target_index = find_target_index(table, artifact.input_schema)
    if target_index is None:
        return
    test_data = extract_labelled_rows(table, target_index, features, artifact)
    if test_data is None:
        return
    unseen_class_message = describe_unseen_classes(test_data, artifact)
    if unseen_class_message:
        yield Notice.warning(NoticeCode.UNSEEN_CLASSES, unseen_class_message)

    row_count = len(test_data.labels)
    if row_count != len(predictions.labels):
        predictions = artifact.model.predict(test_data)
    metric = METRICS[artifact.options.metric]
    seed = derive_file_seed(artifact.options.seed)
    scores = evaluate_on_test_data(
        test_data, predictions.labels, predictions.probabilities, metric, artifact.scores, seed
    ).scores
    yield Notice.info(
        NoticeCode.NEW_ROWS_SCORED,
        f"the {metric.title} on its {format_count(row_count, 'labelled row')} is "
        f"{format_estimate(scores, metric)}",
        row_count=row_count,
        value=getattr(scores, metric.column),
        baseline=scores.baseline,
    )


def _build_probability_columns(
    predictions: ClassPredictions, class_names: tuple[str, ...]
) -> dict[str, pa.Array]:
    return {
        f"p_{name}": pa.array(predictions.probabilities[:, class_names.index(name)])
        for name in sorted(class_names)
    }


def _write_predictions(
    table: RawTable, prediction_columns: dict[str, pa.Array], output_path: Path
) -> None:
    combined_table = RawTable(
        [*table.column_names, *prediction_columns], [*table.columns, *prediction_columns.values()]
    )
    arrow_table = pa.table(combined_table.columns, names=combined_table.column_names)
    write_table_in_source_format(table, arrow_table, output_path)


def _build_result_table(
    table: RawTable, layout: SourceLayout, prediction_columns: dict[str, pa.Array]
) -> pa.Table:
    """Combine the row numbers, the identifier columns of `table` and `prediction_columns`."""
    identifier_columns = {}
    if table.has_header:
        identifier_names = {layout.column_names[i].casefold() for i in layout.identifier_indices}
        reserved_names = ("row", *prediction_columns)
        identifier_columns = {
            name: table.columns[index]
            for index, name in enumerate(table.column_names)
            if name and name.casefold() in identifier_names and name not in reserved_names
        }
    result = pa.table(identifier_columns | prediction_columns)

    # The reader skips empty rows. Restore them as nulls, so that the output aligns with the file.
    row_indices = np.arange(table.row_count)
    row_numbers = compute_row_numbers(row_indices, table.empty_row_offsets)
    take_indices = np.full(row_numbers.max(initial=0), -1)
    take_indices[row_numbers - 1] = row_indices
    result = result.take(pa.array(take_indices, mask=take_indices < 0))
    return result.add_column(0, "row", pa.array(np.arange(len(take_indices)) + 1))
