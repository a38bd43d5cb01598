"""A one-versus-one RBF support vector machine, with a search over gamma and C.

Logarithms of gamma and C are to base 10.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dmrun.learning.classifiers.hyperparameters import Hyperparameter
from dmrun.learning.classifiers.registry import register_classifier
from dmrun.learning.model_selection.correction_factors import LARGE_SEARCH_HIDDEN_OPTIMISM
from dmrun.learning.model_selection.random_streams import RandomStream
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.trials import Params, Trial, TrialHistory
from dmrun.learning.models.base import ScoredPredictions, predict_from_scores
from dmrun.learning.models.svm.rbf_svm import SvmModel, fill_rbf_kernel
from dmrun.learning.models.svm.smo import compute_min_margins, fit_one_vs_one

LOG_GAMMA_RANGE = (-8.0, 6.0)
LOG_C_RANGE = (-8.0, 4.0)
LOG_GAMMA_STEP = 0.8
LOG_C_STEP = 1.0
EXHAUSTIVE_LOG_C_GRID = (0.0, 1.0, 2.0, 3.0)
GOLDEN_SECTION_FRACTION = (3 - 5**0.5) / 2
GOLDEN_SECTION_ITERATIONS = 4
DISTANCE_SAMPLE_SIZE = 100
# A larger C can change the solution only if a dual coefficient reaches this fraction of C.
ACTIVE_BOUND_FRACTION = 0.99
# A large C is slow to fit, so each increase must reduce the loss by this many standard errors for
# each decade by which C exceeds 10.
MIN_IMPROVEMENT_PER_DECADE = 0.15
# Below this log C, constant predictions indicate underfitting, and do not stop the search.
MAX_UNDERFITTING_LOG_C = 2
WARM_START_C_RATIO = 4


class _SearchPoint(NamedTuple):
    log_gamma: float
    log_C: float


class _SvmSearch:
    """Cross-validation of (log gamma, log C) points, with one kernel matrix in memory.

    Each split warm-starts from its own solution for an earlier point, never from another split's,
    so no held-out row can leak, even if the solver stops early.
    """

    def __init__(self, views: list[SplitView], trials: TrialHistory) -> None:
        problem = trials.problem
        self.best_point = _SearchPoint(0.0, 0.0)
        self._views = views
        self._trials = trials
        self._problem = problem
        self._trial_by_point: dict[_SearchPoint, Trial] = {}
        self._class_offsets = _compute_class_offsets(views[0])
        self._train_weights = [problem.row_weights * split.train_mask for split in problem.splits]
        self._kernel = np.empty((problem.row_count, problem.row_count), np.float32)
        self._kernel_key: tuple[SplitView, float] | None = None
        self._dual_coefficients = np.zeros((len(views), problem.class_count, problem.row_count))
        self._best_dual_coefficients = self._dual_coefficients.copy()
        self._first_intercepts = np.empty(0)

    def evaluate_point(self, log_gamma: float, log_C: float) -> Trial:
        """Return the trial at `log_gamma` and `log_C`, running it if necessary."""
        point = _SearchPoint(
            _clip_and_round(log_gamma, LOG_GAMMA_RANGE), _clip_and_round(log_C, LOG_C_RANGE)
        )
        if point not in self._trial_by_point:
            gamma = 10**point.log_gamma
            C = 10**point.log_C
            predict_split = partial(self._predict_split, gamma, C)
            trial = self._trials.race_trial({"gamma": gamma, "C": C}, predict_split)
            trial.models.build_timing_model = partial(
                _build_model,
                self._views[0],
                self._dual_coefficients[0].copy(),
                self._first_intercepts,
                gamma,
            )
            self._trial_by_point[point] = trial
            if trial is self._trials.best_trial:
                self.best_point = point
                self._best_dual_coefficients = self._dual_coefficients.copy()
        return self._trial_by_point[point]

    def restore_best_solution(self) -> None:
        """Make the next trial warm-start from the solution at `best_point`."""
        self._dual_coefficients = self._best_dual_coefficients.copy()

    def compute_loss_near_best(self, log_gamma: float, log_C: float) -> float:
        """Return the loss at `log_gamma` and `log_C`, warm-starting from the best solution."""
        self.restore_best_solution()
        return self.evaluate_point(log_gamma, log_C).loss

    def minimize_over_c(self, log_gamma: float, log_C: float) -> float:
        """Increase `log_C` by 1 while the loss improves, and return the minimum loss."""
        losses = [self.evaluate_point(log_gamma, log_C).loss]
        while log_C < LOG_C_RANGE[1] and self._has_active_bound(10**log_C):
            log_C += 1
            trial = self.evaluate_point(log_gamma, log_C)
            is_constant = np.ptp(trial.predicted_labels) == 0
            is_underfitting = is_constant and log_C < MAX_UNDERFITTING_LOG_C
            standard_error = (trial.loss / self._problem.row_count) ** 0.5
            min_improvement = MIN_IMPROVEMENT_PER_DECADE * max(log_C - 1, 0) * standard_error
            has_plateaued = trial.loss >= losses[-1] - min_improvement
            losses.append(trial.loss)
            if has_plateaued and not is_underfitting:
                break
        return min(losses)

    def _has_active_bound(self, C: float) -> bool:
        """Return whether a dual coefficient of the first split is at its upper bound `C`."""
        return np.abs(self._dual_coefficients[0]).max() >= ACTIVE_BOUND_FRACTION * C

    def _predict_split(self, gamma: float, C: float, split_index: int) -> ScoredPredictions:
        view = self._views[split_index]
        if self._kernel_key != (view, gamma):
            fill_rbf_kernel(view.pairwise_distances, gamma, self._kernel)
            self._kernel_key = (view, gamma)
        dual_coefficients = self._dual_coefficients[split_index]
        upper_bounds = C * self._train_weights[split_index]
        intercepts = fit_one_vs_one(
            self._kernel, self._class_offsets, upper_bounds, dual_coefficients
        )
        if split_index == 0:
            self._first_intercepts = intercepts
        test_indices = self._problem.splits[split_index].test_indices
        margins = compute_min_margins(
            self._kernel, test_indices, self._class_offsets, dual_coefficients, intercepts
        )
        return predict_from_scores(margins)


def _clip_and_round(value: float, bounds: tuple[float, float]) -> float:
    """Clip `value` to `bounds`, and round it so that nearly equal points have the same key."""
    min_value, max_value = bounds
    return round(min(max(float(value), min_value), max_value), 4)


def _compute_class_offsets(view: SplitView) -> np.ndarray:
    """Return the index of the first row of each class, followed by the row count."""
    return np.concatenate([[0], np.cumsum(view.class_counts)])


def _estimate_log_gamma_scales(view: SplitView) -> tuple[float, float]:
    """Return the log gamma for the RMS distance, and that for the nearest-neighbour distance."""
    pairwise_distances = view.pairwise_distances
    rng = view.create_rng(RandomStream.SVM_DISTANCE_SAMPLE)
    sample_indices = rng.permutation(view.row_count)[:DISTANCE_SAMPLE_SIZE]
    distances = np.empty((len(sample_indices), view.row_count), np.float32)
    pairwise_distances.scan_blocks(
        lambda block, start: np.copyto(distances[start : start + len(block)], block),
        queries=pairwise_distances.points[sample_indices],
    )
    nonzero_mask = distances > 0
    if not nonzero_mask.any():
        return 0.0, 0.0
    rms_distance = np.sqrt(np.mean(distances.astype(float) ** 2))
    neighbour_distances = distances.min(axis=1, where=nonzero_mask, initial=distances.max())
    lower_quartile = np.sort(neighbour_distances)[len(neighbour_distances) // 4]
    unit = pairwise_distances.distance_unit
    return -2 * np.log10(rms_distance * unit), -2 * np.log10(lower_quartile * unit)


def _run_golden_section(
    compute_loss: Callable[[float], float], centre: float, radius: float
) -> None:
    """Minimize `compute_loss` within `radius` of `centre`, which is the best point so far."""
    low = centre - radius
    high = centre + radius
    min_loss = compute_loss(centre)
    for _ in range(GOLDEN_SECTION_ITERATIONS):
        is_probe_above = high - centre > centre - low + 1e-9
        farther_bound = high if is_probe_above else low
        probe = centre + GOLDEN_SECTION_FRACTION * (farther_bound - centre)
        loss = compute_loss(probe)
        if loss < min_loss:
            if is_probe_above:
                low = centre
            else:
                high = centre
            centre = probe
            min_loss = loss
        elif is_probe_above:
            high = probe
        else:
            low = probe


def _bracket_gamma(search: _SvmSearch, global_log_gamma: float, local_log_gamma: float) -> None:
    """Step down from `global_log_gamma`, then up to `local_log_gamma`, while the loss improves."""
    initial_loss = search.minimize_over_c(global_log_gamma, 0)

    previous_loss = initial_loss
    for step in (1, 2, 3):
        search.restore_best_solution()
        best_log_C = search.best_point.log_C
        initial_log_C = max(0, best_log_C - 1 if step == 1 else best_log_C)
        loss = search.minimize_over_c(global_log_gamma - step * LOG_GAMMA_STEP, initial_log_C)
        if loss > previous_loss or (loss == previous_loss and step > 1):
            break
        previous_loss = loss

    previous_loss = initial_loss
    start = global_log_gamma + LOG_GAMMA_STEP
    stop = max(local_log_gamma, start) + 0.5
    for log_gamma in np.arange(start, stop, LOG_GAMMA_STEP):
        loss = search.minimize_over_c(log_gamma, 0)
        # With multi-scale data, the loss can plateau before gamma reaches the finest scale.
        if loss >= previous_loss and log_gamma > local_log_gamma - 3 * LOG_GAMMA_STEP:
            break
        previous_loss = loss


def _search_gamma_and_c(views: list[SplitView], trials: TrialHistory) -> None:
    search = _SvmSearch(views, trials)
    global_log_gamma, local_log_gamma = _estimate_log_gamma_scales(views[0])
    if trials.is_exhaustive:
        start = global_log_gamma - 2 * LOG_GAMMA_STEP
        for log_gamma in np.arange(start, local_log_gamma + LOG_GAMMA_STEP, LOG_GAMMA_STEP):
            for log_C in EXHAUSTIVE_LOG_C_GRID:
                search.evaluate_point(log_gamma, log_C)
    else:
        _bracket_gamma(search, global_log_gamma, local_log_gamma)

    if trials.best_trial.loss > 0:
        trials.first_refinement_index = len(trials.all_trials)
        coarse_point = search.best_point
        loss_by_gamma = partial(search.compute_loss_near_best, log_C=coarse_point.log_C)
        _run_golden_section(loss_by_gamma, coarse_point.log_gamma, LOG_GAMMA_STEP)
        loss_by_C = partial(search.compute_loss_near_best, search.best_point.log_gamma)
        _run_golden_section(loss_by_C, coarse_point.log_C, LOG_C_STEP)


def _fit_svm(view: SplitView, train_mask: np.ndarray, params: Params) -> SvmModel:
    kernel = np.empty((view.row_count, view.row_count), np.float32)
    gamma = params.get("gamma") or 10 ** _estimate_log_gamma_scales(view)[0]
    fill_rbf_kernel(view.pairwise_distances, gamma, kernel)
    class_offsets = _compute_class_offsets(view)
    dual_coefficients = np.zeros((view.class_count, view.row_count))
    # Increasing C in warm-started steps converges much faster than starting at a large C.
    step_count = max(0, int(np.log(params["C"]) / np.log(WARM_START_C_RATIO)))
    for remaining_steps in range(step_count, -1, -1):
        C = params["C"] / WARM_START_C_RATIO**remaining_steps
        upper_bounds = C * view.row_weights * train_mask
        intercepts = fit_one_vs_one(kernel, class_offsets, upper_bounds, dual_coefficients)
    return _build_model(view, dual_coefficients, intercepts, gamma)


def _build_model(
    view: SplitView, dual_coefficients: np.ndarray, intercepts: np.ndarray, gamma: float
) -> SvmModel:
    # Row 0 is always included, because the model requires at least one support vector.
    is_first_row = np.arange(view.row_count) == 0
    support_indices = np.flatnonzero(dual_coefficients.any(axis=0) | is_first_row)
    return SvmModel(
        view.X[support_indices],
        np.searchsorted(support_indices, _compute_class_offsets(view)),
        dual_coefficients.take(support_indices, axis=1),
        intercepts,
        gamma,
    )


def _compute_row_limit(column_count: int, class_count: int) -> float:
    return min(10_000, 1e6 / class_count, (5e10 / column_count) ** 0.5)


def _estimate_seconds(row_count: int, column_count: int, class_count: int) -> float:
    return 0.01 + 5e-5 * row_count + 8e-8 * row_count * row_count


register_classifier(
    "svm",
    "An RBF support vector machine; gamma and C searched",
    display_name="Support vector machine",
    fit_model=_fit_svm,
    search_function=_search_gamma_and_c,
    residual_optimism=LARGE_SEARCH_HIDDEN_OPTIMISM,
    score_type="margins",
    version=3,
    row_limit_function=_compute_row_limit,
    runtime_function=_estimate_seconds,
    hyperparameters={
        "C": Hyperparameter(float, 1.0, 1e-8, 1e8),
        "gamma": Hyperparameter(float, None, 1e-12, 1e12),
    },
)
