"""Why a result differs between two plans: which option, version, code, library or data changed."""

import datetime
import fnmatch
import functools
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from dmrun.utils.errors import format_list
from dmrun.utils.records import Record

# The keys of `WorkUnit.method_params` that hold the version of a shared step.
VERSIONED_STEPS = ("preparation", "splitting", "scoring", "adapter")
CODE_VERSION_KEYS = ("version", "members")
# A plan that dmrun 0.2 wrote has these keys only if they are true.
KEYS_OMITTED_IF_FALSE = ("stratify", "keep_rows")
# These keys come with the kind of unit or the store format, so their absence is not an option.
IMPLIED_KEYS = ("metric", "distance", "folds", "weighting", "raw", "uses_class_names")
# A plan in store format 1 has no column "method", and records only these options.
FORMAT_1_OPTION_COLUMNS = ("scale", "metric")
# The keys of a sweep file that select or configure units, or that change no result.
NON_DATASET_KEYS = (
    "classifiers",
    "measures",
    "scale",
    "distance",
    "metric",
    "weighting",
    "folds",
    "inner_folds",
    "stratify",
    "time_limit",
    "description",
    "label",
    "family",
    "families",
)
# The keys of an experiment that determine which datasets it has.
DATASET_SELECTION_KEYS = ("repeats", "params", "grid", "cases", "recipes", "datasets")
# The top-level keys that apply to each experiment and are read from its table here.
INHERITED_KEYS = ("seed", "repeats", "keep_rows", "folds", "inner_folds")
SPLITTER_KEYS = ("folds", "inner_folds")
# The keys of `WorkUnit.method_params` that come from the table ``[classifier.NAME]``.
CLASSIFIER_TABLE_KEYS = ("raw", "base_classifier", "candidates")
# The keys of that table that say how to run the classifier.
NON_ID_KEYS = ("num_cpus", "num_gpus", "memory_gb", "time_limit", "fallback")
MAX_VALUE_LENGTH = 40
MAX_LISTED_CHANGES = 4
_UNSET = object()
_DIGEST_PATTERN = re.compile("[0-9a-f]{16}")


@dataclass(frozen=True)
class PlanContext:
    """What a store records about one plan, apart from its units and datasets.

    Attributes
    ----------
    spec : dict
        The sweep file, or nothing if the store lacks the sweep.
    files : dict of str to dict
        The plan's row for each data file.
    run : dict or None
        The record of the plan's last run.
    """

    spec: Record = field(default_factory=dict)
    files: dict[str, Record] = field(default_factory=dict)
    run: Record | None = None

    @property
    def start_time(self) -> datetime.datetime | None:
        """The start of the plan's last run."""
        return self.run["started"] if self.run else None

    @functools.cached_property
    def plugins(self) -> list[Record]:
        """The plugins that the run recorded."""
        plugins_json = self.run["plugins"] if self.run else None
        return json.loads(plugins_json)["plugins"] if plugins_json else []

    def get_plugin(self, plugin_id: object) -> Record | None:
        """Return the record of the plugin with this id."""
        return next((plugin for plugin in self.plugins if plugin["id"] == plugin_id), None)

    def get_experiment(self, name: str) -> Record | None:
        """Return the table of the experiment `name`, with the top-level `INHERITED_KEYS`."""
        table = self.spec.get("experiment", {}).get(name)
        defaults = {key: self.spec[key] for key in INHERITED_KEYS if key in self.spec}
        return None if table is None else defaults | table


def read_method_params(unit: Record) -> Record:
    """Return the `WorkUnit.method_params` of a plan's row, as far as its format records them."""
    if unit["method"]:
        params = json.loads(unit["method"])
    else:
        params = {column: unit[column] for column in FORMAT_1_OPTION_COLUMNS}
    return dict.fromkeys(KEYS_OMITTED_IF_FALSE, False) | params


def describe_option_changes(
    old_unit: Record, new_unit: Record, excluded_keys: Collection[str] = ()
) -> list[str]:
    """Describe the changes to a unit's options and to dmrun's shared steps, but not to its code."""
    old_params = read_method_params(old_unit)
    new_params = read_method_params(new_unit)
    steps = [step for step in VERSIONED_STEPS if old_params.get(step) != new_params.get(step)]
    reasons = [f"dmrun's {format_list(steps)} changed"] if steps else []
    one_sided_keys = old_params.keys() ^ new_params.keys()
    if old_unit["method"] and new_unit["method"]:
        one_sided_keys &= set(IMPLIED_KEYS)
    keys = {*excluded_keys, *one_sided_keys, *VERSIONED_STEPS, *CODE_VERSION_KEYS, "libraries"}
    return reasons + _describe_table_changes(
        _omit_keys(old_params, keys), _omit_keys(new_params, keys)
    )


def describe_unit_change(
    old_unit: Record | None, new_unit: Record | None, old: PlanContext, new: PlanContext
) -> list[str]:
    """Describe how a unit's row in the plan `old` differs from that in `new`. One can be None."""
    if old_unit is None or new_unit is None:
        unit = old_unit or new_unit or {}
        if _find_missing_scope(unit["experiment"], old, new):
            return []
        return [f"the {unit['kind']} was {'added' if new_unit else 'removed'}"]
    if old_unit["fallback"] != new_unit["fallback"]:
        if new_unit["fallback"]:
            return [f"it fails, and the fallback {new_unit['fallback']} replaces it"]
        return [f"the fallback {old_unit['fallback']} had replaced it"]
    if old_unit["unit_id"] == new_unit["unit_id"]:
        return []

    old_params = read_method_params(old_unit)
    new_params = read_method_params(new_unit)
    name = new_unit["fallback"] or new_unit["name"]
    tables = (plan.spec.get(new_unit["kind"], {}).get(name, {}) for plan in (old, new))
    table_reasons = _describe_table_changes(*(_omit_keys(table, NON_ID_KEYS) for table in tables))
    # These parameters can be digests, whose changes the sweep file and the plugins describe better.
    described_keys = list(CLASSIFIER_TABLE_KEYS) if table_reasons else []
    splitter_reasons = []
    for key in SPLITTER_KEYS:
        splitters = [old.get_plugin(old_params.get(key)), new.get_plugin(new_params.get(key))]
        if any(splitters):
            described_keys.append(key)
            tables = (plan.get_experiment(new_unit["experiment"]) or {} for plan in (old, new))
            splitter_reasons += _describe_table_changes(
                *(_select_keys(table, [key]) for table in tables)
            )
            splitter_reasons += _describe_file_changes(*splitters)
    reasons = [
        *describe_option_changes(old_unit, new_unit, described_keys),
        *table_reasons,
        *splitter_reasons,
        *_describe_code_changes(name, old_params, new_params, old, new),
    ]
    return list(dict.fromkeys(reasons)) or ["the code or its options changed"]


def describe_dataset_change(
    old_dataset: Record | None, new_dataset: Record | None, old: PlanContext, new: PlanContext
) -> list[str]:
    """Describe how a dataset's row in the plan `old` differs from that in `new`, or its absence."""
    experiment = (old_dataset or new_dataset or {})["experiment"]
    old_table = old.get_experiment(experiment) or {}
    new_table = new.get_experiment(experiment) or {}
    if old_dataset is None or new_dataset is None:
        action = "added" if new_dataset else "removed"
        if scope := _find_missing_scope(experiment, old, new):
            return [f"the {scope} was {action}"]
        # The dataset's name already says which entry of `datasets` it is.
        keys = {*DATASET_SELECTION_KEYS, "generator"} - {"datasets"}
        changes = _describe_table_changes(
            _select_keys(old_table, keys), _select_keys(new_table, keys)
        )
        return [f"the dataset was {action}", *changes]
    class_names = [old_dataset["class_names"], new_dataset["class_names"]]
    is_renamed = all(class_names) and set(class_names[0]) != set(class_names[1])
    reasons = ["the class names changed"] if is_renamed else []
    if old_dataset["dataset_id"] == new_dataset["dataset_id"]:
        return reasons

    reasons += _describe_table_changes(
        _resolve_dataset_options(old_dataset, old_table),
        _resolve_dataset_options(new_dataset, new_table),
    )
    reasons += _describe_dataset_plugin_changes(experiment, old, new)
    if new_dataset["generator"]:
        return reasons or ["the generator changed"]
    old_file = old.files.get(old_dataset["source_file"])
    new_file = new.files.get(new_dataset["source_file"])
    if old_file and new_file and old_file["params"] != new_file["params"]:
        shapes = (json.loads(file["params"]) for file in (old_file, new_file))
        reasons += [f"the data's {change}" for change in _describe_table_changes(*shapes)]
    elif old_file and new_file and old_file["sketch"] != new_file["sketch"]:
        reasons.append("the data changed")
    return reasons or ["the data changed"]


def describe_run_change(old_run: Record | None, new_run: Record | None) -> str:
    """Explain two values of one result id, from the records of the runs that computed them."""
    versions = (json.loads((run or {}).get("versions") or "{}") for run in (old_run, new_run))
    return "; ".join(_describe_version_changes(*versions)) or (
        "no recorded input changed: the code is not deterministic, or the machine differs"
    )


def _describe_code_changes(
    name: str, old_params: Record, new_params: Record, old: PlanContext, new: PlanContext
) -> list[str]:
    """Describe the changes to a unit's built-in code, or to its plugin's files and libraries."""
    versions = [old_params.get("version"), new_params.get("version")]
    reasons = _describe_file_changes(old.get_plugin(versions[0]), new.get_plugin(versions[1]))
    if all(isinstance(version, int) for version in versions) and versions[0] != versions[1]:
        reasons.append(f"dmrun's {name} changed")
    reasons += _describe_version_changes(
        old_params.get("libraries", {}), new_params.get("libraries", {})
    )
    old_members = old_params.get("members", {})
    new_members = new_params.get("members", {})
    if old_members and old_members.keys() != new_members.keys():
        reasons.append("the members changed")
    return reasons + _describe_version_changes(old_members, new_members, "dmrun's {} changed")


def _find_missing_scope(experiment: str, old: PlanContext, new: PlanContext) -> str | None:
    """Return ``"sweep"`` or ``"experiment"`` if one of the two plans lacks it altogether."""
    if not (old.spec and new.spec):
        return "sweep"
    is_missing = old.get_experiment(experiment) is None or new.get_experiment(experiment) is None
    return "experiment" if is_missing else None


def _resolve_dataset_options(dataset: Record, experiment_table: Record) -> Record:
    """Return the options that determine one dataset's rows and splits."""
    options = dict(experiment_table)
    file_stem = PurePath(dataset["source_file"] or "").stem
    for entry in experiment_table.get("datasets", ()):
        if fnmatch.fnmatchcase(file_stem, PurePath(entry["path"]).stem):
            options |= _omit_keys(entry, ["path"])
    options = _omit_keys(options, {*NON_DATASET_KEYS, *DATASET_SELECTION_KEYS})
    return options | json.loads(dataset["params"] or "{}")


def _describe_dataset_plugin_changes(
    experiment: str, old: PlanContext, new: PlanContext
) -> list[str]:
    """Describe the changes to the custom generators and transforms of `experiment`."""
    old_plugins, new_plugins = (
        {
            plugin["import"]: plugin
            for plugin in context.plugins
            if plugin["kind"] == "dataset" and experiment in plugin["experiments"]
        }
        for context in (old, new)
    )
    reasons = []
    for import_path in sorted(old_plugins.keys() & new_plugins.keys()):
        old_plugin = old_plugins[import_path]
        new_plugin = new_plugins[import_path]
        reasons += _describe_file_changes(old_plugin, new_plugin)
        reasons += _describe_version_changes(old_plugin["libraries"], new_plugin["libraries"])
    if old_plugins or new_plugins:
        tables = (_select_keys(context.spec, ["generator", "transform"]) for context in (old, new))
        reasons += _describe_table_changes(*tables)
    return list(dict.fromkeys(reasons))


def _describe_file_changes(old_plugin: Record | None, new_plugin: Record | None) -> list[str]:
    if not (old_plugin and new_plugin):
        return []
    differing_items = old_plugin["files"].items() ^ new_plugin["files"].items()
    names = sorted({name for name, _ in differing_items})
    return [f"{format_list(names, MAX_LISTED_CHANGES)} changed"] if names else []


def _describe_version_changes(
    old_versions: Record, new_versions: Record, template: str = "{} changed from {} to {}"
) -> list[str]:
    return [
        template.format(name, old_versions[name], version)
        for name, version in new_versions.items()
        if old_versions.get(name, version) != version
    ]


def _describe_table_changes(old_table: Record, new_table: Record) -> list[str]:
    """Describe each key whose value differs. Keys of nested tables are joined with dots."""
    old_values = dict(_flatten_table(old_table))
    new_values = dict(_flatten_table(new_table))
    reasons = []
    for key in new_values | old_values:
        old_value = old_values.get(key, _UNSET)
        new_value = new_values.get(key, _UNSET)
        if old_value == new_value:
            continue
        texts = [_format_value(old_value), _format_value(new_value)]
        if any(len(text) > MAX_VALUE_LENGTH or _DIGEST_PATTERN.fullmatch(text) for text in texts):
            reasons.append(f"{key} changed")
        else:
            reasons.append(f"{key} changed from {texts[0]} to {texts[1]}")
    return reasons


def _flatten_table(table: Record, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _format_value(value: object) -> str:
    if value is _UNSET or value is None:
        return "the default"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _omit_keys(table: Mapping[str, object], keys: Collection[str]) -> Record:
    return {key: value for key, value in table.items() if key not in keys}


def _select_keys(table: Mapping[str, object], keys: Collection[str]) -> Record:
    return {key: value for key, value in table.items() if key in keys}
