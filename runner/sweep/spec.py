"""The schema of a sweep file, and functions that find and parse one.

The field names of the models are the keys that docs/sweeps.md documents.
"""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationError,
)

from dmrun import sweeps
from dmrun.datasets.readers.decoding import read_text_file
from dmrun.learning.options import (
    DEFAULT_FOLD_COUNT,
    MAX_SPLIT_COUNT,
    ClassWeighting,
    DistanceMetric,
    EvaluationOptions,
    ScalingMethod,
)
from dmrun.runner.sweep.tables.analysis import (
    BaselineSpec,
    FigureSpec,
    HypothesisSpec,
    LeaderboardSpec,
    PairedTestSpec,
)
from dmrun.runner.sweep.tables.base import (
    BaseSpec,
    ColumnList,
    MetricOrAlias,
    NameList,
    ParameterGrid,
    PluginSpec,
    TimeLimit,
    wrap_in_list,
)
from dmrun.runner.sweep.tables.classifier import ClassifierPluginSpec
from dmrun.runner.sweep.tables.meta import MetaLearningSpec
from dmrun.utils.errors import suggest_name
from dmrun.utils.exceptions import InputError

if TYPE_CHECKING:
    from dmrun.runner.store.reader import StoreSnapshot

BUNDLED_SWEEP_DIRECTORY = Path(sweeps.__file__).parent
MAX_SWEEP_FILE_BYTES = 16 * 2**20
# The maximum length of the input that an error message quotes.
MAX_QUOTED_LENGTH = 80
# Pydantic adds these names of union members to the location of an error.
_UNION_TAGS = ("str", "int", "splitter")


def _normalize_dataset_entries(value: object) -> list[object]:
    return [{"path": entry} if isinstance(entry, str) else entry for entry in wrap_in_list(value)]


def _get_folds_tag(value: object) -> str:
    return "splitter" if isinstance(value, dict | PluginSpec) else "int"


FoldsSpec = (
    Annotated[int, Field(ge=2, le=MAX_SPLIT_COUNT), Tag("int")]
    | Annotated[PluginSpec, Tag("splitter")]
)


class ExperimentDefaultsSpec(BaseSpec):
    """The keys that the top level of the file sets and that an experiment can override."""

    seed: int = 0
    repeats: Annotated[int, Field(ge=1)] = 1
    classifiers: NameList = ["thesis"]
    measures: NameList = ["thesis"]
    scale: ScalingMethod | None = None
    distance: DistanceMetric | None = None
    metric: MetricOrAlias = "error"
    multiclass_metric: MetricOrAlias | None = None
    weighting: ClassWeighting | None = None
    folds: Annotated[FoldsSpec, Discriminator(_get_folds_tag)] = DEFAULT_FOLD_COUNT
    inner_folds: Annotated[FoldsSpec, Discriminator(_get_folds_tag)] | None = None
    stratify: bool = False
    keep_rows: bool | None = None
    time_limit: TimeLimit | None = None


class ColumnOptionsSpec(BaseSpec):
    """The keys that an experiment sets for its files and that a dataset entry can override."""

    target: str | int | None = None
    ignore: ColumnList = []
    keep: ColumnList = []
    category: ColumnList = []
    group: str | int | None = None
    time: str | int | None = None
    split: str | int | None = None
    splits: str | None = None
    test: str | None = None
    positive: str | int | None = None
    encoding: str | None = None


class DatasetEntrySpec(ColumnOptionsSpec):
    """One entry of ``datasets``: a file, a glob pattern or the name of a bundled dataset."""

    path: str
    family: str | None = None


class ExperimentSpec(ExperimentDefaultsSpec, ColumnOptionsSpec):
    """The table ``[experiment.NAME]``."""

    description: str = ""
    generator: str | None = None
    label: str | None = None
    params: dict[str, Any] = {}
    grid: ParameterGrid = {}
    cases: list[dict[str, Any]] = []
    recipes: NameList = []
    like: str | None = None
    datasets: Annotated[list[DatasetEntrySpec], BeforeValidator(_normalize_dataset_entries)] = []
    families: str | None = None


class SweepSpec(ExperimentDefaultsSpec):
    """The top level of a sweep file."""

    name: Annotated[str, Field(min_length=1)] | None = None
    description: str = ""
    experiment: Annotated[dict[str, ExperimentSpec], Field(min_length=1)]
    classifier: dict[str, ClassifierPluginSpec] = {}
    measure: dict[str, PluginSpec] = {}
    generator: dict[str, PluginSpec] = {}
    transform: dict[str, PluginSpec] = {}
    meta: MetaLearningSpec | None = None
    test: dict[str, PairedTestSpec] = {}
    figure: dict[str, FigureSpec] = {}
    baseline: dict[str, BaselineSpec] = {}
    leaderboard: LeaderboardSpec | None = None
    finding: dict[str, HypothesisSpec] = {}

    def resolve_options(self, experiment_name: str) -> ExperimentDefaultsSpec:
        """Return the options of `experiment_name`, with the top-level values as defaults."""
        return ExperimentDefaultsSpec.merge_tables(self, self.experiment[experiment_name])

    def get_experiment_value(self, experiment_name: str, key: str) -> Any:
        """Return the value of `key` in `experiment_name`, or else its top-level value."""
        return getattr(self.resolve_options(experiment_name), key)

    def build_evaluation_options(self, experiment_name: str) -> EvaluationOptions:
        """Build the evaluation options of `experiment_name`, which exclude custom splitters."""
        options = self.resolve_options(experiment_name)
        return EvaluationOptions(
            metric=options.metric,
            weighting=options.weighting,
            scale=options.scale,
            distance=options.distance,
            folds=options.folds if isinstance(options.folds, int) else DEFAULT_FOLD_COUNT,
            inner_folds=options.inner_folds if isinstance(options.inner_folds, int) else None,
            stratify=options.stratify,
            seed=options.seed,
            time_limit=options.time_limit,
        )

    def get_error_column(self, experiment_name: str) -> str:
        """Return the result column that meta-learning predicts for `experiment_name`."""
        column_by_metric = {"balanced": "balanced_error", "auc": "auc"}
        return column_by_metric.get(self.resolve_options(experiment_name).metric, "error")


def read_stored_specs(snapshot: "StoreSnapshot") -> dict[str, SweepSpec]:
    """Return the specification of each sweep in `snapshot`, by sweep name."""
    _, rows = snapshot.fetch_columns_and_rows("SELECT sweep, spec FROM sweeps ORDER BY sweep")
    return {name: SweepSpec.model_validate(json.loads(spec_json)) for name, spec_json in rows}


def find_sweep_file(name: str | Path) -> Path:
    """Return the file at the path `name` if it exists, and otherwise the bundled sweep `name`."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    bundled_paths = {file.stem: file for file in sorted(BUNDLED_SWEEP_DIRECTORY.glob("*.toml"))}
    if str(name) in bundled_paths:
        return bundled_paths[str(name)]
    candidates = [*bundled_paths, *map(str, path.parent.glob("*.toml"))]
    raise InputError(f"no such sweep file. {suggest_name(str(name), candidates)}")


def read_spec(path: Path) -> tuple[SweepSpec, str]:
    """Parse and validate a sweep file.

    Parameters
    ----------
    path : Path
        The TOML file.

    Returns
    -------
    spec : SweepSpec
        The validated contents.
    text : str
        The decoded text, with normalized line endings.

    Raises
    ------
    InputError
        If the file is invalid. The message names the line or the key.
    """
    if path.stat().st_size > MAX_SWEEP_FILE_BYTES:
        raise InputError(f"a sweep file must not exceed {MAX_SWEEP_FILE_BYTES // 2**20} MB.")
    text, _ = read_text_file(path)
    text = re.sub(r"\r\n?", "\n", text)
    try:
        return SweepSpec.model_validate(tomllib.loads(text)), text
    except tomllib.TOMLDecodeError as error:
        raise InputError(_format_toml_error(error, text)) from error
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from error


def _format_toml_error(error: tomllib.TOMLDecodeError, text: str) -> str:
    line_match = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(line_match[1]) - 1].strip() if line_match else ""
    hint = " Write a path with forward slashes, or in 'single quotes'." if "\\" in line else ""
    return f"invalid TOML: {error}: {line[:MAX_QUOTED_LENGTH]!r}.{hint}"


def format_validation_error(
    error: ValidationError, format_location: Callable[[tuple[object, ...]], str] | None = None
) -> str:
    """Describe one cause of `error`, in TOML's terms unless `format_location` spells its keys."""
    # Report an unknown key first, because a misspelled key also causes a "missing" error.
    details = min(error.errors(), key=lambda candidate: candidate["type"] != "extra_forbidden")
    key_path = tuple(key for key in details["loc"] if key not in _UNION_TAGS)
    names = list(map(str, key_path))
    location = format_location(key_path) if format_location else ".".join(names)
    if details["type"] == "extra_forbidden":
        *table_path, key = names
        table = format_location(key_path[:-1]) if format_location else f"[{'.'.join(table_path)}]"
        suffix = f" in {table}" if table_path else ""
        return f"unknown key {key!r}{suffix}. {suggest_name(key, _list_valid_keys(table_path))}"
    if details["type"] == "missing":
        example = "{'first': {'datasets': 'iris'}}" if format_location else "[experiment.first]"
        suffix = f", such as {example}" if names == ["experiment"] else ""
        return f"{location} is missing. Add it{suffix}."
    if details["type"] == "value_error":
        return f"{location}: {details['ctx']['error']}"
    reason = details["msg"][0].lower() + details["msg"][1:]
    table_noun = "a dict" if format_location else "a table of keys and values"
    reason = re.sub("a valid dictionary.*", table_noun, reason)
    quoted_input = repr(details["input"])[:MAX_QUOTED_LENGTH]
    return f"{location} = {quoted_input}: {reason}."


def _list_valid_keys(table_path: list[str]) -> list[str]:
    """Return the keys that the table at `table_path` accepts."""
    model: type[BaseSpec] = SweepSpec
    for key in table_path:
        # Skip user-defined names and list indices.
        if key not in model.model_fields:
            continue
        if key in ("folds", "inner_folds"):
            model = PluginSpec
            continue
        for argument in get_args(model.model_fields[key].annotation):
            if isinstance(argument, type) and issubclass(argument, BaseSpec):
                model = argument
    return [field.alias or name for name, field in model.model_fields.items()]
