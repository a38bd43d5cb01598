"""The interface of fitted models, and the conversion of their scores to probabilities."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from scipy import sparse

# Logits are log probabilities up to a constant. Margins only rank the classes, and need a
# calibration slope. Saved models store these strings.
ScoreType = Literal["probabilities", "logits", "margins"]
# A preprocessed feature matrix. Its type depends on the input format of the classifier.
ModelInput: TypeAlias = "np.ndarray | sparse.csr_matrix | pd.DataFrame"

# The candidate slopes, for margins with standard deviation 1.
CALIBRATION_SLOPE_GRID = np.geomspace(0.02, 40, 30)
MAX_CALIBRATION_ROWS = 3000


class ScoredPredictions(NamedTuple):
    """Predicted classes and their scores.

    Attributes
    ----------
    labels : ndarray of shape (row_count,)
        The predicted class indices.
    scores : ndarray of shape (row_count, class_count)
        The scores, of the classifier's `ScoreType`.
    """

    labels: np.ndarray
    scores: np.ndarray


class FittedModel:
    """The base class of fitted models.

    Attributes
    ----------
    has_training_rows : bool
        Whether the model stores training rows, which can then be recovered from a model file.
    """

    has_training_rows: ClassVar[bool] = False

    def compute_scores(self, X: ModelInput) -> np.ndarray:
        """Compute a score for each row and class.

        Parameters
        ----------
        X : array-like of shape (row_count, feature_count)
            The preprocessed features.

        Returns
        -------
        ndarray of shape (row_count, class_count)
            The scores, of the `ScoreType` that the classifier declares.
        """
        raise NotImplementedError

    def predict(self, X: ModelInput) -> ScoredPredictions:
        """Return the scores of the rows of `X`, and the class with the highest score in each."""
        return predict_from_scores(self.compute_scores(X))

    def get_best_params(self) -> dict[str, Any]:
        """Return the hyperparameters that the model selected during its own fit, if any."""
        return {}

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        """Check that the model's arrays are consistent with each other and with the data.

        Kernels do not check array bounds, so a deserialized model must pass this check before use.

        Parameters
        ----------
        feature_count : int
            The number of preprocessed features.
        class_count : int
            The number of classes.

        Returns
        -------
        bool
        """
        raise NotImplementedError


def are_valid_indices(indices: np.ndarray, length: int) -> bool:
    """Return whether all `indices` are integers in ``range(length)``."""
    return indices.dtype.kind in "iu" and bool(((indices >= 0) & (indices < length)).all())


def count_outputs(class_count: int) -> int:
    """Return the number of logits of a model: one for two classes, else one per class."""
    return 1 if class_count == 2 else class_count


def predict_from_scores(scores: np.ndarray) -> ScoredPredictions:
    """Return `scores` with the index of the highest score in each row."""
    return ScoredPredictions(scores.argmax(axis=1), scores)


def convert_to_probabilities(
    scores: np.ndarray, score_type: ScoreType, slope: float = 1.0
) -> np.ndarray:
    """Convert scores to class probabilities.

    Parameters
    ----------
    scores : ndarray of shape (row_count, class_count)
        The scores of a model.
    score_type : {"probabilities", "logits", "margins"}
        Probabilities are returned unchanged. Other scores are passed through a softmax.
    slope : float, default=1.0
        The multiplier of the scores before the softmax.

    Returns
    -------
    ndarray of shape (row_count, class_count)
    """
    if score_type == "probabilities":
        return scores
    # Transpose, because NumPy's reductions along a short last axis are slow.
    logits = np.ascontiguousarray(scores.T, float) * slope
    exponentials = np.exp(logits - logits.max(axis=0))
    return np.ascontiguousarray((exponentials / exponentials.sum(axis=0)).T)


def fit_calibration_slope(margins: np.ndarray, y: np.ndarray, sample_weights: np.ndarray) -> float:
    """Find the multiplier that converts margins to the logits with minimum log loss.

    This is Platt scaling without an intercept, so that the most probable class remains the
    predicted one. As in Platt scaling, label smoothing keeps the slope finite.

    Parameters
    ----------
    margins : ndarray of shape (row_count, class_count)
        Out-of-fold margins. At most `MAX_CALIBRATION_ROWS` evenly spaced rows are used.
    y : ndarray of shape (row_count,)
        The true class indices.
    sample_weights : ndarray of shape (row_count,)
        The weight of each row in the loss.

    Returns
    -------
    float
        The `slope` for `convert_to_probabilities`.
    """
    stride = len(y) // MAX_CALIBRATION_ROWS + 1
    class_margins = np.ascontiguousarray(margins[::stride].T)
    y = y[::stride]
    sample_weights = sample_weights[::stride]

    margin_scale = class_margins.std() or 1.0
    shifted_margins = (class_margins - class_margins.max(axis=0)) / margin_scale
    smoothing = 2 / (len(y) + 2)
    true_class_margins = shifted_margins[y, np.arange(len(y))]
    target_margins = (1 - smoothing) * true_class_margins + smoothing * shifted_margins.mean(axis=0)

    logits = (CALIBRATION_SLOPE_GRID[:, None, None] * shifted_margins).astype(np.float32)
    log_normalizers = np.log(np.exp(logits).sum(axis=1))
    target_logit_sums = CALIBRATION_SLOPE_GRID * (target_margins @ sample_weights)
    losses = log_normalizers @ sample_weights - target_logit_sums
    return float(CALIBRATION_SLOPE_GRID[losses.argmin()] / margin_scale)


def smooth_votes(votes: np.ndarray, vote_count: np.ndarray | float) -> np.ndarray:
    """Convert votes to non-zero probabilities, by dividing one extra vote among the classes.

    Parameters
    ----------
    votes : ndarray of shape (row_count, class_count)
        The vote totals, on any scale.
    vote_count : float or ndarray of shape (row_count, 1)
        The number of votes that each row represents.

    Returns
    -------
    ndarray of shape (row_count, class_count)
    """
    vote_fractions = votes / votes.sum(axis=1, keepdims=True)
    return (vote_fractions * vote_count + 1 / votes.shape[1]) / (vote_count + 1)


def expand_binary_logits(logits: np.ndarray) -> np.ndarray:
    """Prepend a column of zeros for the first class if `logits` has only one column."""
    if logits.shape[1] == 1:
        return np.hstack([np.zeros_like(logits), logits])
    return logits
