"""Declarations of the arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option
from typer.models import OptionInfo

from dmrun.datasets.option_types import OutputFormat, PredictedMetric, check_choice
from dmrun.learning.options import (
    ClassWeighting,
    DistanceMetric,
    MetricName,
    ScalingMethod,
    resolve_metric_alias,
)

Command = Callable[..., None]

DEFAULT_STORE_DIRECTORY = Path("results")


def build_choice_option(flag: str, literal_type: object, help_text: str) -> OptionInfo:
    """Declare the option `flag`, whose case-insensitive value must be in `literal_type`."""

    # Typer's built-in choice type does not suggest the closest valid value.
    def validate_value(value: str | None) -> str | None:
        if value is not None:
            value = value.lower()
        if flag == "--metric":
            value = resolve_metric_alias(value)
        check_choice(f"{flag} value", value, literal_type)
        return value

    metavar = "|".join(get_args(literal_type))
    return Option(flag, parser=str, callback=validate_value, metavar=metavar, help=help_text)


def build_output_option(help_text: str, metavar: str | None = None) -> OptionInfo:
    """Declare ``--output`` with a command's `help_text` and `metavar`."""
    return Option("--output", "-o", metavar=metavar, help=help_text)


def build_store_option(help_text: str) -> OptionInfo:
    """Declare ``--store`` with a command's `help_text`."""
    return Option("--store", metavar="DIR", help=help_text)


# Annotations for the parameters in a command's signature.

DatasetListArgument = Annotated[
    list[str], Argument(metavar="DATA...", help="Files, or bundled datasets such as iris.")
]
DatasetArgument = Annotated[
    str, Argument(metavar="DATA", help="A file, or a bundled dataset such as iris.")
]
OutputFormatOption = Annotated[
    OutputFormat, build_choice_option("--format", OutputFormat, "Output format of the table.")
]
PredictedMetricOption = Annotated[
    PredictedMetric,
    build_choice_option(
        "--metric",
        PredictedMetric,
        "Metric to predict: the error rate, the balanced error rate or the ROC AUC.",
    ),
]
RawOption = Annotated[
    bool, Option("--raw", help="Pass the features to custom estimators as an unencoded DataFrame.")
]
InnerFoldsOption = Annotated[
    int | None,
    Option(metavar="N", help="Use nested cross-validation: tune on N folds of each training set."),
]
OutputPathOption = Annotated[
    Path | None, build_output_option("Write the resulting table to a .csv, .tsv or .parquet file.")
]
StoreDirectoryOption = Annotated[Path, build_store_option("Directory of the result store.")]
TrainingStoreOption = Annotated[
    Path | None, build_store_option("Train on the sweeps in this store instead of the atlas.")
]
JobsOption = Annotated[int | None, Option(min=1, help="Number of CPU cores; by default all.")]
SeedOption = Annotated[int, Option(min=0, help="Random seed.")]


# Parameters for `add_shared_options`. Each is named after a keyword of `parse_shared_options`.


def _build_parameter(name: str, annotation: object, default: object = None) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _build_choice_parameter(name: str, literal_type: Any, help_text: str) -> inspect.Parameter:
    option = build_choice_option(f"--{name}", literal_type, help_text)
    return _build_parameter(name, Annotated[literal_type | None, option])


def _build_value_parameter(
    name: str, value_type: Any, metavar: str, help_text: str
) -> inspect.Parameter:
    option = Option(metavar=metavar, help=help_text)
    return _build_parameter(name, Annotated[value_type | None, option])


METRIC = _build_choice_parameter(
    "metric",
    MetricName,
    "Metric by which classifiers are tuned and ranked. scikit-learn's names are also accepted.",
).replace(default="error")
PREDICTED_METRIC = METRIC.replace(annotation=PredictedMetricOption)
WEIGHTING = _build_choice_parameter(
    "weighting", ClassWeighting, "Class weighting in training; the default depends on the metric."
)
POSITIVE = _build_value_parameter(
    "positive", str, "CLASS", "Positive class for auc and f1; by default the minority class."
)
SCALE = _build_choice_parameter(
    "scale",
    ScalingMethod,
    "Scaling of numeric features; by default robust for classifiers and standard for measures.",
)
DISTANCE = _build_choice_parameter(
    "distance", DistanceMetric, "Distance metric; by default the one in each measure's paper."
)
TARGET = _build_value_parameter(
    "target", str, "COLUMN", "Target column: a name, or a 1-based position."
)
IGNORE = _build_value_parameter(
    "ignore", list[str], "COLUMN", "Exclude a column from the features. Repeatable."
)
KEEP = _build_value_parameter(
    "keep",
    list[str],
    "COLUMN",
    "Use a detected identifier, or read codes such as -999 as values. Repeatable.",
)
CATEGORY = _build_value_parameter(
    "category", list[str], "COLUMN", "Read a numeric column as categorical. Repeatable."
)
ENCODING = _build_value_parameter(
    "encoding",
    str,
    "NAME",
    "Encoding of text files, such as cp1250 or gbk; by default UTF-8, UTF-16 or cp1252.",
)
GROUP = _build_value_parameter(
    "group",
    str,
    "COLUMN",
    "Assign rows with equal values in this column to one fold. 'none' disables group detection.",
)
TIME = _build_value_parameter(
    "time",
    str,
    "COLUMN",
    "Train on earlier rows and test on later rows. 'none' disables drift detection.",
)
SPLIT = _build_value_parameter(
    "split", str, "COLUMN", "Column of predefined splits: 'train' or 'test', or each row's fold."
)
TEST = _build_value_parameter("test", str, "FILE", "Labelled test set on which to compute metrics.")
FOLDS = _build_value_parameter(
    "folds",
    str,
    "N",
    "Number of folds, or a scikit-learn splitter as FILE:NAME; by default 10, or 5 on large "
    "datasets.",
)
FEATURE_SELECTION_FOLDS = _build_value_parameter(
    "folds", str, "N", "Number of folds, or a scikit-learn splitter as FILE:NAME."
).replace(default="5")
STRATIFY = _build_parameter(
    "stratify",
    Annotated[bool, Option("--stratify", help="Preserve the class proportions in every fold.")],
    default=False,
)
SEED = _build_parameter("seed", SeedOption, default=0)
TIME_LIMIT = _build_value_parameter(
    "time_limit", float, "SECONDS", "Stop any classifier that exceeds this run time."
)
BLEND_TIME_LIMIT = _build_value_parameter(
    "time_limit", float, "SECONDS", "Train the best blend possible within this time limit."
)

DATASET_OPTIONS = (TARGET, IGNORE, KEEP, CATEGORY, GROUP, TIME, ENCODING, SEED)
MEASURE_OPTIONS = (SCALE, DISTANCE, *DATASET_OPTIONS)
VALIDATION_OPTIONS = (
    METRIC,
    WEIGHTING,
    POSITIVE,
    SCALE,
    *DATASET_OPTIONS,
    SPLIT,
    TEST,
    FOLDS,
    STRATIFY,
)


def add_shared_options(*shared_parameters: inspect.Parameter) -> Callable[[Command], Command]:
    """Return a decorator that adds shared options to a command.

    Parameters
    ----------
    *shared_parameters : inspect.Parameter
        The options to add. A later parameter replaces an earlier one with the same name.

    Returns
    -------
    callable
        A decorator for a command with the parameters ``column_options`` and
        ``evaluation_options``, which receive the validated values.
    """
    shared_parameters_by_name = {parameter.name: parameter for parameter in shared_parameters}

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            from dmrun.commands.common.arguments import parse_shared_options

            shared_arguments = {name: arguments.pop(name) for name in shared_parameters_by_name}
            column_options, evaluation_options = parse_shared_options(**shared_arguments)
            command(
                column_options=column_options, evaluation_options=evaluation_options, **arguments
            )

        parameters = dict(inspect.signature(command).parameters)
        del parameters["column_options"]
        del parameters["evaluation_options"]
        parameters |= shared_parameters_by_name
        # Typer reads both the signature and the annotations.
        vars(run_command)["__signature__"] = inspect.Signature(list(parameters.values()))
        run_command.__annotations__ = {
            name: parameter.annotation for name, parameter in parameters.items()
        }
        return run_command

    return decorate_command
