"""Work units, which each compute one result on a dataset."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from dmrun import diagnostics
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.model_selection import evaluation, splits
from dmrun.learning.model_selection.trials import Params
from dmrun.learning.models import estimator_adapter
from dmrun.learning.options import (
    DEFAULT_FOLD_COUNT,
    ClassWeighting,
    EvaluationOptions,
    ScalingMethod,
)
from dmrun.learning.preprocessing import input_formats
from dmrun.measures import MEASURES, context
from dmrun.measures.complexity import instance_hardness
from dmrun.runner.ids import compute_digest
from dmrun.runner.jobs.execution_options import ExecutionOptions
from dmrun.runner.jobs.runtime_estimates import estimate_hardness_seconds, estimate_measure_seconds
from dmrun.runner.plugins.plugin import Plugin, merge_library_versions
from dmrun.runner.unit_names import PROPERTY_MEASURES

UnitKind = Literal["measure", "classifier", "hardness", "trial"]
MethodParams = dict[str, Any]

# The views split a stored unit id at this character. See `WorkUnit.get_stored_id`.
CLASS_DIGEST_SEPARATOR = ":"
# Released stores identify a built-in measure or hardness by the values of these keys alone. Each
# kind has a fixed sequence of them, so this is unambiguous. Any other key is hashed with its name.
POSITIONAL_KEYS = ("version", "scale", "metric", "distance", "preparation")

# The classifiers that the properties compare.
PROPERTY_CLASSIFIERS = ("blend", "nb", "gmm_full")
# The run time of one property, as a fraction of the blend's.
PROPERTY_COST_FACTOR = 0.3
# The assumed run times of custom code.
PLUGIN_CLASSIFIER_SECONDS = 1.0
PLUGIN_MEASURE_SECONDS = 0.02


def get_step_versions(kind: str) -> dict[str, int]:
    """Return the versions of the steps shared by all units of `kind`: measure or classifier."""
    if kind == "measure":
        return {"preparation": context.VERSION}
    return {
        "preparation": input_formats.VERSION,
        "splitting": splits.VERSION,
        "scoring": evaluation.VERSION,
    }


@dataclass(frozen=True)
class WorkUnit:
    """Base class of the computations that produce one result for each dataset.

    Attributes
    ----------
    name : str
        The name under which the result is stored.
    options : EvaluationOptions
        The evaluation options. `Job.seed` replaces ``options.seed``.
    plugin : Plugin or None
        The custom code to run, or None for a built-in unit.
    uses_class_names : bool
        Whether custom code runs on a file, whose dataset id does not cover its class names.
    execution : ExecutionOptions
        How the unit is run.
    kind : {"measure", "classifier", "hardness", "trial"}
        The kind under which the result is stored.
    is_cross_validated : bool
        Whether the unit trains classifiers on splits of the dataset.
    """

    kind: ClassVar[UnitKind]
    is_cross_validated: ClassVar[bool] = False

    name: str
    options: EvaluationOptions = field(default_factory=EvaluationOptions)
    plugin: Plugin | None = None
    uses_class_names: bool = field(default=False, kw_only=True)
    execution: ExecutionOptions = field(default=ExecutionOptions(), kw_only=True)

    @functools.cached_property
    def id(self) -> str:
        """A digest of `method_params`, which identifies the unit in a plan."""
        named_params = dict(self.method_params)
        if self.plugin or self.is_cross_validated:
            return compute_digest(self.kind, self.name, named_params)
        values = [named_params.pop(key) for key in POSITIONAL_KEYS if key in named_params]
        if named_params:
            values.append(named_params)
        return compute_digest(self.kind, self.name, *values)

    def get_stored_id(self, class_names: Sequence[str] | None) -> str:
        """Return the ``unit_id`` of the unit's result on a dataset with these `class_names`."""
        if not self.uses_class_names:
            return self.id
        return f"{self.id}{CLASS_DIGEST_SEPARATOR}{compute_digest(class_names)}"

    @functools.cached_property
    def method_params(self) -> MethodParams:
        """Everything that determines the result, except the dataset and the seed."""
        version = self.plugin.id if self.plugin else self._get_builtin_version()
        params: MethodParams = {"version": version, "scale": self.scale}
        params |= self._build_option_params()
        if self.plugins:
            params["adapter"] = estimator_adapter.VERSION
            params["libraries"] = merge_library_versions(self.plugins)
            params["uses_class_names"] = self.uses_class_names
        step_versions = get_step_versions("classifier" if self.is_cross_validated else "measure")
        # Version 1 is omitted, so that adding a versioned step changes no id.
        return params | {step: number for step, number in step_versions.items() if number > 1}

    @property
    def plugins(self) -> list[Plugin]:
        """All the custom code that the unit runs."""
        return [self.plugin] if self.plugin else []

    @property
    def scale(self) -> ScalingMethod:
        """The feature scaling, with the default resolved."""
        return self.options.measure_scale

    @property
    def weighting(self) -> ClassWeighting:
        """The class weighting, which defaults to that of the metric."""
        return self.options.weighting or METRICS[self.options.metric].training_weighting

    @property
    def time_limit(self) -> float | None:
        """The time limit in seconds, or None."""
        return self.execution.time_limit or self.options.time_limit

    @property
    def member_names(self) -> tuple[str, ...]:
        """The classifiers whose hyperparameter searches the unit reuses."""
        return ()

    @property
    def has_in_memory_plugin(self) -> bool:
        """Whether the unit uses an object that other processes cannot import."""
        return self.plugin is not None and self.plugin.in_memory_object is not None

    @property
    def is_thread_unsafe(self) -> bool:
        """Whether the unit must not run in a thread, like an unmodified scikit-learn estimator."""
        return False

    def estimate_seconds(self, n_samples: int, n_features: int, n_classes: int) -> float:
        """Estimate the run time, only for ordering and batching work.

        Parameters
        ----------
        n_samples, n_features, n_classes : int
            The shape of the dataset.

        Returns
        -------
        float
            The approximate time in seconds.
        """
        raise NotImplementedError

    def _get_builtin_version(self) -> int:
        """Return the version of the built-in code that the unit runs."""
        raise NotImplementedError

    def _build_option_params(self) -> MethodParams:
        """Return the entries of `method_params` that are specific to the subclass."""
        raise NotImplementedError


@dataclass(frozen=True)
class MeasureUnit(WorkUnit):
    """A built-in or custom measure."""

    kind = "measure"

    def estimate_seconds(self, n_samples: int, n_features: int, n_classes: int) -> float:
        if self.plugin:
            return PLUGIN_MEASURE_SECONDS
        return estimate_measure_seconds(self.name, n_samples, n_features, n_classes)

    def _get_builtin_version(self) -> int:
        return MEASURES[self.name].version

    def _build_option_params(self) -> MethodParams:
        # The metric affects a measure only through the class weights.
        metric = "error" if self.weighting == "none" else self.weighting
        return {"metric": metric, "distance": self.options.distance}


@dataclass(frozen=True)
class HardnessUnit(WorkUnit):
    """The instance hardness of every row."""

    kind = "hardness"

    name: str = field(default="hardness", init=False)

    @property
    def time_limit(self) -> None:
        """None, because ``options.time_limit`` applies only to the units that the user selected."""
        return None

    def estimate_seconds(self, n_samples: int, n_features: int, n_classes: int) -> float:
        return estimate_hardness_seconds(n_samples, n_features)

    def _get_builtin_version(self) -> int:
        return instance_hardness.VERSION

    def _build_option_params(self) -> MethodParams:
        return {"distance": self.options.distance}


@dataclass(frozen=True)
class CrossValidatedUnit(WorkUnit):
    """Base class of the units that train classifiers.

    Attributes
    ----------
    splitter : Plugin or None
        A custom splitter, which replaces ``options.folds``.
    """

    is_cross_validated = True

    splitter: Plugin | None = field(default=None, kw_only=True)

    @property
    def plugins(self) -> list[Plugin]:
        return [plugin for plugin in (self.plugin, self.splitter) if plugin]

    @property
    def scale(self) -> ScalingMethod:
        return self.options.classifier_scale

    @property
    def is_thread_unsafe(self) -> bool:
        classifier = CLASSIFIERS.get(self.name)
        return not (classifier and classifier.is_multithreaded)

    def _build_option_params(self) -> MethodParams:
        params: MethodParams = {
            "metric": self.options.metric,
            "folds": self.splitter.id if self.splitter else self.options.folds,
            "weighting": self.weighting,
            "stratify": self.options.stratify,
        }
        if self.member_names:
            params["members"] = _get_classifier_versions(self.member_names)
        # The blend selects its members to fit the time limit, so the limit changes its result.
        if self.member_names and self.time_limit:
            params["time_limit"] = float(self.time_limit)
        return params


@dataclass(frozen=True)
class PropertyUnit(CrossValidatedUnit):
    """A property of ``dmrun explain``, which trains classifiers but is stored as a measure."""

    kind = "measure"

    @property
    def member_names(self) -> tuple[str, ...]:
        return CLASSIFIERS["blend"].member_names

    def estimate_seconds(self, n_samples: int, n_features: int, n_classes: int) -> float:
        blend_seconds = CLASSIFIERS["blend"].estimate_seconds(n_samples, n_features, n_classes)
        return PROPERTY_COST_FACTOR * blend_seconds

    def _get_builtin_version(self) -> int:
        return diagnostics.VERSION

    def _build_option_params(self) -> MethodParams:
        params = super()._build_option_params()
        params["members"] |= _get_classifier_versions(PROPERTY_CLASSIFIERS)
        return params


@dataclass(frozen=True)
class ClassifierUnit(CrossValidatedUnit):
    """The hyperparameter search and evaluation of a built-in or custom classifier.

    Attributes
    ----------
    raw : bool
        Whether a custom estimator receives a DataFrame instead of the encoded matrix.
    keep_rows : bool
        Whether the result includes the prediction for each row.
    base_classifier : str or None
        The built-in classifier of a unit that has another name and no plugin.
    candidates : tuple of dict, or None
        The hyperparameters to try, instead of the built-in search or the plugin's grid.
    inner_splitter : Plugin or None
        A custom splitter, which replaces ``options.inner_folds``.
    """

    kind: ClassVar[UnitKind] = "classifier"

    raw: bool = False
    keep_rows: bool = False
    base_classifier: str | None = field(default=None, kw_only=True)
    candidates: tuple[Params, ...] | None = field(default=None, kw_only=True)
    inner_splitter: Plugin | None = field(default=None, kw_only=True)

    @property
    def builtin_name(self) -> str:
        """The key in `CLASSIFIERS`, unless there is a plugin."""
        return self.base_classifier or self.name

    @property
    def time_limit(self) -> float | None:
        """The time limit in seconds; None if it applies to each of ``execution.trials`` instead."""
        return None if self.execution.trials else super().time_limit

    @property
    def has_inner_splits(self) -> bool:
        """Whether the hyperparameters are selected on other splits than those that score them."""
        return bool(self.inner_splitter or self.options.inner_folds)

    @property
    def plugins(self) -> list[Plugin]:
        return super().plugins + ([self.inner_splitter] if self.inner_splitter else [])

    @property
    def member_names(self) -> tuple[str, ...]:
        return () if self.plugin else CLASSIFIERS[self.builtin_name].member_names

    def estimate_seconds(self, n_samples: int, n_features: int, n_classes: int) -> float:
        if self.plugin:
            seconds = PLUGIN_CLASSIFIER_SECONDS
        else:
            classifier = CLASSIFIERS[self.builtin_name]
            seconds = classifier.estimate_seconds(n_samples, n_features, n_classes)
        if self.has_inner_splits:
            seconds *= self.options.inner_folds or DEFAULT_FOLD_COUNT
        return (
            seconds * len(self.candidates)
            if self.candidates and not self.execution.trials
            else seconds
        )

    def _get_builtin_version(self) -> int:
        return CLASSIFIERS[self.builtin_name].version

    def _build_option_params(self) -> MethodParams:
        params = super()._build_option_params() | {"raw": self.raw, "keep_rows": self.keep_rows}
        splitter = self.inner_splitter
        optional_params = {
            "inner_folds": splitter.id if splitter else self.options.inner_folds,
            "base_classifier": self.base_classifier,
            "candidates": self.candidates and compute_digest(self.candidates),
            # The search omits the trials that exceed their time limit.
            "time_limit": self.execution.trials and self.execution.trials[0].time_limit,
        }
        return params | {key: value for key, value in optional_params.items() if value}


def include_fallbacks(units: Iterable[WorkUnit]) -> Iterator[WorkUnit]:
    """Yield each of `units`, followed by its fallbacks."""
    for unit in units:
        yield unit
        yield from unit.execution.fallbacks


def _get_classifier_versions(names: Iterable[str]) -> dict[str, int]:
    return {name: CLASSIFIERS[name].version for name in names}


def build_measure_unit(
    name: str,
    options: EvaluationOptions | None = None,
    plugin: Plugin | None = None,
    splitter: Plugin | None = None,
) -> MeasureUnit | PropertyUnit:
    """Build the unit for a name that `select_measures` returned.

    Parameters
    ----------
    name : str
        The name of a measure, or a key of `PROPERTY_MEASURES`.
    options : EvaluationOptions, optional
        The evaluation options.
    plugin : Plugin, optional
        The code of a custom measure.
    splitter : Plugin, optional
        A custom splitter, which only a property uses.

    Returns
    -------
    MeasureUnit or PropertyUnit
    """
    options = options or EvaluationOptions()
    if plugin is None and name in PROPERTY_MEASURES:
        return PropertyUnit(name, options, splitter=splitter)
    return MeasureUnit(name, options, plugin)
