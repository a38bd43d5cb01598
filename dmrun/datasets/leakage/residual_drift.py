"""A permutation test of whether a linear model's residuals depend on time."""

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.leakage.feature_matrix import sum_by_code
from dmrun.learning.classifiers import get_base_classifier
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.models.base import convert_to_probabilities
from dmrun.learning.options import EvaluationOptions

PERMUTATION_COUNT = 400
MAX_COLUMN_COUNT = 20
MAX_CLASS_COUNT = 4
LOGISTIC_C = 0.3
WINDOW_LENGTHS = (2, 8, 32, 128, 512)
# The fractions of the significance level for the slopes and the intercepts. Drift in the slopes is
# harder to detect, and biases every metric.
SIGNIFICANCE_FRACTIONS = (0.75, 0.25)
_PERMUTATION_STREAM = 5


def compute_drift_p_value(dataset: Dataset, time_index: int, *, can_be_measurement: bool) -> float:
    """Test the null hypothesis that the decision boundary is independent of time.

    If the class priors or the boundary drift, the per-row gradients of the loss are autocorrelated
    (Nyblom, JASA 84, 1989). Their sums over windows of several lengths are compared with those of
    permuted rows. Each group counts as one row, at its earliest time.

    Parameters
    ----------
    dataset : Dataset
    time_index : int
        The feature that holds the time, which has no missing value.
    can_be_measurement : bool
        If True, the time is a feature of the model, and only the other features' slopes are tested.

    Returns
    -------
    float
    """
    times = dataset.values[:, time_index]
    model_data = dataset if can_be_measurement else dataset.drop_feature(time_index)
    problem = CrossValidationProblem(model_data, EvaluationOptions())
    untested_index = time_index if can_be_measurement else None
    gradients, intercept_count = _compute_row_gradients(problem, untested_index)
    groups = problem.labelled_data.groups
    if groups is None:
        groups = np.arange(len(gradients))
    group_times = np.full(groups.max() + 1, np.inf)
    np.minimum.at(group_times, groups, times[problem.input_indices])

    # Break ties in time at random, because the rows of `problem` are sorted by class.
    rng = problem.create_rng(_PERMUTATION_STREAM)
    time_order = np.lexsort((rng.random(len(group_times)), group_times))
    series = sum_by_code(gradients, groups)[time_order]
    series = series - series.mean(axis=0)

    permutations = (rng.permutation(series) for _ in range(PERMUTATION_COUNT))
    sums_of_squares = np.array(
        [_sum_squared_windows(series), *map(_sum_squared_windows, permutations)]
    )
    slope_p_value = _compute_p_value(sums_of_squares[..., intercept_count:])
    if can_be_measurement:
        return slope_p_value
    p_values = (slope_p_value, _compute_p_value(sums_of_squares[..., :intercept_count]))
    return float(np.divide(p_values, SIGNIFICANCE_FRACTIONS).min())


def _compute_p_value(sums_of_squares: np.ndarray) -> float:
    """Rank the first of `sums_of_squares`, of shape (n_orders, n_windows, n_columns)."""
    # The cube root makes a sum of squares approximately normal.
    statistics = np.cbrt(sums_of_squares.sum(axis=2))
    z_scores = (statistics - statistics.mean(axis=0)) / (statistics.std(axis=0) + 1e-12)
    mean_z_scores = z_scores.mean(axis=1)
    return float((mean_z_scores >= mean_z_scores[0]).mean())


def _compute_row_gradients(
    problem: CrossValidationProblem, untested_index: int | None
) -> tuple[np.ndarray, int]:
    """Return each row's logistic regression gradient, and the count of its leading intercepts."""
    view = problem.get_final_view("matrix")
    train_mask = np.ones(view.row_count, bool)
    model = get_base_classifier("logistic").fit_model(view, train_mask, {"C": LOGISTIC_C})
    probabilities = convert_to_probabilities(model.compute_scores(view.X), "logits")
    residuals = np.eye(view.class_count)[view.y] - probabilities

    class_count = min(view.class_count - 1, MAX_CLASS_COUNT)
    residuals = residuals[:, np.argsort(-view.class_counts)[:class_count]]
    X = view.X[:, view.source_feature_indices != untested_index]
    X = X[:, np.argsort(-X.var(axis=0))[:MAX_COLUMN_COUNT]]
    design_matrix = np.c_[np.ones(len(X)), X - X.mean(axis=0)]
    gradients = residuals[:, None, :] * design_matrix[:, :, None]
    return gradients.reshape(len(X), -1), class_count


def _sum_squared_windows(gradients: np.ndarray) -> np.ndarray:
    """Return each column's sum of squared window sums, for the prefixes and `WINDOW_LENGTHS`."""
    cumulative_sums = gradients.cumsum(axis=0)
    window_sums = [cumulative_sums] + [
        cumulative_sums[length:] - cumulative_sums[:-length]
        for length in WINDOW_LENGTHS
        if length <= len(gradients) / 2
    ]
    return np.array([np.einsum("ij,ij->j", sums, sums) for sums in window_sums])
