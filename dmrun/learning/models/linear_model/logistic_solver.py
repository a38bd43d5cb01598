"""L2-regularized logistic regression on any subset of the rows of one dense matrix."""

import threading
from typing import NamedTuple

import numpy as np

from dmrun.learning.models.base import count_outputs, expand_binary_logits
from dmrun.learning.models.linear_model.linear import LinearModel
from dmrun.learning.models.mlp import build_input_tiles, build_tiled_batch, minimize_loss
from dmrun.learning.numerics.pca import compute_principal_components

MAX_ITERATIONS = 200
# A typical value of p * (1 - p) near the optimum. It affects the preconditioner, not the optimum.
TYPICAL_CURVATURE = 0.05


class _PreconditionedInputs(NamedTuple):
    """The tiles of ``X_rotated * scales``, whose Hessian is near the identity for this `C`."""

    C: float
    scales: np.ndarray
    tiles: np.ndarray


class LogisticSolver:
    """Fits logistic regressions with different sample weights and penalties to one matrix.

    The rows are rotated to their principal axes, which does not change the L2 penalty. On those
    axes L-BFGS converges in few iterations, and wide data has no more columns than rows.

    Parameters
    ----------
    X : ndarray of shape (row_count, feature_count)
        The features.
    y : ndarray of shape (row_count,)
        The class indices.

    Attributes
    ----------
    principal_components : PrincipalComponents
        The principal components of `X`.
    X_rotated : ndarray of shape (row_count, component_count)
        The centred rows on the principal axes.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        self.y = y
        self.output_count = count_outputs(int(y.max()) + 1)
        self.principal_components = compute_principal_components(X)
        self.X_rotated = (X - self.principal_components.mean) @ self.principal_components.axes
        self._cached_inputs: _PreconditionedInputs | None = None
        self._cache_lock = threading.Lock()

    def fit(
        self, sample_weights: np.ndarray, C: float, initial_model: LinearModel | None = None
    ) -> LinearModel:
        """Fit a model of `X_rotated`.

        Parameters
        ----------
        sample_weights : ndarray of shape (row_count,)
            The row weights. A row with weight 0 is held out.
        C : float
            The inverse regularization strength, as in scikit-learn.
        initial_model : LinearModel, optional
            An earlier result of this method, for a warm start.

        Returns
        -------
        LinearModel
            `convert_to_input_space` converts it to a model of the original features.
        """
        _, scales, tiles = self._get_preconditioned_inputs(C)
        parameters, weight_decays = np.zeros((2, self.output_count, tiles.shape[1]), np.float32)
        # Input 0 is the constant for the intercept.
        feature_slice = slice(1, len(scales) + 1)
        weight_decays[:, feature_slice] = scales**2 / (C * sample_weights.sum())
        if initial_model is not None:
            output_slice = slice(-self.output_count, None)
            parameters[:, 0] = initial_model.intercepts[output_slice]
            parameters[:, feature_slice] = initial_model.coefficients.T[output_slice] / scales

        minimize_loss(
            parameters.ravel(),
            hidden_unit_count=0,
            class_count=max(self.output_count, 2),
            batch=build_tiled_batch(tiles, self.y, sample_weights),
            weight_decays=weight_decays.ravel(),
            max_iterations=MAX_ITERATIONS,
        )
        class_parameters = expand_binary_logits(parameters.T.astype(float))
        return LinearModel(class_parameters[feature_slice] * scales[:, None], class_parameters[0])

    def convert_to_input_space(self, model: LinearModel) -> LinearModel:
        """Convert a `model` of `X_rotated` to the equivalent model of the original features."""
        coefficients = self.principal_components.axes @ model.coefficients
        intercepts = model.intercepts - self.principal_components.mean @ coefficients
        return LinearModel(coefficients, intercepts)

    def _get_preconditioned_inputs(self, C: float) -> _PreconditionedInputs:
        """Return the inputs for `C`. Those for the most recent value are cached."""
        with self._cache_lock:
            if self._cached_inputs is None or C != self._cached_inputs.C:
                penalty_variance = 1 / (TYPICAL_CURVATURE * C * len(self.y))
                scales = (self.principal_components.variances + penalty_variance) ** -0.5
                tiles = build_input_tiles(self.X_rotated * scales)
                self._cached_inputs = _PreconditionedInputs(C, scales, tiles)
            return self._cached_inputs
