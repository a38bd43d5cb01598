"""An adapter from a user's scikit-learn-style estimator to `FittedModel`."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dmrun.learning.models.base import FittedModel, ModelInput, ScoredPredictions, ScoreType
from dmrun.learning.models.estimator_labels import encode_estimator_labels
from dmrun.learning.numerics.cost import exclude_from_cost
from dmrun.utils.errors import format_list
from dmrun.utils.lazy_import import IMPORT_LOCK

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

# Hashed into the result ids of custom estimators. Increase it when their values change.
VERSION = 2

PROBABILITY_SUM_TOLERANCE = 1e-3
SCORE_METHOD_NAMES = ("predict_proba", "decision_function")


class EstimatorError(Exception):
    """A user's estimator violated the classifier interface."""


def infer_score_type(estimator: object) -> ScoreType:
    """Return the type of the scores that `FittedEstimator` computes for `estimator`.

    Without ``predict_proba``, the decision function or else the one-hot labels serve as margins.
    """
    return "probabilities" if hasattr(estimator, "predict_proba") else "margins"


@dataclass(frozen=True)
class FittedEstimator(FittedModel):
    """A fitted user estimator, whose outputs are validated.

    Attributes
    ----------
    estimator : estimator or None
        The estimator, or None if the training rows had only one class.
    training_labels : ndarray of shape (label_count,)
        The sorted labels that were passed to ``fit``.
    training_classes : ndarray of int of shape (label_count,)
        The class index that each of `training_labels` represents.
    class_count : int
        The number of classes, including those that are absent from the training rows.
    class_weights : ndarray of shape (class_count,), optional
        Multipliers of the probabilities, for an estimator that was trained without class weights.
    """

    estimator: "BaseEstimator | None"
    training_labels: np.ndarray
    training_classes: np.ndarray
    class_count: int
    class_weights: np.ndarray | None = None

    def predict(self, X: ModelInput) -> ScoredPredictions:
        """Predict the rows of `X`, or raise `EstimatorError` if an output is invalid."""
        estimator = self.estimator
        row_count = X.shape[0]
        if estimator is None:
            labels = np.full(row_count, self.training_classes[0])
            return ScoredPredictions(labels, np.eye(self.class_count)[labels])

        label_count = len(self.training_classes)
        with _wrap_estimator_call():
            # The cost counts one pass over the rows, which is all that a built-in model makes.
            has_scores = any(hasattr(estimator, name) for name in SCORE_METHOD_NAMES)
            with exclude_from_cost() if has_scores else nullcontext():
                labels = _encode_predictions(estimator.predict(X), row_count, self.training_labels)
            if hasattr(estimator, "predict_proba"):
                probabilities = estimator.predict_proba(X)
                label_scores = _validate_probabilities(probabilities, row_count, label_count)
                absent_class_score = 0.0
            else:
                label_scores = _compute_margins(estimator, X, labels, label_count)
                absent_class_score = label_scores.min()
        if self.class_weights is not None:
            label_scores = label_scores * self.class_weights[self.training_classes]
            label_scores /= label_scores.sum(axis=1, keepdims=True)
            labels = label_scores.argmax(axis=1)
        scores = np.full((row_count, self.class_count), absent_class_score)
        scores[:, self.training_classes] = label_scores
        return ScoredPredictions(self.training_classes[labels], scores)

    def get_best_params(self) -> dict[str, Any]:
        """Return ``best_params_`` of the estimator, or of the steps of a pipeline."""
        return _collect_best_params(self.estimator)


def format_failure_reason(error: BaseException) -> str:
    """Describe the exception `error` for a failed result or trial."""
    if isinstance(error, SystemExit):
        return f"the code called sys.exit({error.code!r})"
    if isinstance(error, EstimatorError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def fit_estimator(
    estimator: "BaseEstimator",
    X: ModelInput,
    y: np.ndarray,
    *,
    class_names: tuple[str, ...],
    class_weights: np.ndarray,
    sample_weights: np.ndarray | None,
    groups: np.ndarray | None,
    seed: int,
) -> FittedEstimator:
    """Fit a user's estimator in place.

    Parameters
    ----------
    estimator : estimator
        An object with ``fit`` and ``predict`` methods.
    X : array-like of shape (row_count, feature_count)
        The training features.
    y : ndarray of shape (row_count,)
        Indices into `class_names`. The estimator receives `encode_estimator_labels` of them.
    class_names : tuple of str
        The name of each class.
    class_weights : ndarray of shape (class_count,)
        They are applied through the ``class_weight`` parameter of the final predictor if it has
        one, else to the probabilities, else as sample weights. They are not applied if the user
        has weighted the classes.
    sample_weights, groups : ndarray of shape (row_count,) or None
        See `fit_with_metadata`.
    seed : int
        The value for each ``random_state`` parameter that is None, and the seed for resampling.

    Returns
    -------
    FittedEstimator
    """
    with IMPORT_LOCK:
        from dmrun.learning.models import estimator_metadata, estimator_params

    y_estimator = encode_estimator_labels(estimator, y, class_names)
    training_labels, first_rows = np.unique(y_estimator, return_index=True)
    training_classes = y[first_rows]
    class_count = len(class_weights)
    if len(training_classes) == 1:
        return FittedEstimator(None, training_labels, training_classes, class_count)

    label_weights = class_weights[training_classes]
    probability_weights = None
    with _wrap_estimator_call():
        estimator_params.seed_estimator(estimator, seed)
        if np.ptp(label_weights) and not estimator_params.has_user_class_weights(estimator):
            prefix, predictor = estimator_params.find_final_predictor(estimator)
            if "class_weight" in estimator_params.get_params(predictor):
                weight_by_label = dict(zip(training_labels.tolist(), label_weights))
                estimator.set_params(**{f"{prefix}class_weight": weight_by_label})
            elif hasattr(estimator, "predict_proba"):
                probability_weights = class_weights
            elif sample_weights is None:
                sample_weights = class_weights[y]
            else:
                sample_weights = class_weights[y] * sample_weights
        estimator_metadata.fit_with_metadata(
            estimator, X, y_estimator, sample_weights=sample_weights, groups=groups, seed=seed
        )
    return FittedEstimator(
        estimator, training_labels, training_classes, class_count, probability_weights
    )


def _collect_best_params(estimator: object, prefix: str = "") -> dict[str, Any]:
    best_params = getattr(estimator, "best_params_", None)
    if isinstance(best_params, Mapping):
        return {f"{prefix}{name}": value for name, value in best_params.items()}
    params: dict[str, Any] = {}
    for name, step in getattr(estimator, "named_steps", {}).items():
        params |= _collect_best_params(step, f"{prefix}{name}__")
    return params


@contextmanager
def _wrap_estimator_call() -> Iterator[None]:
    """Ignore convergence warnings, and convert SystemExit to `EstimatorError`."""
    with IMPORT_LOCK:
        from sklearn.exceptions import ConvergenceWarning

    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            yield
    except SystemExit as error:
        raise EstimatorError(f"the estimator called sys.exit({error.code!r})") from error


def _encode_predictions(
    predictions: ArrayLike, row_count: int, training_labels: np.ndarray
) -> np.ndarray:
    """Return the output of ``predict`` as a vector of indices into the sorted `training_labels`."""
    labels = np.asarray(predictions)
    label_list = format_list(map(repr, training_labels.tolist()))
    requirement = f"It must return one label per row, from the labels passed to fit: {label_list}"
    if labels.size != row_count:
        raise EstimatorError(
            f"predict returned an array of shape {labels.shape} for {row_count} rows. {requirement}"
        )
    labels = labels.ravel()
    valid_mask = np.isin(labels, training_labels)
    if not valid_mask.all():
        invalid_label = labels[~valid_mask].tolist()[0]
        raise EstimatorError(f"predict returned {invalid_label!r}. {requirement}")
    return np.searchsorted(training_labels, labels.astype(training_labels.dtype))


def _validate_probabilities(output: ArrayLike, row_count: int, label_count: int) -> np.ndarray:
    """Return the `output` of ``predict_proba`` as a float matrix whose rows are distributions."""
    probabilities = np.asarray(output, float)
    if probabilities.shape != (row_count, label_count):
        raise EstimatorError(
            f"predict_proba must return an array of shape {(row_count, label_count)}, "
            f"but returned shape {probabilities.shape}"
        )
    row_sums = probabilities.sum(axis=1)
    if not (probabilities.min() >= 0 and np.allclose(row_sums, 1, atol=PROBABILITY_SUM_TOLERANCE)):
        raise EstimatorError(
            "predict_proba must return non-negative probabilities that sum to 1 in each row, but "
            f"the minimum is {probabilities.min():g} and the sums are {row_sums.min():g} to "
            f"{row_sums.max():g}"
        )
    return probabilities


def _compute_margins(
    estimator: "BaseEstimator", X: ModelInput, labels: np.ndarray, label_count: int
) -> np.ndarray:
    """Return the decision function if it is finite and per class, or else one-hot `labels`."""
    if hasattr(estimator, "decision_function"):
        margins = np.asarray(estimator.decision_function(X), float)
        if margins.ndim == 1:
            margins = np.column_stack([-margins, margins])
        # One-vs-one margins have a column for each pair of classes, and three classes have three.
        is_pairwise = getattr(estimator, "decision_function_shape", "") == "ovo" and label_count > 2
        if margins.shape[1] == label_count and not is_pairwise and np.isfinite(margins).all():
            return margins
    return np.eye(label_count)[labels]
