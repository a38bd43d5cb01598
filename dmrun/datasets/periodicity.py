"""A test of whether the classes depend on the phase of a cycle, such as the hour of the day.

The unit of evidence is one phase of one cycle, such as one month of one year, and not one row.
An effect must therefore repeat across cycles, which drift and runs of one label do not.
"""

import numpy as np

from dmrun.datasets.leakage.feature_matrix import sum_by_code
from dmrun.utils.lazy_import import IMPORT_LOCK

MIN_CYCLE_COUNT = 1.5
MIN_RESIDUAL_DEGREES_OF_FREEDOM = 5
MAX_CLASS_COUNT = 10
_RIDGE_PENALTY = 1.0
_TOLERANCE = 1e-9


def compute_class_residuals(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the residuals of a ridge regression of the most frequent `labels` on `X`."""
    class_counts = np.bincount(labels)
    class_count = np.count_nonzero(class_counts)
    classes = np.argsort(-class_counts, kind="stable")[:class_count]
    Y = (labels[:, None] == classes[: 1 if class_count == 2 else MAX_CLASS_COUNT]).astype(float)
    Y -= Y.mean(axis=0)
    X = X - X.mean(axis=0)
    return Y - X @ _fit_ridge(X, Y)


def compute_periodicity_p_value(
    steps: np.ndarray, phase_count: int, responses: np.ndarray
) -> float:
    """Test whether the mean of any response depends on the phase.

    Parameters
    ----------
    steps : ndarray of int of shape (n_samples,)
        The time of each row in units of one phase. Its phase is ``steps % phase_count``.
    phase_count : int
        The number of phases in one cycle.
    responses : ndarray of shape (n_samples, n_responses)

    Returns
    -------
    float
        The Bonferroni-corrected p-value of F-tests of a sinusoid and of a mean for each phase.
        It is 1 unless the effect in each half of the time range predicts the other half.
    """
    cell_steps, cell_indices, row_counts = np.unique(steps, return_inverse=True, return_counts=True)
    if not len(cell_steps) or np.ptp(cell_steps) + 1 < MIN_CYCLE_COUNT * phase_count:
        return 1.0
    weights = np.sqrt(row_counts)[:, None]
    Y = sum_by_code(responses, cell_indices) / weights
    trend = weights * np.vander((cell_steps - cell_steps[0]) / np.ptp(cell_steps), 2)
    phases = cell_steps % phase_count
    bases = (encode_phases(phases, phase_count), np.eye(phase_count)[phases])

    # Prais-Winsten: remove the serial correlation of the cells, which drift causes.
    residuals, _ = _regress(trend, Y)
    residuals /= np.linalg.norm(residuals, axis=0) + _TOLERANCE
    correlation = float(np.clip((residuals[1:] * residuals[:-1]).sum(axis=0).max(), 0, 1))

    def whiten(matrix: np.ndarray) -> np.ndarray:
        first_row = np.sqrt(1 - correlation**2) * matrix[:1]
        return np.vstack([first_row, matrix[1:] - correlation * matrix[:-1]])

    min_p_value = 1.0
    for basis in bases:
        Y_replicated = Y[:, _compute_replicated_mask(weights * basis, weights, Y)]
        if Y_replicated.size:
            terms = whiten(weights * basis)
            p_value = _compute_f_test_p_value(whiten(trend), terms, whiten(Y_replicated))
            min_p_value = min(min_p_value, p_value)
    return min(1.0, min_p_value * len(bases) * responses.shape[1])


def encode_phases(steps: np.ndarray, phase_count: int) -> np.ndarray:
    """Return the cosine and sine of the phase of each of `steps`, of shape (n_samples, 2)."""
    angles = 2 * np.pi * (steps % phase_count) / phase_count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _compute_replicated_mask(terms: np.ndarray, intercept: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return whether a fit of `terms` to each half of a column of `Y` predicts the other half.

    The F-test alone assumes normal errors, so one abrupt change of the classes can pass it.
    """
    halves = [
        (_regress(intercept[rows], terms[rows])[0], _regress(intercept[rows], Y[rows])[0])
        for rows in np.array_split(np.arange(len(Y)), 2)
    ]
    mask = np.ones(Y.shape[1], bool)
    for (X_train, Y_train), (X_test, Y_test) in (halves, halves[::-1]):
        residuals = Y_test - X_test @ _fit_ridge(X_train, Y_train)
        mask &= (residuals**2).sum(axis=0) < (Y_test**2).sum(axis=0) - _TOLERANCE
    return mask


def _fit_ridge(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    return np.linalg.solve(X.T @ X + _RIDGE_PENALTY * np.eye(X.shape[1]), X.T @ Y)


def _regress(X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the least-squares residuals of `Y`, and the rank of `X`."""
    eigenvalues, eigenvectors = np.linalg.eigh(X.T @ X)
    mask = eigenvalues > _TOLERANCE * eigenvalues[-1]
    basis = X @ (eigenvectors[:, mask] / np.sqrt(eigenvalues[mask]))
    return Y - basis @ (basis.T @ Y), basis.shape[1]


def _compute_f_test_p_value(null_terms: np.ndarray, terms: np.ndarray, Y: np.ndarray) -> float:
    """Return the smallest p-value, over the columns of `Y`, of adding `terms` to `null_terms`."""
    with IMPORT_LOCK:
        from scipy.special import fdtrc

    null_residuals, null_rank = _regress(null_terms, Y)
    residuals, rank = _regress(np.hstack([null_terms, terms]), Y)
    term_count = rank - null_rank
    degrees_of_freedom = len(Y) - rank
    if term_count < 1 or degrees_of_freedom < MIN_RESIDUAL_DEGREES_OF_FREEDOM:
        return 1.0
    null_squares = (null_residuals**2).sum(axis=0) + _TOLERANCE
    squares = (residuals**2).sum(axis=0) + _TOLERANCE
    statistic = max(0, (null_squares / squares).max() - 1) * degrees_of_freedom / term_count
    return float(fdtrc(term_count, degrees_of_freedom, statistic))
