"""The work units that an experiment computes on each of its datasets."""

from dataclasses import replace
from pathlib import Path

from dmrun.runner.jobs.work_units import (
    ClassifierUnit,
    HardnessUnit,
    MeasureUnit,
    PropertyUnit,
    WorkUnit,
    build_measure_unit,
)
from dmrun.runner.sweep.custom_classifiers import CustomClassifier
from dmrun.runner.sweep.execution_options import add_fallback_names, apply_execution_options
from dmrun.runner.sweep.plugin_loading import PluginSet, load_splitter_plugin
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.runner.unit_names import select_classifiers, select_measures
from dmrun.utils.errors import prefix_errors
from dmrun.utils.exceptions import InputError


def build_experiment_units(
    spec: SweepSpec, experiment_name: str, plugins: PluginSet, base_directory: Path
) -> tuple[WorkUnit, ...]:
    """Build the units of `experiment_name`, in the order of computation."""
    experiment_options = spec.resolve_options(experiment_name)
    with prefix_errors(f"[experiment.{experiment_name}]"):
        splitter = load_splitter_plugin(experiment_options.folds, base_directory)
        inner_splitter = load_splitter_plugin(
            experiment_options.inner_folds, base_directory, "inner_folds"
        )
        measure_names = select_measures(experiment_options.measures, plugins.measures)
        classifier_names = select_classifiers(experiment_options.classifiers, plugins.classifiers)
        if not measure_names and not classifier_names:
            raise InputError("`classifiers` and `measures` are both empty. Select at least one.")
    has_files = bool(spec.experiment[experiment_name].datasets)
    keep_rows = experiment_options.keep_rows
    if keep_rows is None:
        keep_rows = has_files

    options = spec.build_evaluation_options(experiment_name)
    measure_units = [
        build_measure_unit(name, options, plugins.measures.get(name), splitter)
        for name in measure_names
    ]
    units: list[WorkUnit] = [unit for unit in measure_units if isinstance(unit, MeasureUnit)]
    if keep_rows:
        units.append(HardnessUnit(options))
    # Properties are adjacent to the classifiers, so that they share the cached splits and searches.
    units += [unit for unit in measure_units if isinstance(unit, PropertyUnit)]
    for name in add_fallback_names(classifier_names, spec):
        unit = ClassifierUnit(
            name, options, keep_rows=keep_rows, splitter=splitter, inner_splitter=inner_splitter
        )
        if name in plugins.classifiers:
            with prefix_errors(f"[classifier.{name}]"):
                unit = _apply_definition(unit, plugins.classifiers[name])
        units.append(unit)
    units = [
        replace(unit, uses_class_names=True) if has_files and unit.plugins else unit
        for unit in units
    ]
    return apply_execution_options(tuple(units), spec, classifier_names)


def _apply_definition(unit: ClassifierUnit, classifier: CustomClassifier) -> ClassifierUnit:
    return replace(
        unit,
        plugin=classifier.plugin,
        base_classifier=classifier.base_classifier,
        raw=classifier.raw,
        candidates=classifier.list_candidates(unit.options.seed),
    )
