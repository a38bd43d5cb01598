"""``dmrun list``: the built-in components, from their registries."""

import dataclasses
import inspect
import tomllib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow.parquet as pq

from dmrun.datasets.paths import BUNDLED_DATASET_PATHS
from dmrun.diagnostics import PROPERTIES
from dmrun.generators import GENERATORS, CommonGeneratorParams
from dmrun.learning.classifiers import CLASSIFIERS, sort_classifier_names
from dmrun.measures import MEASURES
from dmrun.runner.jobs.generator_spec import get_generator_defaults
from dmrun.runner.sweep.spec import BUNDLED_SWEEP_DIRECTORY
from dmrun.runner.unit_names import PROPERTY_MEASURES, select_measures
from dmrun.utils.errors import build_unknown_name_error

# Pairs of a component's name and its description.
ComponentDescriptions = Iterator[tuple[str, str]]


def _describe_measures() -> ComponentDescriptions:
    for name in select_measures("all"):
        measure = MEASURES[name]
        yield name, f"{measure.description} [{', '.join(measure.symbols or measure.groups)}]"


def _describe_properties() -> ComponentDescriptions:
    for measure_name, property_name in PROPERTY_MEASURES.items():
        yield measure_name, PROPERTIES[property_name].description


def _describe_classifiers() -> ComponentDescriptions:
    for name in sort_classifier_names(CLASSIFIERS):
        yield name, CLASSIFIERS[name].description


def _describe_generators() -> ComponentDescriptions:
    for name, generator in GENERATORS.items():
        docstring = inspect.getdoc(generator.sample_features) or ""
        defaults = get_generator_defaults(name)
        assignments = [f"{key}={str(value).lower()}" for key, value in defaults.items()]
        yield name, " ".join([docstring, *assignments])
    common_names = (field.name for field in dataclasses.fields(CommonGeneratorParams))
    yield "(all generators)", f"Common parameters: {', '.join(common_names)}"


def _describe_datasets() -> ComponentDescriptions:
    for name, path in BUNDLED_DATASET_PATHS.items():
        table = pq.ParquetFile(path).read()
        feature_count = table.num_columns - 1
        class_count = len(table["class"].unique())
        yield name, f"{len(table)} rows, {feature_count} features, {class_count} classes"


def _describe_sweeps() -> ComponentDescriptions:
    for path in sorted(BUNDLED_SWEEP_DIRECTORY.glob("*.toml")):
        yield path.stem, tomllib.loads(path.read_text("utf-8"))["description"]


class _ComponentKind(NamedTuple):
    singular_name: str
    describe_components: Callable[[], ComponentDescriptions]


_COMPONENT_KINDS = {
    "measures": _ComponentKind("measure", _describe_measures),
    "properties": _ComponentKind("property", _describe_properties),
    "classifiers": _ComponentKind("classifier", _describe_classifiers),
    "generators": _ComponentKind("generator", _describe_generators),
    "datasets": _ComponentKind("dataset", _describe_datasets),
    "sweeps": _ComponentKind("sweep", _describe_sweeps),
}


def build_component_records(kind_name: str | None = None) -> list[dict[str, str]]:
    """List the built-in components.

    Parameters
    ----------
    kind_name : str, optional
        The plural name of one kind of component, such as ``"measures"``. By default, all kinds.

    Returns
    -------
    list of dict
        Records with the keys ``kind``, ``name`` and ``description``.
    """
    if kind_name is not None and kind_name not in _COMPONENT_KINDS:
        raise build_unknown_name_error("kind", kind_name, _COMPONENT_KINDS)
    kinds = [_COMPONENT_KINDS[kind_name]] if kind_name else _COMPONENT_KINDS.values()
    return [
        {"kind": kind.singular_name, "name": name, "description": description}
        for kind in kinds
        for name, description in kind.describe_components()
    ]
