"""The out-of-fold probabilities of the models that the property tests compare."""

from functools import cached_property

import numpy as np

from dmrun.diagnostics.models.comparison import ModelComparator
from dmrun.diagnostics.statistics.feature_analysis import FeatureAnalysis
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.classifiers.blend import BlendTrials
from dmrun.learning.classifiers.boosting import cross_validate_boosted_stumps
from dmrun.learning.model_selection.trials import TrialHistory

MAX_MIXTURE_FEATURE_COUNT = 10


class ReferenceModels:
    """Models of increasing flexibility, each cross-validated on first access.

    Every ``*_probabilities`` attribute has shape (test_row_count, class_count), for the test rows
    of `comparator`.

    Parameters
    ----------
    comparator : ModelComparator
        Defines the problem and its test rows.
    feature_analysis : FeatureAnalysis
        The transformed copies and selected features of that problem.
    blend_trials : BlendTrials
        The blend's search, whose problem can have more rows than that of `comparator`.
    subsample_mask : ndarray of bool
        Selects the test rows of `comparator` from those of `blend_trials`.
    search_cache : dict of str to TrialHistory
        The searches of the blend's members, by classifier.
    """

    def __init__(
        self,
        comparator: ModelComparator,
        feature_analysis: FeatureAnalysis,
        blend_trials: BlendTrials,
        subsample_mask: np.ndarray,
        search_cache: dict[str, TrialHistory],
    ) -> None:
        self._comparator = comparator
        self._analysis = feature_analysis
        self._blend_trials = blend_trials
        self._subsample_mask = subsample_mask
        self._search_cache = search_cache

    @cached_property
    def blend_probabilities(self) -> np.ndarray:
        """The blend, without recalibration."""
        trials = self._blend_trials
        return trials.compute_probabilities(trials.best_trial)[self._subsample_mask]

    @cached_property
    def best_probabilities(self) -> np.ndarray:
        """The blend, stacked with models that use rank transforms and feature selection."""
        candidates = (self.mixture_probabilities, self.knn_probabilities, self.linear_probabilities)
        calibrated_blend = self._comparator.recalibrate_probabilities(self.blend_probabilities)
        return self._comparator.cross_fit_blend(calibrated_blend, *candidates)

    @cached_property
    def standardized_linear_probabilities(self) -> np.ndarray:
        """Logistic regression on standardized features."""
        views = self._analysis.standardized_problem.get_split_views("matrix")
        return self._comparator.cross_predict_classifier("logistic", views)

    @cached_property
    def rank_linear_probabilities(self) -> np.ndarray:
        """Logistic regression after a rank transform of the skewed features."""
        problem = self._analysis.rank_transformed_problem
        if problem is self._analysis.standardized_problem:
            return self.standardized_linear_probabilities
        views = problem.get_split_views("matrix")
        return self._comparator.cross_predict_classifier("logistic", views)

    @cached_property
    def linear_probabilities(self) -> np.ndarray:
        """The linear model with the lowest Brier score."""
        comparator = self._comparator
        candidates = (
            self.standardized_linear_probabilities,
            self.rank_linear_probabilities,
            self._cross_predict_member("logistic"),
            comparator.cross_predict_classifier("logistic", self._analysis.selected_views),
            comparator.cross_predict_lda(self._analysis.selected_views),
        )
        return min(candidates, key=comparator.compute_brier_score)

    @cached_property
    def additive_probabilities(self) -> np.ndarray:
        """A stack of models without interactions."""
        comparator = self._comparator
        candidates = [self.linear_probabilities, self._cross_predict_member("additive")]
        smooth_probabilities = comparator.cross_fit_blend(*candidates)
        reduction = comparator.compute_loss_reduction(smooth_probabilities, self.best_probabilities)
        if not reduction.is_significant:
            return smooth_probabilities
        # The excess loss may be due to step functions or uninformative features, not interactions.
        stump_trials = cross_validate_boosted_stumps(comparator.problem)
        candidates += [
            comparator.select_calibrated_probabilities(stump_trials),
            comparator.cross_predict_classifier("additive", self._analysis.selected_views),
        ]
        return comparator.cross_fit_blend(*candidates)

    @cached_property
    def knn_probabilities(self) -> np.ndarray:
        """k-NN on the selected features."""
        return self._comparator.cross_predict_classifier("knn", self._analysis.selected_views)

    @cached_property
    def single_gaussian_probabilities(self) -> np.ndarray:
        """One full-covariance Gaussian for each class."""
        trials = self._mixture_trials
        probabilities = trials.compute_probabilities(trials.all_trials[0])
        return self._comparator.recalibrate_probabilities(probabilities)

    @cached_property
    def mixture_probabilities(self) -> np.ndarray:
        """A full-covariance Gaussian mixture for each class."""
        return self._comparator.select_calibrated_probabilities(self._mixture_trials)

    @cached_property
    def _mixture_trials(self) -> TrialHistory:
        views = self._analysis.build_selected_views(
            self._analysis.rank_transformed_problem, MAX_MIXTURE_FEATURE_COUNT
        )
        return self._comparator.tune_classifier("gmm_full", views)

    def _cross_predict_member(self, classifier_name: str) -> np.ndarray:
        """Return a blend member's probabilities, reusing its search if that used all the rows."""
        comparator = self._comparator
        trials = self._search_cache.get(classifier_name)
        if trials and trials.problem is self._blend_trials.problem:
            return comparator.select_calibrated_probabilities(trials, self._subsample_mask)
        trials = CLASSIFIERS[classifier_name].tune_params(comparator.problem)
        return comparator.select_calibrated_probabilities(trials)
