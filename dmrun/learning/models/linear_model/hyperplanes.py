"""Separating hyperplanes, fitted by least squares or by Smith's linear program."""

import numpy as np

from dmrun.utils.lazy_import import IMPORT_LOCK

# Scores are rounded to this many decimals, so that rounding errors do not break ties.
SCORE_DECIMALS = 9


def cross_predict_least_squares(
    X: np.ndarray, y: np.ndarray, folds: np.ndarray, class_weights: np.ndarray, ridge: float = 1e-6
) -> np.ndarray:
    """Compute the out-of-fold predictions of a least-squares linear discriminant.

    Parameters
    ----------
    X : ndarray of shape (row_count, feature_count)
        The features.
    y : ndarray of shape (row_count,)
        The class indices.
    folds : ndarray of shape (row_count,)
        The fold index of each row.
    class_weights : ndarray of shape (class_count,)
        The weight of each class in the squared error.
    ridge : float, default=1e-6
        The L2 penalty.

    Returns
    -------
    ndarray of shape (row_count,)
        The predicted class indices.
    """
    sqrt_weights = np.sqrt(class_weights)
    design_matrix = np.column_stack([X, np.ones(len(X))])
    design_matrix *= sqrt_weights[y, None]
    class_targets = np.diag(sqrt_weights)

    fold_indices = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    fold_matrices = [design_matrix[indices] for indices in fold_indices]
    fold_grams = np.array([matrix.T @ matrix for matrix in fold_matrices])
    fold_moments = np.array(
        [
            matrix.T @ class_targets[y[indices]]
            for matrix, indices in zip(fold_matrices, fold_indices)
        ]
    )
    # The normal equations without a fold are the totals minus the terms of that fold.
    total_gram = fold_grams.sum(axis=0) + ridge * np.eye(design_matrix.shape[1])
    total_moments = fold_moments.sum(axis=0)
    fold_coefficients = np.linalg.solve(total_gram - fold_grams, total_moments - fold_moments)

    predictions = np.empty_like(y)
    for indices, matrix, coefficients in zip(fold_indices, fold_matrices, fold_coefficients):
        predictions[indices] = (matrix @ coefficients).round(SCORE_DECIMALS).argmax(axis=1)
    return predictions


def fit_smith_hyperplane(X_signed: np.ndarray) -> np.ndarray:
    """Find the coefficients ``w`` that minimize ``sum(max(0, 1 - X_signed @ w))``.

    HiGHS solves the dual program, which has one constraint per feature instead of one per row.

    Parameters
    ----------
    X_signed : ndarray of shape (row_count, feature_count)
        The rows, multiplied by their labels of +1 or -1.

    Returns
    -------
    ndarray of shape (feature_count,)

    Raises
    ------
    ArithmeticError
        If both the simplex method and the interior-point method fail.
    """
    row_count, feature_count = X_signed.shape
    if row_count <= feature_count:
        # Wide data usually has an exact solution, with zero loss.
        coefficients = np.linalg.lstsq(X_signed, np.ones(row_count), rcond=None)[0]
        if np.allclose(X_signed @ coefficients, 1):
            return coefficients

    with IMPORT_LOCK:
        from scipy import optimize

    for method in ("highs-ds", "highs-ipm"):
        dual_solution = optimize.linprog(
            -np.ones(row_count),
            A_eq=X_signed.T,
            b_eq=np.zeros(feature_count),
            bounds=(0, 1),
            method=method,
            options={"presolve": False},
        )
        if dual_solution.success:
            return -dual_solution.eqlin.marginals
    raise ArithmeticError(f"HiGHS failed to solve Smith's linear program: {dual_solution.message}")
