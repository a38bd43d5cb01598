"""The resources, time limits and fallbacks that a sweep file assigns to its classifiers."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.runner.jobs.execution_options import BYTES_PER_GB, ExecutionOptions, ResourceRequest
from dmrun.runner.jobs.trial_units import split_into_trials
from dmrun.runner.jobs.work_units import ClassifierUnit, WorkUnit
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.utils.errors import build_unknown_name_error, prefix_errors
from dmrun.utils.exceptions import InputError


def add_fallback_names(classifier_names: Iterable[str], spec: SweepSpec) -> list[str]:
    """Return the distinct `classifier_names`, followed by those of their fallbacks."""
    names = list(classifier_names)
    fallback_names = [fallback for name in names for fallback in _list_fallback_names(name, spec)]
    return list(dict.fromkeys(names + fallback_names))


def apply_execution_options(
    units: tuple[WorkUnit, ...], spec: SweepSpec, selected_names: Collection[str]
) -> tuple[WorkUnit, ...]:
    """Apply the execution keys of the ``[classifier.NAME]`` tables to an experiment's units.

    Parameters
    ----------
    units : tuple of WorkUnit
        The units of the experiment, including those of its fallbacks.
    spec : SweepSpec
        The sweep.
    selected_names : collection of str
        The classifiers that the experiment selects.

    Returns
    -------
    tuple of WorkUnit
        The `units`, without the classifiers that are only fallbacks.

    Raises
    ------
    InputError
        If a fallback is unknown, or if fallbacks form a cycle.
    """
    fallback_names = {name: _list_fallback_names(name, spec) for name in spec.classifier}
    classifiers = {
        unit.name: _apply_table(unit, spec) for unit in units if unit.kind == "classifier"
    }
    selected_units = []
    for unit in units:
        if unit.kind != "classifier":
            selected_units.append(unit)
        elif unit.name in selected_names:
            classifier = classifiers[unit.name]
            fallbacks = tuple(classifiers[name] for name in fallback_names.get(unit.name, []))
            execution = replace(classifier.execution, fallbacks=fallbacks)
            selected_units.append(replace(classifier, execution=execution))
    return tuple(selected_units)


def _apply_table(unit: WorkUnit, spec: SweepSpec) -> WorkUnit:
    """Return the classifier `unit` with the resources, time limit and trials of its table."""
    table = spec.classifier.get(unit.name)
    if table is None:
        return unit
    request = ResourceRequest(
        gpu_count=table.num_gpus,
        core_count=table.num_cpus,
        memory_bytes=math.ceil((table.memory_gb or 0) * BYTES_PER_GB),
        # The summation order of BLAS depends on its thread count, and built-in values must not.
        native_thread_count=table.num_cpus if unit.plugin else 1,
    )
    unit = replace(unit, execution=ExecutionOptions(table.time_limit, request))
    if table.search_space and isinstance(unit, ClassifierUnit):
        return split_into_trials(unit)
    if unit.member_names and table.time_limit:
        # The blend reads the limit from its evaluation options, and adapts to it.
        return replace(unit, options=replace(unit.options, time_limit=table.time_limit))
    return unit


def _list_fallback_names(classifier_name: str, spec: SweepSpec) -> list[str]:
    """Return the fallback of `classifier_name`, then the fallback of that one, and so on."""
    names = [classifier_name]
    while (table := spec.classifier.get(names[-1])) and table.fallback is not None:
        with prefix_errors(f"[classifier.{names[-1]}]: fallback"):
            if table.fallback not in CLASSIFIERS and table.fallback not in spec.classifier:
                valid_names = [*CLASSIFIERS, *spec.classifier]
                raise build_unknown_name_error("classifier", table.fallback, valid_names)
            if table.fallback in names:
                cycle = " -> ".join([*names, table.fallback])
                raise InputError(f"{cycle} is a cycle. Remove one of these `fallback` keys.")
        names.append(table.fallback)
    return names[1:]
