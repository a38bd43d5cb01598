"""The learning curve: the loss on fixed test rows, after training on fractions of the data."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dmrun.diagnostics.models.comparison import ModelComparator
from dmrun.diagnostics.models.surrogate import SurrogateBlend
from dmrun.diagnostics.random_streams import DiagnosticStream
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.splits import Split

TRAIN_FRACTIONS = (1 / 2, 1 / 4, 1 / 8)
TARGET_TEST_ROW_COUNT = 4000
MAX_SPLIT_COUNT = 10
MIN_ROWS_PER_CLASS = 2
# The number of points that are needed to fit a slope.
MIN_CURVE_POINT_COUNT = 3
DECREASE_Z_THRESHOLD = 2

# The curve is extrapolated to ROW_COUNT_MULTIPLIER times the rows.
EXTRAPOLATED_DOUBLING_COUNT = 2
ROW_COUNT_MULTIPLIER = 2**EXTRAPOLATED_DOUBLING_COUNT

# The loss is modelled as a sigmoid in log(row count), with an upper asymptote of
# MAX_LOSS_BASELINE_RATIO times the baseline loss. Its log odds are then linear in log(row count).
MAX_LOSS_BASELINE_RATIO = 1.3
LOSS_EPSILON = 1e-3
# These bound the odds of a loss near the asymptote.
MAX_ASYMPTOTE_FRACTION = 0.9
MIN_ASYMPTOTE_MARGIN = 0.1

# The extrapolation constants were fitted on 32 real datasets of the tuning partition, at several
# sizes. The slope persists longer if the blend has more weight on flexible classifiers, and if the
# curve has not been flattening.
SIMPLE_CLASSIFIER_NAMES = ("logistic", "additive", "gauss")
BASE_EXTRAPOLATION_FACTOR = 1.35
FLEXIBLE_EXTRAPOLATION_FACTOR = 0.4
SLOPE_RATIO_EXPONENT = 1.25
NOISE_STANDARD_ERRORS = 1.5
SLOPE_RATIO_BOUNDS = (0.2, 1.3)
SLOPE_RATIO_SMOOTHING = 0.01


@dataclass(frozen=True)
class LearningCurve:
    """A measured learning curve, and the parameters of its extrapolation.

    Attributes
    ----------
    loss_by_train_fraction : dict of float to float
        The metric's loss for each fraction of the training rows, from 1.0 downwards.
    baseline_loss : float
        The loss of a model that predicts from the class priors.
    flexible_member_weight : float
        The blend's total weight on classifiers outside `SIMPLE_CLASSIFIER_NAMES`.
    slope : float
        The expected decrease in the log odds of the loss, with four times the rows.
    slope_ratio : float
        The decrease over the last doubling of the rows, relative to the earlier doublings.
    is_decreasing : bool
        Whether all the rows give a significantly lower Brier score than a quarter of them.
    """

    loss_by_train_fraction: dict[float, float]
    baseline_loss: float
    flexible_member_weight: float
    slope: float = 0.0
    slope_ratio: float = 1.0
    is_decreasing: bool = False

    def extrapolate_loss_reduction(self, loss: float, slope_multiplier: float = 1.0) -> float:
        """Return the reduction in `loss` if its log odds fall by ``slope_multiplier * slope``."""
        asymptote = _compute_loss_asymptote(self.baseline_loss)
        fraction = min(loss / asymptote, MAX_ASYMPTOTE_FRACTION)
        odds = fraction / (1 - fraction) * np.exp(-slope_multiplier * self.slope)
        return float((fraction - odds / (1 + odds)) * asymptote)


def compute_learning_curve(surrogate: SurrogateBlend) -> LearningCurve:
    """Retrain a model on fractions of its training rows, and fit the slope of its loss.

    Parameters
    ----------
    surrogate : SurrogateBlend
        The model to retrain, with its problem.

    Returns
    -------
    LearningCurve
        Its slope is 0 if there are too few rows for `MIN_CURVE_POINT_COUNT` points.
    """
    problem = surrogate.problem
    splits = surrogate.get_first_splits(TARGET_TEST_ROW_COUNT, MAX_SPLIT_COUNT)
    comparator = ModelComparator(problem, [split.test_indices for split in splits])
    full_probabilities = surrogate.compute_out_of_fold_probabilities()[: len(comparator.y)]
    probabilities_by_fraction = {1.0: full_probabilities}
    probabilities_by_fraction |= _cross_predict_train_fractions(surrogate, splits)

    losses = {
        fraction: float(comparator.compute_loss(probabilities)[0])
        for fraction, probabilities in probabilities_by_fraction.items()
    }
    baseline_loss = problem.metric.to_loss(problem.held_out.compute_baseline(problem.metric))
    flexible_weight = 1 - sum(
        surrogate.weight_by_classifier.get(name, 0) for name in SIMPLE_CLASSIFIER_NAMES
    )
    if len(losses) < MIN_CURVE_POINT_COUNT:
        return LearningCurve(losses, baseline_loss, flexible_weight)

    calibrated_by_fraction = {
        fraction: comparator.recalibrate_probabilities(probabilities)
        for fraction, probabilities in probabilities_by_fraction.items()
    }
    gains = comparator.compute_row_brier_gains(
        calibrated_by_fraction[1 / 4], calibrated_by_fraction[1.0]
    )
    is_decreasing = comparator.is_significantly_positive(gains, DECREASE_Z_THRESHOLD)

    brier_scores = list(map(comparator.compute_brier_score, calibrated_by_fraction.values()))
    baseline_brier_score = comparator.compute_brier_score(comparator.baseline_probabilities)
    brier_log_odds = _compute_log_odds(brier_scores, baseline_brier_score)
    metric_log_odds = _compute_log_odds(list(losses.values()), baseline_loss)
    error_count = (full_probabilities.argmax(axis=1) != comparator.y).sum()

    slope_ratio = _compute_slope_ratio(brier_log_odds)
    extrapolation_factor = (
        BASE_EXTRAPOLATION_FACTOR + FLEXIBLE_EXTRAPOLATION_FACTOR * flexible_weight**2
    ) * slope_ratio**SLOPE_RATIO_EXPONENT
    slope = float(extrapolation_factor * _fit_slope(brier_log_odds, metric_log_odds, error_count))
    return LearningCurve(losses, baseline_loss, flexible_weight, slope, slope_ratio, is_decreasing)


def _cross_predict_train_fractions(
    surrogate: SurrogateBlend, splits: list[Split]
) -> dict[float, np.ndarray]:
    """Return the out-of-fold probabilities for each of `TRAIN_FRACTIONS` that has enough rows."""
    problem = surrogate.problem

    def predict_split(fraction: float, split_index: int) -> np.ndarray:
        split = splits[split_index]
        train_mask = _subsample_train_mask(problem, split.train_mask, fraction, split_index)
        test_values = problem.labelled_data.values[split.test_indices]
        return surrogate.predict_probabilities(surrogate.train_model(train_mask), test_values)

    train_row_count = np.mean([split.train_mask.sum() for split in splits])
    probabilities_by_fraction = {}
    for fraction in TRAIN_FRACTIONS:
        if fraction * train_row_count >= MIN_ROWS_PER_CLASS * problem.class_count:
            predictions = problem.map_training(partial(predict_split, fraction), range(len(splits)))
            probabilities_by_fraction[fraction] = np.vstack(predictions)
    return probabilities_by_fraction


def _subsample_train_mask(
    problem: CrossValidationProblem, train_mask: np.ndarray, fraction: float, split_index: int
) -> np.ndarray:
    """Return a mask of a random `fraction` of the rows in `train_mask`."""
    row_indices = np.flatnonzero(train_mask)
    rng = problem.create_rng(DiagnosticStream.LEARNING_CURVE, split_index)
    groups = problem.labelled_data.groups
    if groups is None:
        # Systematic sampling of rows that are sorted by class preserves the class proportions.
        step = round(1 / fraction)
        order = np.lexsort((rng.random(len(row_indices)), problem.y[row_indices]))
        selected_positions = order[rng.integers(step) :: step]
    else:
        # Sample complete groups, because additional data would also arrive in groups.
        group_ranks = rng.permutation(groups.max() + 1)[groups[row_indices]]
        order = np.argsort(group_ranks, kind="stable")
        selected_positions = order[: round(fraction * len(row_indices))]
    subsample_mask = np.zeros_like(train_mask)
    subsample_mask[row_indices[selected_positions]] = True
    return subsample_mask


def _compute_loss_asymptote(baseline_loss: float) -> float:
    return MAX_LOSS_BASELINE_RATIO * baseline_loss + 2 * LOSS_EPSILON


def _compute_log_odds(losses: list[float], baseline_loss: float) -> np.ndarray:
    """Return the log odds of `losses` relative to the asymptote, up to an additive constant."""
    positive_losses = np.array(losses) + LOSS_EPSILON
    margins = 1 - positive_losses / _compute_loss_asymptote(baseline_loss)
    return np.log(positive_losses / np.maximum(margins, MIN_ASYMPTOTE_MARGIN))


def _compute_slope_ratio(log_odds: np.ndarray) -> float:
    """Return the last doubling's slope over the earlier mean; ``log_odds[i]`` has i halvings."""
    last_slope = log_odds[1] - log_odds[0]
    earlier_slope = (log_odds[-1] - log_odds[1]) / (len(log_odds) - 2)
    numerator = max(last_slope, 0) + SLOPE_RATIO_SMOOTHING
    denominator = max(earlier_slope, 0) + SLOPE_RATIO_SMOOTHING
    return float(np.clip(numerator / denominator, *SLOPE_RATIO_BOUNDS))


def _fit_slope(brier_log_odds: np.ndarray, metric_log_odds: np.ndarray, error_count: int) -> float:
    """Return the fitted decrease in the mean log odds when the row count is quadrupled."""
    halving_counts = np.arange(len(brier_log_odds))
    mean_log_odds = np.nanmean([brier_log_odds, metric_log_odds], axis=0)
    slope = EXTRAPOLATED_DOUBLING_COUNT * np.polyfit(halving_counts, mean_log_odds, 1)[0]
    # An error that is low by chance also steepens the curve, so subtract the sampling noise.
    sampling_noise = NOISE_STANDARD_ERRORS / max(error_count, 1) ** 0.5
    return max(slope - sampling_noise, 0)
