"""The intermediate results that the property tests share."""

from functools import cached_property

import numpy as np

from dmrun.diagnostics.models.comparison import ModelComparator
from dmrun.diagnostics.models.reference_models import MAX_MIXTURE_FEATURE_COUNT, ReferenceModels
from dmrun.diagnostics.models.surrogate import SurrogateBlend
from dmrun.diagnostics.random_streams import DiagnosticStream
from dmrun.diagnostics.statistics.feature_analysis import FeatureAnalysis
from dmrun.diagnostics.statistics.learning_curve import LearningCurve, compute_learning_curve
from dmrun.diagnostics.statistics.permutation_importance import (
    PermutationImportance,
    compute_permutation_importance,
)
from dmrun.diagnostics.statistics.suspect_labels import (
    compute_out_of_fold_probabilities,
    rank_suspect_rows,
)
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.classifiers.blend import BlendTrials
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.trials import TrialHistory
from dmrun.learning.search_result import SearchResult
from dmrun.measures.statistics.distribution import (
    ClassClusters,
    find_class_clusters,
    has_separated_clusters,
)
from dmrun.measures.statistics.label_noise import LabelNoiseEstimate, estimate_label_noise
from dmrun.measures.statistics.score_tests import select_significant_features

# Models are compared on this fraction of a large dataset, but on at least the minimum row count.
COMPARISON_ROW_FRACTION = 0.2
MIN_COMPARISON_ROW_COUNT = 5000
# The features carry signal if the lower confidence bound of the blend's AUC exceeds this.
MIN_SIGNIFICANT_AUC = 0.55


class ExplanationContext:
    """A cache of the models and statistics of one problem, for the property tests.

    The constructor cross-validates the blend. Everything else is computed on first access, so a
    sweep that requests one property trains only the models that its test needs. Code that formats
    results must use a `Diagnosis` instead, because reading an attribute here can train a model.

    Parameters
    ----------
    problem : CrossValidationProblem
        The problem to explain.
    row_numbers : ndarray of shape (row_count,)
        The source row number of each input row.
    search_cache : dict of str to TrialHistory, optional
        The completed hyperparameter searches on `problem`, by classifier. New ones are added to it.

    Attributes
    ----------
    full_problem : CrossValidationProblem
        The `problem` argument.
    problem : CrossValidationProblem
        The problem on which models are compared: `full_problem`, or a subsample with its splits.
    labels : ndarray of shape (row_count,)
        The encoded labels, in input order.
    """

    def __init__(
        self,
        problem: CrossValidationProblem,
        row_numbers: np.ndarray,
        search_cache: dict[str, TrialHistory] | None = None,
    ) -> None:
        self.full_problem = problem
        self.row_numbers = row_numbers
        self.search_cache = {} if search_cache is None else search_cache
        self.labels = problem.y[np.argsort(problem.input_indices)]
        self.features = problem.labelled_data.features
        self.metric = problem.metric

        self.blend_result = SearchResult(
            CLASSIFIERS["blend"], problem, search_cache=self.search_cache
        )
        blend_trials = self.blend_result.trials
        assert isinstance(blend_trials, BlendTrials)
        self.blend_trials = blend_trials
        self.surrogate = SurrogateBlend(blend_trials)

        row_count = _compute_comparison_row_count(blend_trials.problem)
        self.problem, subsample_mask = blend_trials.problem.subsample_preserving_splits(row_count)
        self.comparator = ModelComparator(self.problem)
        self.feature_analysis = FeatureAnalysis(self.problem, self.features)
        self.models = ReferenceModels(
            self.comparator, self.feature_analysis, blend_trials, subsample_mask, self.search_cache
        )

    @property
    def estimated_loss(self) -> float:
        """The blend's loss on new rows; its out-of-fold loss if undefined on the test set."""
        value = getattr(self.blend_result.evaluation.scores, self.metric.column)
        if value is not None:
            return self.metric.to_loss(value)
        loss = self.comparator.compute_loss(self.models.blend_probabilities)[0]
        return float(np.nan_to_num(loss, nan=self.learning_curve.baseline_loss))

    @property
    def interval_half_width(self) -> float:
        """Half the width of the 95% confidence interval of `estimated_loss`."""
        scores = self.blend_result.evaluation.scores
        if scores.low is None or scores.high is None:
            return 0.0
        return (scores.high - scores.low) / 2

    @property
    def irreducible_loss(self) -> float:
        """The loss that is due to label noise, which more rows cannot reduce."""
        estimate = self.label_noise_estimate
        if estimate.is_significant and self.metric.error_weighting == "none":
            return min(estimate.noise_rate, self.estimated_loss)
        return 0.0

    @cached_property
    def has_signal(self) -> bool:
        """Whether a model is significantly better than the baseline."""
        # A rare class can have a high AUC with almost no gain in the Brier score.
        auc_interval = self.blend_result.evaluation.auc_interval
        if auc_interval is not None and auc_interval[0] > MIN_SIGNIFICANT_AUC:
            return True
        baseline_loss = self.metric.to_loss(self.problem.held_out.compute_baseline(self.metric))
        if self.estimated_loss + self.interval_half_width < baseline_loss:
            return True
        gains = self.comparator.compute_row_brier_gains(
            self.comparator.baseline_probabilities, self.models.best_probabilities
        )
        return self.comparator.is_significantly_positive(gains)

    @cached_property
    def interaction_pairs(self) -> list[tuple[int, int]]:
        """The feature pairs whose products best explain the residuals of the additive model."""
        additive_probabilities = self.models.additive_probabilities
        reduction = self.comparator.compute_loss_reduction(
            additive_probabilities, self.models.best_probabilities
        )
        if not reduction.is_significant:
            return []
        residuals = self.comparator.y_one_hot - additive_probabilities
        pairs = self.feature_analysis.score_tests.find_strongest_interactions(
            self.comparator.test_rows.row_indices, residuals, self.feature_analysis.feature_scores
        )
        # Highly correlated features have the same interactions, so keep one pair per group pair.
        pair_by_groups: dict[frozenset[int], tuple[int, int]] = {}
        for pair in pairs:
            group_ids = frozenset(
                self.permutation_importance.get_group_feature_indices(index)[0] for index in pair
            )
            pair_by_groups.setdefault(group_ids, pair)
        return list(pair_by_groups.values())

    @cached_property
    def class_clusters(self) -> ClassClusters:
        """The clusters within each class, on the most informative features."""
        X, source_indices = self.feature_analysis.get_significant_columns(MAX_MIXTURE_FEATURE_COUNT)
        # Exclude misclassified rows, which may be mislabelled and would form spurious clusters.
        is_correct = self.models.best_probabilities.argmax(axis=1) == self.comparator.y
        row_indices = np.unique(self.comparator.test_rows.row_indices[is_correct])
        rng = self.problem.create_rng(DiagnosticStream.CLUSTERING)
        return find_class_clusters(X[row_indices], source_indices, self.problem.y[row_indices], rng)

    @cached_property
    def has_separated_clusters(self) -> bool:
        """Whether `class_clusters` are also separated in the unlabelled data.

        If they are not, a class is multimodal only because other classes divide its region.
        """
        cluster_count_by_class, feature_indices = self.class_clusters
        if not feature_indices:
            return False
        unimodal_class_count = self.problem.class_count - len(cluster_count_by_class)
        cluster_count = sum(cluster_count_by_class.values()) + unimodal_class_count
        X, _ = self.feature_analysis.score_tests.get_feature_columns(np.array(feature_indices, int))
        rng = self.problem.create_rng(DiagnosticStream.CLUSTERING)
        return has_separated_clusters(X, cluster_count, rng)

    @cached_property
    def label_noise_estimate(self) -> LabelNoiseEstimate:
        """The estimated fraction of mislabelled rows."""
        y = self.comparator.y
        probabilities = self.models.best_probabilities / self.problem.class_weights
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        is_misclassified = probabilities.argmax(axis=1) != y
        sample_fraction = self.comparator.estimate_effective_sample_fraction(is_misclassified)
        rng = self.problem.create_rng(DiagnosticStream.LABEL_NOISE)
        return estimate_label_noise(probabilities, y, sample_fraction, rng)

    @cached_property
    def permutation_importance(self) -> PermutationImportance:
        """The permutation importance of the features for the surrogate of the blend."""
        analysis = self.feature_analysis
        return compute_permutation_importance(
            self.surrogate, analysis.score_tests, analysis.feature_scores
        )

    @property
    def informative_feature_indices(self) -> list[int]:
        """The features with significant importance or, if there are none, the best-scoring ones."""
        return (
            self.permutation_importance.significant_feature_indices
            or select_significant_features(self.feature_analysis.feature_scores).tolist()
        )

    @cached_property
    def input_row_probabilities(self) -> np.ndarray:
        """The blend's out-of-fold probabilities, in input order."""
        return compute_out_of_fold_probabilities(self.blend_trials, len(self.labels))

    @cached_property
    def suspect_row_indices(self) -> np.ndarray:
        """The input rows that the blend misclassifies, in order of increasing label probability."""
        return rank_suspect_rows(self.input_row_probabilities, self.labels)

    @cached_property
    def learning_curve(self) -> LearningCurve:
        """The learning curve of the surrogate of the blend."""
        return compute_learning_curve(self.surrogate)


def _compute_comparison_row_count(problem: CrossValidationProblem) -> int:
    """Return the subsample size for `problem`, within the row limits of the compared models."""
    row_limits = [
        CLASSIFIERS[name].compute_problem_row_limit(problem) for name in ("logistic", "additive")
    ]
    row_count = max(MIN_COMPARISON_ROW_COUNT, int(COMPARISON_ROW_FRACTION * problem.row_count))
    return min(row_count, *row_limits)
