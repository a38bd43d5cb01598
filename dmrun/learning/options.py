"""Evaluation options. This module imports no third-party library, so that ``--help`` is fast."""

from dataclasses import dataclass
from typing import Any, Literal

from dmrun.utils.exceptions import InputError

ScalingMethod = Literal["robust", "standard", "minmax", "none"]
DistanceMetric = Literal["euclidean", "gower"]
ClassWeighting = Literal["none", "sqrt", "balanced"]
MetricName = Literal[
    "error", "balanced", "auc", "average_precision", "log_loss", "brier", "f1", "mcc"
]

# scikit-learn's scorers that equal a metric, up to its sign or its complement.
METRIC_ALIASES: dict[str, MetricName] = {
    "accuracy": "error",
    "balanced_accuracy": "balanced",
    "recall_macro": "balanced",
    "roc_auc": "auc",
    "roc_auc_ovr": "auc",
    "neg_log_loss": "log_loss",
    "neg_brier_score": "brier",
    "matthews_corrcoef": "mcc",
}
# Other scorers with these prefixes average over the classes differently.
_AVERAGING_BY_SCORER_PREFIX = {
    "f1_": "'f1' is that of the positive class, or with three or more classes the macro average",
    "roc_auc_": "'auc' is the unweighted mean of the one-vs-rest values",
}

DEFAULT_FOLD_COUNT = 10
MAX_SPLIT_COUNT = 1000
# A dataset with more features than this is wide, and most classifiers screen its features.
WIDE_FEATURE_THRESHOLD = 300
# Above these row counts, LARGE_DATASET_FOLD_COUNT folds give nearly the same estimate as
# DEFAULT_FOLD_COUNT folds, in half the time.
LARGE_ROW_THRESHOLD = 5000
LARGE_WIDE_ROW_THRESHOLD = 1000
LARGE_DATASET_FOLD_COUNT = 5


def resolve_metric_alias(name: Any) -> Any:
    """Return the metric for a key of `METRIC_ALIASES`, and any other `name` unchanged.

    Parameters
    ----------
    name : object
        The user's value, which the caller must still validate.

    Raises
    ------
    InputError
        If `name` is a scikit-learn scorer that resembles a metric, but can differ from it.
    """
    if not isinstance(name, str):
        return name
    if name in METRIC_ALIASES:
        return METRIC_ALIASES[name]
    for prefix, averaging in _AVERAGING_BY_SCORER_PREFIX.items():
        if name.startswith(prefix):
            raise InputError(f"metric {name!r} is not supported. The metric {averaging}.")
    return name


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """The user's options for training and validation.

    Attributes
    ----------
    metric : MetricName, default "error"
        The metric by which classifiers are tuned and ranked. An alias is replaced by its metric.
    weighting : ClassWeighting, optional
        The class weighting in training. By default, the one that suits `metric`.
    scale : ScalingMethod, optional
        The feature scaling. By default, see `classifier_scale` and `measure_scale`.
    distance : DistanceMetric, optional
        The distance for measures. By default, the one in each measure's published definition.
    folds : int or None, default 10
        The number of folds. If None, it depends on the shape of the dataset.
    inner_folds : int, optional
        The number of inner folds of nested cross-validation. By default, validation is not nested.
    stratify : bool, default False
        Whether every fold must preserve the proportion of every class.
    seed : int, default 0
        The seed of all random draws.
    time_limit : float, optional
        The time limit of the blend, in seconds.
    """

    metric: MetricName = "error"
    weighting: ClassWeighting | None = None
    scale: ScalingMethod | None = None
    distance: DistanceMetric | None = None
    folds: int | None = DEFAULT_FOLD_COUNT
    inner_folds: int | None = None
    stratify: bool = False
    seed: int = 0
    time_limit: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "metric", resolve_metric_alias(self.metric))

    def get_fold_count(self, row_count: int, feature_count: int) -> int:
        """Return `folds`, or the default for `row_count` rows and `feature_count` features."""
        if self.folds:
            return self.folds
        is_wide = feature_count > WIDE_FEATURE_THRESHOLD
        row_threshold = LARGE_WIDE_ROW_THRESHOLD if is_wide else LARGE_ROW_THRESHOLD
        return LARGE_DATASET_FOLD_COUNT if row_count > row_threshold else DEFAULT_FOLD_COUNT

    @property
    def classifier_scale(self) -> ScalingMethod:
        """The scaling for classifiers; by default, robust."""
        return self.scale or "robust"

    @property
    def measure_scale(self) -> ScalingMethod:
        """The scaling for measures; by default z-scores, which their published values assume."""
        return self.scale or "standard"
