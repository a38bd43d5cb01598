"""The baseline of `benchmarks.cross_validation`: eight classifiers, tuned in scikit-learn."""

import functools
from collections.abc import Callable
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

CLASSIFIER_NAMES = ("nb", "gauss", "gmm_diag", "gmm_full", "knn", "tree", "svm", "mlp")
COMPONENT_COUNTS = (1, 2, 3, 5, 8)
MAX_NEIGHBOUR_COUNT = 25
HIDDEN_UNIT_COUNTS = range(2, 11)

INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2
GOLDEN_SECTION_EVALUATION_COUNT = 8
SVM_SEARCH_ROUND_COUNT = 2
# The error is constant over most of the thesis's range of gamma, so a golden-section search fails
# there. This searches LOG_GAMMA_RADIUS decades on either side of scikit-learn's default instead.
LOG_GAMMA_RADIUS = 3
LOG_COST_BOUNDS = (-2, 4)


class MixtureClassifier(ClassifierMixin, BaseEstimator):
    """One `GaussianMixture` per class. Unlike QDA, it can fit a class that has few rows.

    Parameters
    ----------
    n_components : int, default=1
        The maximum number of components of each class.
    covariance_type : {"full", "diag"}, default="full"
        As for `GaussianMixture`.
    """

    def __init__(self, n_components: int = 1, covariance_type: str = "full") -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Fit a mixture to the rows of `X` of each class in `y`."""
        self.classes_, class_counts = np.unique(y, return_counts=True)
        self.log_priors_ = np.log(class_counts)
        self.mixtures_ = []
        for label, row_count in zip(self.classes_, class_counts):
            X_class = X[y == label]
            if row_count == 1:
                # GaussianMixture requires two rows.
                X_class = X_class.repeat(2, axis=0)
            mixture = GaussianMixture(
                min(self.n_components, row_count),
                covariance_type=self.covariance_type,
                init_params="kmeans" if self.n_components > 1 else "random_from_data",
                random_state=0,
            )
            self.mixtures_.append(mixture.fit(X_class))
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the class with the maximum posterior probability for each row of `X`."""
        log_densities = np.column_stack([mixture.score_samples(X) for mixture in self.mixtures_])
        return self.classes_[(log_densities + self.log_priors_).argmax(axis=1)]


def build_candidates(name: str, min_train_row_count: int) -> list[BaseEstimator]:
    """Return the grid of the classifier `name`, for at least `min_train_row_count` rows."""
    if name == "nb":
        return [GaussianNB()]
    if name == "gauss":
        return [MixtureClassifier()]
    if name.startswith("gmm_"):
        covariance_type = name.removeprefix("gmm_")
        return [MixtureClassifier(count, covariance_type) for count in COMPONENT_COUNTS]
    if name == "knn":
        max_k = min(MAX_NEIGHBOUR_COUNT, min_train_row_count)
        return [KNeighborsClassifier(k) for k in range(1, max_k + 1)]
    if name == "tree":
        return [DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, random_state=0)]
    return [MLPClassifier((count,), solver="lbfgs", random_state=0) for count in HIDDEN_UNIT_COUNTS]


def minimize_by_golden_section(
    compute_error: Callable[[float], float], low: float, high: float
) -> float:
    """Return the evaluated point between `low` and `high` with the minimum `compute_error`."""
    left = high - INVERSE_GOLDEN_RATIO * (high - low)
    right = low + INVERSE_GOLDEN_RATIO * (high - low)
    errors = {left: compute_error(left), right: compute_error(right)}
    for _ in range(GOLDEN_SECTION_EVALUATION_COUNT - 2):
        if errors[left] <= errors[right]:
            high = right
            right = left
            left = high - INVERSE_GOLDEN_RATIO * (high - low)
            errors[left] = compute_error(left)
        else:
            low = left
            left = right
            right = low + INVERSE_GOLDEN_RATIO * (high - low)
            errors[right] = compute_error(right)
    return min(errors, key=lambda point: errors[point])


def search_svm_params(X: np.ndarray, evaluate_estimator: Callable[[BaseEstimator], float]) -> None:
    """Search gamma and C alternately, calling `evaluate_estimator` once for each distinct pair."""

    @functools.cache
    def compute_svm_error(log_gamma: float, log_cost: float) -> float:
        return evaluate_estimator(SVC(gamma=10**log_gamma, C=10**log_cost, cache_size=500))

    def search_gamma(log_cost: float) -> float:
        return minimize_by_golden_section(
            lambda log_gamma: compute_svm_error(log_gamma, log_cost),
            default_log_gamma - LOG_GAMMA_RADIUS,
            default_log_gamma + LOG_GAMMA_RADIUS,
        )

    def search_cost(log_gamma: float) -> float:
        return minimize_by_golden_section(
            lambda log_cost: compute_svm_error(log_gamma, log_cost), *LOG_COST_BOUNDS
        )

    default_log_gamma = -np.log10(X.shape[1] * X.var())
    best_log_cost = 0.0
    for _ in range(SVM_SEARCH_ROUND_COUNT):
        best_log_gamma = search_gamma(best_log_cost)
        best_log_cost = search_cost(best_log_gamma)


def tune_classifier(
    name: str, X: np.ndarray, y: np.ndarray, splits: list[tuple[np.ndarray, np.ndarray]]
) -> tuple[float, BaseEstimator]:
    """Search the hyperparameters of a classifier by cross-validation.

    Parameters
    ----------
    name : str
        One of `CLASSIFIER_NAMES`.
    X : ndarray of shape (row_count, feature_count)
        The scaled features.
    y : ndarray of shape (row_count,)
        The labels.
    splits : list of tuple of ndarray
        The training indices and the test indices of each fold.

    Returns
    -------
    error : float
        The minimum cross-validation error.
    estimator : BaseEstimator
        The first estimator with that error, unfitted.
    """
    trials: list[tuple[float, BaseEstimator]] = []
    test_sizes = [len(test_indices) for _, test_indices in splits]

    def evaluate_estimator(estimator: BaseEstimator) -> float:
        accuracies = cross_val_score(estimator, X, y, cv=splits, error_score="raise")
        error = 1 - np.average(accuracies, weights=test_sizes)
        trials.append((error, estimator))
        return error

    if name == "svm":
        search_svm_params(X, evaluate_estimator)
    else:
        for candidate in build_candidates(name, len(y) - max(test_sizes)):
            evaluate_estimator(candidate)
    return min(trials, key=lambda trial: trial[0])
