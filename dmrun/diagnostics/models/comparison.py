"""Paired comparison of out-of-fold probabilities.

Error counts are too noisy for a test between two models. The Brier score therefore determines
significance, and the user's metric gives the effect size.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from dmrun.diagnostics.models.calibration import recalibrate_by_brier_score
from dmrun.learning.classifiers import get_base_classifier
from dmrun.learning.metrics.confidence_intervals import Z_95, IntervalInputs
from dmrun.learning.model_selection.correction_factors import BASE_VARIANCE_FACTOR
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.stacking import build_blend_optimizer
from dmrun.learning.model_selection.trials import TrialHistory
from dmrun.learning.models.base import convert_to_probabilities

# A Brier gain is significant if it exceeds SIGNIFICANCE_Z_SCORE standard errors, and the two
# fractions below of the reference's and the baseline's Brier scores. The fractions reject
# negligible gains on large datasets.
SIGNIFICANCE_Z_SCORE = 2.7
MIN_RELATIVE_BRIER_GAIN = 0.025
MIN_BASELINE_RELATIVE_BRIER_GAIN = 0.008
# The variance among a few groups is a noisy estimate, but it is bounded below by the variance among
# the rows. That bound is equivalent to about this many degrees of freedom.
EXTRA_DEGREES_OF_FREEDOM = 4
# The Brier score is computed for at most this many trials of a search.
MAX_COMPARED_TRIAL_COUNT = 8
LDA_RIDGE = 1e-4
# Avoids division by zero for a class with no training rows.
CLASS_WEIGHT_EPSILON = 1e-12


class LossReduction(NamedTuple):
    """The improvement of a candidate model over a reference model.

    Instances are ordered by significance, and then by `value`.

    Attributes
    ----------
    is_significant : bool
        Whether the Brier score improves significantly, and the metric is no worse.
    value : float
        The reduction in the metric's loss.
    low, high : float
        The bounds of a 95% confidence interval for `value`.
    """

    is_significant: bool
    value: float
    low: float
    high: float


class ModelComparator:
    """Scores and compares out-of-fold probabilities on a fixed set of test rows.

    Every array of probabilities has shape (test_row_count, class_count).

    Parameters
    ----------
    problem : CrossValidationProblem
        The data, splits and metric.
    test_indices_by_split : list of ndarray, optional
        The test rows of each split; by default, all test rows of `problem`.
    """

    def __init__(
        self, problem: CrossValidationProblem, test_indices_by_split: list[np.ndarray] | None = None
    ) -> None:
        self.problem = problem
        if test_indices_by_split:
            self.test_rows = problem.build_held_out_rows(test_indices_by_split)
        else:
            self.test_rows = problem.held_out
        self.y = self.test_rows.y
        self.y_one_hot = np.eye(problem.class_count)[self.y]
        self.row_weights = problem.row_weights[self.test_rows.row_indices]

    @cached_property
    def baseline_probabilities(self) -> np.ndarray:
        """The class priors, for every row."""
        priors = self.row_weights @ self.y_one_hot / self.row_weights.sum()
        return np.tile(priors, (len(self.y), 1))

    def compute_row_brier_scores(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the weighted Brier score of each row of `probabilities`."""
        residuals = probabilities - self.y_one_hot
        return np.einsum("ij,ij->i", residuals, residuals) * self.row_weights

    def compute_row_brier_gains(self, reference: np.ndarray, candidate: np.ndarray) -> np.ndarray:
        """Return each row's Brier score under `reference` minus that under `candidate`."""
        return self.compute_row_brier_scores(reference) - self.compute_row_brier_scores(candidate)

    def compute_brier_score(self, probabilities: np.ndarray) -> float:
        """Return the mean weighted Brier score of `probabilities`."""
        return float(self.compute_row_brier_scores(probabilities).mean())

    def compute_loss(
        self, probabilities: np.ndarray, in_bag_counts: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the metric's loss on each resample of `in_bag_counts`, or once on all rows."""
        metric = self.problem.metric
        predicted_labels = probabilities.argmax(axis=1)
        return metric.to_loss(
            self.test_rows.score_predictions(metric, predicted_labels, probabilities, in_bag_counts)
        )

    def compute_loss_reduction(self, reference: np.ndarray, candidate: np.ndarray) -> LossReduction:
        """Test whether one model improves on another.

        Parameters
        ----------
        reference, candidate : ndarray of shape (test_row_count, class_count)
            The out-of-fold probabilities of the two models.

        Returns
        -------
        LossReduction
            Its ``value`` is positive if `candidate` is better, and 0 if the metric is undefined.
        """
        reference_scores = self.compute_row_brier_scores(reference)
        gains = reference_scores - self.compute_row_brier_scores(candidate)
        baseline_score = self.compute_brier_score(self.baseline_probabilities)
        min_gain = max(
            MIN_RELATIVE_BRIER_GAIN * reference_scores.mean(),
            MIN_BASELINE_RELATIVE_BRIER_GAIN * baseline_score,
        )
        has_brier_gain = gains.mean() > min_gain and self.is_significantly_positive(gains)

        value = float(np.nan_to_num(self.compute_loss(reference) - self.compute_loss(candidate))[0])
        half_width = self._compute_interval_half_width(reference, candidate)
        is_significant = bool(has_brier_gain and value >= 0)
        return LossReduction(is_significant, value, value - half_width, value + half_width)

    def _compute_interval_half_width(self, reference: np.ndarray, candidate: np.ndarray) -> float:
        """Return the half-width of the 95% bootstrap interval of the difference in loss."""
        in_bag_counts = self.test_rows.bootstrap.in_bag_counts
        reference_losses = self.compute_loss(reference, in_bag_counts)
        differences = reference_losses - self.compute_loss(candidate, in_bag_counts)
        differences = differences[np.isfinite(differences)]
        if not len(differences):
            return 0.0
        return Z_95 * float(BASE_VARIANCE_FACTOR * differences.var()) ** 0.5

    def is_significantly_positive(
        self, gains: np.ndarray, z_threshold: float = SIGNIFICANCE_Z_SCORE
    ) -> bool:
        """Run a one-sided, cluster-robust t test that the mean of `gains` is positive.

        Parameters
        ----------
        gains : ndarray of shape (test_row_count,)
            A value for each test row. A cluster of dependent rows counts as one sample.
        z_threshold : float, default=2.7
            The significance level, as a quantile of the standard normal distribution.
        """
        deviations = gains - gains.mean()
        variance = deviations @ deviations
        sample_count = len(gains)
        cluster_ids = self.test_rows.cluster_ids
        if cluster_ids is not None:
            cluster_sums = np.bincount(cluster_ids, deviations)
            variance = max(variance, cluster_sums @ cluster_sums)
            sample_count = len(np.unique(cluster_ids))
        if sample_count < 2:
            return False
        critical_value = stdtrit(sample_count - 1 + EXTRA_DEGREES_OF_FREEDOM, ndtr(z_threshold))
        standard_error = np.sqrt(variance * sample_count / (sample_count - 1))
        return bool(gains.sum() > critical_value * standard_error)

    def estimate_effective_sample_fraction(self, is_misclassified: np.ndarray) -> float:
        """Return the effective sample size for the mean of `is_misclassified`, per test row."""
        inputs = IntervalInputs(
            self.y,
            is_misclassified,
            self.test_rows.weights,
            self.test_rows.row_indices,
            self.test_rows.cluster_ids,
            lambda _: 1.0,
            lambda: np.empty(0),
        )
        return inputs.estimate_effective_sample_size() / len(is_misclassified)

    def recalibrate_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return `probabilities` with the temperature and smoothing of lowest Brier score."""
        return recalibrate_by_brier_score(probabilities, self.y_one_hot, self.row_weights)

    def select_min_brier_probabilities(
        self, trials: TrialHistory, row_mask: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Return the probabilities of the completed trial with the lowest Brier score.

        Parameters
        ----------
        trials : TrialHistory
            A hyperparameter search.
        row_mask : ndarray or slice, optional
            Selects this comparator's test rows, if the search ran on a larger problem.
        """
        completed_trials = [trial for trial in trials.all_trials if not trial.is_pruned]
        if len(completed_trials) > MAX_COMPARED_TRIAL_COUNT:
            positions = np.geomspace(1, len(completed_trials), MAX_COMPARED_TRIAL_COUNT)
            trial_indices = np.unique(positions.round().astype(int) - 1)
            completed_trials = [completed_trials[index] for index in trial_indices]
        candidates = (trials.compute_probabilities(trial)[row_mask] for trial in completed_trials)
        return min(candidates, key=self.compute_brier_score)

    def select_calibrated_probabilities(
        self, trials: TrialHistory, row_mask: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Recalibrate the result of `select_min_brier_probabilities` for the same arguments."""
        return self.recalibrate_probabilities(self.select_min_brier_probabilities(trials, row_mask))

    def tune_classifier(self, classifier_name: str, views: list[SplitView]) -> TrialHistory:
        """Run the hyperparameter search of `classifier_name` on `views`, one for each split."""
        return get_base_classifier(classifier_name).tune_params_on_views(views, self.problem)

    def cross_predict_classifier(self, classifier_name: str, views: list[SplitView]) -> np.ndarray:
        """Tune `classifier_name` on `views`, and return its calibrated probabilities."""
        return self.select_calibrated_probabilities(self.tune_classifier(classifier_name, views))

    def cross_predict_lda(self, views: list[SplitView]) -> np.ndarray:
        """Return the calibrated probabilities of linear discriminant analysis on `views`.

        LDA fits the boundaries between many narrow classes, which regularized logistic regression
        underfits.
        """
        problem = self.problem
        logits_by_split = []
        for view, split in zip(views, problem.splits):
            X = view.X[split.train_mask]
            y = problem.y[split.train_mask]
            row_weights = problem.row_weights[split.train_mask]
            memberships = np.eye(problem.class_count)[y] * row_weights[:, None]
            class_totals = memberships.sum(axis=0) + CLASS_WEIGHT_EPSILON
            means = memberships.T @ X / class_totals[:, None]
            centred = X - means[y]
            covariance = centred.T @ centred / len(X) + LDA_RIDGE * np.eye(X.shape[1])
            coefficients = np.linalg.solve(covariance, means.T)
            offsets = (means.T * coefficients).sum(axis=0) / 2
            X_test = view.X[split.test_indices]
            logits_by_split.append(X_test @ coefficients - offsets + np.log(class_totals))
        probabilities = convert_to_probabilities(np.vstack(logits_by_split), "logits")
        return self.recalibrate_probabilities(probabilities)

    def cross_fit_blend(self, *candidates: np.ndarray) -> np.ndarray:
        """Blend the probabilities in `candidates`, with each row's weights fitted on other rows."""
        metric = self.problem.metric
        stacked = np.array(candidates, np.float32)
        optimizer = build_blend_optimizer(stacked, self.test_rows, self.row_weights, metric)
        if metric.is_ranking:
            return optimizer.predict_cross_fitted_by_split(self.test_rows)
        return optimizer.predict_cross_fitted()
