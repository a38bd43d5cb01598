"""Loading and validation of the plugins that a sweep file declares."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dmrun.datasets.transforms.builtin import TRANSFORM_NAMES
from dmrun.generators import GENERATORS
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.measures import MEASURE_GROUPS, MEASURES
from dmrun.runner.plugins.estimators import build_splitter
from dmrun.runner.plugins.measures import check_measure_plugin
from dmrun.runner.plugins.plugin import Plugin, PluginCheck, resolve_plugin
from dmrun.runner.plugins.transforms import check_transform_plugin
from dmrun.runner.sweep.custom_classifiers import CustomClassifier, load_custom_classifier
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.runner.sweep.tables.base import PluginSpec, wrap_in_list
from dmrun.utils.errors import prefix_errors
from dmrun.utils.exceptions import InputError

RESERVED_NAMES = {"all", "sweep", "experiment", "dataset", *MEASURE_GROUPS}
# Each transform adds a column to the view ``datasets``, so its name must differ from these.
DATASET_VIEW_COLUMNS = (
    "n_samples",
    "n_features",
    "n_classes",
    "generator",
    "repeat",
    "params",
    "label",
    "source",
    "family",
    "matched_to",
    "dataset_id",
    "cautions",
    "class_names",
    "source_file",
)
# Name lists are split on commas and stripped of whitespace.
PLUGIN_NAME_PATTERN = re.compile(r"[^,\s]([^,]*[^,\s])?")


class PluginSet(NamedTuple):
    """The plugins of a sweep, by kind and name."""

    classifiers: dict[str, CustomClassifier]
    measures: dict[str, Plugin]
    generators: dict[str, Plugin]
    transforms: dict[str, Plugin]


def load_plugins(spec: SweepSpec, base_directory: Path) -> PluginSet:
    """Import and validate the custom classifiers, measures, generators and transforms.

    Parameters
    ----------
    spec : SweepSpec
        The sweep.
    base_directory : Path
        The first directory to search for modules, and the base of relative paths.

    Returns
    -------
    PluginSet
    """

    def load_tables(
        kind: str,
        plugin_specs: Mapping[str, PluginSpec],
        builtin_names: Iterable[str],
        check: PluginCheck | None = None,
    ) -> dict[str, Plugin]:
        plugins: dict[str, Plugin] = {}
        for name, plugin_spec in plugin_specs.items():
            with prefix_errors(f"[{kind}.{name}]"):
                _check_plugin_name(name, {*builtin_names, *map(str.lower, plugins)})
                plugins[name] = resolve_plugin(
                    plugin_spec.import_path,
                    base_directory,
                    settings=plugin_spec.settings,
                    call_params=_list_generator_params(name, spec) if kind == "generator" else [],
                    check=check,
                )
        return plugins

    column_names = {*TRANSFORM_NAMES, *DATASET_VIEW_COLUMNS}
    return PluginSet(
        classifiers=_load_classifiers(spec, base_directory),
        measures=load_tables("measure", spec.measure, MEASURES, check_measure_plugin),
        generators=load_tables("generator", spec.generator, GENERATORS),
        transforms=load_tables("transform", spec.transform, column_names, check_transform_plugin),
    )


def load_splitter_plugin(
    folds: int | PluginSpec | None, base_directory: Path, key: str = "folds"
) -> Plugin | None:
    """Import and validate a custom splitter.

    Parameters
    ----------
    folds : int, PluginSpec or None
        The value of `key`.
    base_directory : Path
        The first directory to search for modules, and the base of relative paths.
    key : {"folds", "inner_folds"}
        The key to name in an error.

    Returns
    -------
    Plugin or None
        The splitter, or None if `folds` names none.
    """
    if not isinstance(folds, PluginSpec):
        return None
    with prefix_errors(key):
        plugin = resolve_plugin(folds.import_path, base_directory, settings=folds.settings)
        splitter = build_splitter(plugin)
        if not hasattr(splitter, "split"):
            raise InputError(
                "expected a scikit-learn splitter with a split method, but got "
                f"{type(splitter).__name__}."
            )
    return plugin


def _load_classifiers(spec: SweepSpec, base_directory: Path) -> dict[str, CustomClassifier]:
    classifiers: dict[str, CustomClassifier] = {}
    for name, table in spec.classifier.items():
        with prefix_errors(f"[classifier.{name}]"):
            if name in CLASSIFIERS and table.has_only_execution_keys:
                continue
            if name in CLASSIFIERS and table.import_path is None:
                raise InputError(
                    f"the name {name!r} is that of a built-in classifier. To change its "
                    f"hyperparameters, choose another name and set base_classifier = {name!r}."
                )
            _check_plugin_name(name, {*CLASSIFIERS, *map(str.lower, classifiers)})
            classifiers[name] = load_custom_classifier(table, base_directory)
    return classifiers


def _check_plugin_name(name: str, used_names: set[str]) -> None:
    if name.lower() in RESERVED_NAMES | used_names:
        raise InputError(f"the name {name!r} is reserved or already in use. Choose another.")
    if not PLUGIN_NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"the name {name!r} must not contain a comma, or start or end with whitespace."
        )


def _list_generator_params(generator_name: str, spec: SweepSpec) -> list[dict[str, Any]]:
    """Return the parameters that the experiments pass to a generator, which may name files."""
    param_tables = []
    for experiment in spec.experiment.values():
        for case in experiment.cases or [{}]:
            grid = experiment.grid | case
            if generator_name in wrap_in_list(grid.pop("generator", experiment.generator)):
                param_tables.append(experiment.params | grid)
    return param_tables
