"""Selection of the units that can be computed on a dataset, given the outcomes in the store.

A unit that depends on the outcome of another becomes ready in a later stage of the same run.
"""

import math
from collections.abc import Iterator

from dmrun.runner.jobs.work_units import WorkUnit, include_fallbacks
from dmrun.runner.store.pending import PendingWork
from dmrun.runner.sweep.plan import SweepPlan


def iterate_computable_units(plan: SweepPlan) -> Iterator[WorkUnit]:
    """Yield every unit that any stage of `plan` may compute, except for their trials."""
    for units in plan.units_by_experiment.values():
        yield from include_fallbacks(units)


def has_dependent_units(plan: SweepPlan) -> bool:
    """Return whether a stage of `plan` can make further units ready."""
    return any(
        unit.execution.fallbacks or unit.execution.trials for unit in iterate_computable_units(plan)
    )


def select_ready_units(plan: SweepPlan, work: PendingWork) -> tuple[WorkUnit, ...]:
    """Return the units to compute for `work`, in the order of `plan`.

    A unit of several experiments gets the longest of its time limits.
    """
    units_by_id: dict[str, WorkUnit] = {}
    for experiment_name in work.experiments:
        for planned_unit in plan.units_by_experiment[experiment_name]:
            for unit in _iterate_required_units(planned_unit, work):
                if unit.uses_class_names == work.uses_class_names:
                    previous_unit = units_by_id.get(unit.id, unit)
                    units_by_id[unit.id] = max(unit, previous_unit, key=_get_time_limit)
    return tuple(units_by_id.values())


def _iterate_required_units(planned_unit: WorkUnit, work: PendingWork) -> Iterator[WorkUnit]:
    """Yield the first of `planned_unit` and its fallbacks that has not failed in this run.

    If that unit still lacks trials, yield those instead.
    """
    for unit in include_fallbacks([planned_unit]):
        if unit.id in work.completed_unit_ids:
            return
        if unit.id not in work.failed_unit_ids:
            pending_trials = [
                trial
                for trial in unit.execution.trials
                if trial.id not in work.completed_unit_ids and trial.id not in work.failed_unit_ids
            ]
            yield from pending_trials or [unit]
            return


def _get_time_limit(unit: WorkUnit) -> float:
    return unit.time_limit or math.inf
