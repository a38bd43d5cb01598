"""The result of a property test, and the details that are specific to each property."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

DetailsT = TypeVar("DetailsT")


@dataclass(frozen=True)
class PropertyResult(Generic[DetailsT]):
    """The result of one property test.

    Attributes
    ----------
    found : bool
        Whether the property was detected.
    value : float
        The quantity that `DataProperty.description` names.
    low, high : float
        The bounds of a 95% confidence interval for `value`.
    feature_indices : sequence of int
        The features that show the property; empty if it was not detected.
    details : NamedTuple
        The property's supporting values, in one of the records of this module.
    """

    found: bool
    value: float
    low: float
    high: float
    feature_indices: Sequence[int]
    details: DetailsT


class NonlinearityDetails(NamedTuple):
    """The out-of-fold losses of the best linear model, and of the best model of any kind."""

    linear_loss: float
    best_loss: float


class InteractionDetails(NamedTuple):
    """The pairs of interacting features, strongest first; empty if no pair is significant."""

    feature_pairs: list[tuple[int, int]]


class SubgroupDetails(NamedTuple):
    """The clusters within the classes.

    Attributes
    ----------
    cluster_count_by_class : dict of str to int
        The cluster count of each class that has more than one cluster.
    has_linear_reference : bool
        Whether the mixture was compared with a linear model, instead of one Gaussian per class.
    """

    cluster_count_by_class: dict[str, int]
    has_linear_reference: bool


class CorrelationDetails(NamedTuple):
    """The most correlated pair of features.

    Attributes
    ----------
    feature_pair : tuple of int
        The two feature indices; empty if no pair is correlated.
    coefficient : float
        Their within-class correlation.
    is_class_specific : bool
        Whether the correlation is absent when the classes are pooled.
    """

    feature_pair: tuple[int, ...]
    coefficient: float
    is_class_specific: bool


class SkewDetails(NamedTuple):
    """The classifier that gains more from a rank transform: ``"logistic"`` or ``"knn"``."""

    classifier_name: str


class NuisanceDetails(NamedTuple):
    """The blend's excess loss over a model with feature selection; None unless significant."""

    blend_excess_loss: float | None


class LabelNoiseDetails(NamedTuple):
    """The source row numbers of the rows that are most likely to be mislabelled."""

    suspect_row_numbers: list[int]


class FewRowsDetails(NamedTuple):
    """Whether there were enough rows to fit a learning curve."""

    has_learning_curve: bool


class ErrorFloorDetails(NamedTuple):
    """Whether the learning curve has converged, and whether the irreducible loss is near zero."""

    is_converged: bool
    is_near_zero: bool


class UsefulFeatureDetails(NamedTuple):
    """The informative features.

    Attributes
    ----------
    feature_groups : list of list of int
        Each informative feature followed by those highly correlated with it, most important first.
    is_replaceable : bool
        Whether a model of the remaining features beats the baseline, and is not significantly
        worse than the blend.
    """

    feature_groups: list[list[int]]
    is_replaceable: bool
