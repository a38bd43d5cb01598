"""The rows of a stored plan that describe its work units."""

import json
from collections.abc import Iterator

from dmrun.runner.jobs.work_units import WorkUnit, include_fallbacks
from dmrun.runner.sweep.spec_checks import UnitsByExperiment

# The non-null columns of one row of `PLAN_SCHEMA`.
PlanRow = dict[str, object]


def iterate_unit_rows(units_by_experiment: UnitsByExperiment) -> Iterator[PlanRow]:
    """Yield one row for each unit of each experiment, and for each of its fallbacks and trials.

    A fallback's row has its own ``unit_id``, but the ``name`` of the classifier that it replaces.
    """
    for experiment_name, units in units_by_experiment.items():
        for unit in units:
            yield _build_unit_row(unit, experiment_name)
            for position, fallback in enumerate(unit.execution.fallbacks):
                yield _build_unit_row(fallback, experiment_name) | {
                    "entry": "fallback",
                    "name": unit.name,
                    "params": json.dumps({"fallback": fallback.name, "position": position}),
                }
            for classifier in include_fallbacks([unit]):
                for trial in classifier.execution.trials:
                    yield _build_unit_row(trial, experiment_name) | {"entry": "trial"}


def _build_unit_row(unit: WorkUnit, experiment_name: str) -> PlanRow:
    return {
        "entry": "unit",
        "experiment": experiment_name,
        "unit_id": unit.id,
        "kind": unit.kind,
        "name": unit.name,
        "scale": unit.scale,
        "metric": unit.options.metric,
        "method": json.dumps(unit.method_params),
    }
