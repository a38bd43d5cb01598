"""Jobs, which group the work units of one dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dmrun.datasets.dataset import Dataset
from dmrun.runner.jobs.generator_spec import GeneratorSpec
from dmrun.runner.jobs.transform_pipeline import TransformPipeline
from dmrun.runner.jobs.work_units import ClassifierUnit, WorkUnit
from dmrun.runner.result import StoredTrial


@dataclass(frozen=True)
class Job:
    """Work units to compute on one dataset.

    Attributes
    ----------
    key : object
        The caller's identifier for the dataset.
    source : GeneratorSpec or Dataset
        The dataset, or the generator that produces it.
    seed : int
        The seed of the generated rows, the transforms and the folds.
    units : tuple of WorkUnit
        The units, in the order of computation.
    include_details : bool
        Whether to set `Result.details`: the intermediate values of a measure, or the evaluation
        that is needed to compare classifiers.
    thread_count : int
        The number of threads that a unit may use.
    transforms : TransformPipeline or None
        The transforms to apply to the dataset.
    include_trials : bool
        Whether a classifier's result includes its table of trials and its cost, for a store.
    stored_trials : mapping of str to StoredTrial
        The results of the units' ``execution.trials``, by unit id. Without them, a unit runs its
        whole search.
    """

    key: Any
    source: GeneratorSpec | Dataset
    seed: int
    units: tuple[WorkUnit, ...]
    include_details: bool = False
    thread_count: int = 1
    transforms: TransformPipeline | None = None
    include_trials: bool = False
    stored_trials: Mapping[str, StoredTrial] = field(default_factory=dict)

    @property
    def estimated_seconds(self) -> float:
        """The approximate run time of all units."""
        return sum(map(self.estimate_unit_seconds, self.units))

    @property
    def reused_classifier_names(self) -> set[str]:
        """The classifiers whose searches a blend or a property in the job reuses."""
        return {name for unit in self.units for name in unit.member_names}

    def estimate_unit_seconds(self, unit: WorkUnit) -> float:
        """Estimate the run time of `unit`, which is 0 for a blend whose members are in the job."""
        if isinstance(unit, ClassifierUnit) and unit.member_names and not unit.has_inner_splits:
            unit_names = {job_unit.name for job_unit in self.units}
            if unit_names.issuperset(unit.member_names):
                return 0.0
        return unit.estimate_seconds(**self.source.shape)
