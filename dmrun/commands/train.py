"""``dmrun train``: tune a classifier, train it on all rows, and save the model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dmrun.commands.common.alternative_estimate import report_alternative_estimate
from dmrun.commands.common.arguments import ClassifierLike
from dmrun.datasets.data_warnings import UNRELIABLE_SPLIT_CODES, report_data_warnings
from dmrun.datasets.dataset import Dataset
from dmrun.datasets.loading import load_single_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.paths import expand_glob_pattern, resolve_dataset_path
from dmrun.datasets.result_notes import format_estimate, format_result_notes
from dmrun.learning.classifiers import CLASSIFIERS, TunableClassifier
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.models.estimator_adapter import format_failure_reason
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.preprocessing.class_labels import infer_class_labels
from dmrun.learning.search_result import SearchResult
from dmrun.runner.execution.computation import build_problem
from dmrun.runner.execution.jit_warmup import build_warmup_units
from dmrun.runner.execution.local_executor import configure_in_process_execution
from dmrun.runner.plugins.estimators import resolve_single_classifier
from dmrun.serialization.estimator_params import convert_column_options, encode_estimator_params
from dmrun.serialization.model_artifact import ModelArtifact
from dmrun.serialization.model_file import check_model_path, write_model
from dmrun.utils.errors import format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode, Severity
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress

MAX_LISTED_MEMBER_COUNT = 9
# The data warnings that quote training rows, which the users of a model must not be shown.
_ROW_VALUE_CODES = (NoticeCode.EXTREME_OUTLIERS,)


def resolve_training_classifier(
    classifier: ClassifierLike, options: EvaluationOptions, *, raw: bool = False
) -> TunableClassifier:
    """Resolve the one classifier to train.

    Parameters
    ----------
    classifier : str or estimator
        A built-in name, a ``"file:name"`` reference or an estimator object.
    options : EvaluationOptions
    raw : bool, default=False
        Pass the features to a custom estimator as an unencoded DataFrame.

    Returns
    -------
    TunableClassifier

    Raises
    ------
    InputError
        If `options` has a time limit and the classifier is not the blend.
    """
    spec = resolve_single_classifier(classifier, raw)
    if options.time_limit and not spec.member_names:
        raise InputError(
            f"{format_option('time_limit', options.time_limit)} requires the classifier 'blend', "
            f"but got {spec.name!r}."
        )
    return spec


def train_model(
    spec: TunableClassifier,
    dataset: Dataset,
    options: EvaluationOptions,
    progress: Progress,
    estimator_params: Mapping[str, Any] | None = None,
) -> ModelArtifact:
    """Tune a classifier by cross-validation, and train it on all rows.

    Parameters
    ----------
    spec : TunableClassifier
        The classifier to train.
    dataset : Dataset
        The training data.
    options : EvaluationOptions
    progress : Progress
        Receives stages and notices.
    estimator_params : mapping, optional
        The parameters of `dmrun.Classifier` that built `dataset`, for a model that will be saved.

    Returns
    -------
    ModelArtifact
        The trained model, with its input schema and estimated scores.
    """
    with configure_in_process_execution(progress, build_warmup_units(spec.name)):
        data_warnings = report_data_warnings(dataset, options, progress)
        progress.set_stage(f"Training {spec.name}")
        search = SearchResult(spec, build_problem(dataset, options))
        scores = search.evaluation.scores
        data_warnings += report_alternative_estimate(spec, scores, dataset, options, progress)
        return ModelArtifact(
            classifier_name=spec.name,
            model=search.final_model,
            params=search.best_params,
            input_schema=dataset.input_schema,
            class_names=dataset.class_names,
            class_labels=infer_class_labels(dataset.class_names),
            positive_class_index=dataset.positive_class_index,
            options=options,
            scores=scores,
            is_scored_on_test_data=dataset.test_data is not None,
            score_note=format_result_notes(search.evaluation, dataset, METRICS[options.metric]),
            notices=tuple(notice.message for notice in (*dataset.notices, *data_warnings)),
            estimate_warnings=_select_estimate_warnings(dataset, data_warnings),
            estimator_params=encode_estimator_params(estimator_params)
            if estimator_params
            else None,
        )


def _select_estimate_warnings(
    dataset: Dataset, data_warnings: list[Notice]
) -> tuple[tuple[str, str], ...]:
    """Return the code and message of each warning that qualifies a model's estimate."""
    split_warnings = [notice for notice in dataset.notices if notice.code in UNRELIABLE_SPLIT_CODES]
    return tuple(
        (notice.code.value, notice.message)
        for notice in (*split_warnings, *data_warnings)
        if notice.severity is Severity.WARNING and notice.code not in _ROW_VALUE_CODES
    )


def describe_model_performance(artifact: ModelArtifact, prefix: str) -> list[str]:
    """Describe a model and its estimated score.

    Parameters
    ----------
    artifact : ModelArtifact
    prefix : str
        The words before the model's name, such as ``"Trained"``.

    Returns
    -------
    list of str
        The description, then the note on the score if there is one. Neither has a final full stop.
    """
    model_name = artifact.classifier_name
    if model_name == "blend":
        member_names = dict.fromkeys(artifact.member_names)
        model_name = f"a blend of {format_list(member_names, MAX_LISTED_MEMBER_COUNT)}"
    metric = METRICS[artifact.options.metric]
    method = "on the test set" if artifact.is_scored_on_test_data else "by cross-validation"
    estimate = format_estimate(artifact.scores, metric)
    messages = [f"{prefix} {model_name}. Its {metric.title} {method} is {estimate}"]
    if artifact.score_note:
        messages.append(f"{artifact.classifier_name}: {artifact.score_note}")
    return messages


def build_custom_estimator_save_error(classifier_name: str) -> InputError:
    """Return the error for an attempt to save the custom estimator `classifier_name`."""
    return InputError(
        f"the custom estimator {classifier_name!r} cannot be saved as a dmrun model: it would "
        "need a pickle, and loading a pickle runs code from the file. Use a built-in classifier, "
        "or classify the rows without saving the model."
    )


def train_and_save_model(
    source: str,
    classifier_name: str,
    output_path: Path,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    progress: Progress,
) -> list[str]:
    """Train a built-in classifier on a dataset, and write the model file.

    Parameters
    ----------
    source : str
        A file path, or the name of a bundled dataset.
    classifier_name : str
        A built-in classifier.
    output_path : Path
        The model file. It is validated before training starts.
    column_options : ColumnOptions
    evaluation_options : EvaluationOptions
    progress : Progress
        Receives stages and notices.

    Returns
    -------
    list of str
        Sentences that describe the model, and the training data that its file contains.
    """
    if ":" in classifier_name:
        raise build_custom_estimator_save_error(classifier_name)
    spec = resolve_training_classifier(classifier_name, evaluation_options)
    dataset = load_single_dataset(source, column_options, progress)
    input_patterns = filter(None, (source, column_options.test))
    input_names = (name for pattern in input_patterns for name in expand_glob_pattern(pattern))
    check_model_path(output_path, map(resolve_dataset_path, input_names))
    estimator_params = convert_column_options(column_options, dataset.source_layout)
    artifact = train_model(spec, dataset, evaluation_options, progress, estimator_params)
    write_model(artifact, output_path)

    messages = describe_model_performance(artifact, "Trained")
    kilobytes = output_path.stat().st_size / 1000
    messages.append(f"Wrote {output_path} ({kilobytes:,.0f} kB)")
    if artifact.members_storing_rows:
        member_list = format_list(artifact.members_storing_rows)
        messages.append(f"The file contains training rows, for {member_list}")
    if any(feature.is_high_cardinality for feature in dataset.features):
        messages.append("The file contains every text value and category of the training data")
    return [f"{message}." for message in messages]


@contextmanager
def wrap_estimator_errors(classifier_name: str) -> Iterator[None]:
    """Raise a custom estimator's exception as an `InputError` that names `classifier_name`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if classifier_name in CLASSIFIERS or isinstance(error, MemoryError):
            raise
        raise InputError(f"{classifier_name} failed: {format_failure_reason(error)}") from error
