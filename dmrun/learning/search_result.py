"""The result of a hyperparameter search: the estimated scores and the final model."""

from functools import cached_property

from dmrun.learning.classifiers import TunableClassifier
from dmrun.learning.model_selection.evaluation import evaluate_on_test_data, evaluate_trials
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.trials import Params, SearchCache, TrialSummary
from dmrun.learning.models.pipeline import TrainedClassifier
from dmrun.learning.numerics.cost import CostMeter


class SearchResult:
    """Tune a classifier on a problem and evaluate it.

    Parameters
    ----------
    classifier_spec : TunableClassifier
        The classifier to tune.
    problem : CrossValidationProblem
        The data and its splits.
    keep_bootstrap_losses : bool, default False
        Whether to compute ``evaluation.bootstrap_losses``, which `correct_selection_bias` needs.
    search_cache : dict of str to TrialHistory, optional
        Completed searches on `problem`, by classifier name. New searches are added to it.

    Attributes
    ----------
    trials : TrialHistory
        The trials of the search.
    best_params : dict
        The hyperparameters of the best trial.
    evaluation : EvaluationResult
        The scores on the problem's test data if it has any, and otherwise on its splits.
    test_predictions : ClassPredictions
        The predictions for the test data. Set only if the problem has test data.
    fit_seconds : float
        The time for the search, plus the final fit if the problem has test data.
    """

    def __init__(
        self,
        classifier_spec: TunableClassifier,
        problem: CrossValidationProblem,
        *,
        keep_bootstrap_losses: bool = False,
        search_cache: SearchCache | None = None,
    ) -> None:
        self.classifier_spec = classifier_spec
        test_data = problem.labelled_data.test_data
        with CostMeter() as fit_meter:
            self.trials = classifier_spec.tune_params(problem, search_cache)
            final_model = None if test_data is None else self.final_model
        self.fit_seconds = fit_meter.seconds
        self.best_params = self.trials.best_trial.params
        self.evaluation = evaluate_trials(
            self.trials,
            classifier_spec.residual_optimism,
            keep_bootstrap_losses=keep_bootstrap_losses,
        )
        self._test_meter: CostMeter | None = None
        if test_data is not None and final_model is not None:
            with CostMeter() as self._test_meter:
                self.test_predictions = final_model.predict(test_data)
            cv_scores = self.evaluation.scores
            self.evaluation = evaluate_on_test_data(
                test_data, *self.test_predictions, problem.metric, cv_scores, problem.seed
            )

    @cached_property
    def final_model(self) -> TrainedClassifier:
        """The model with `best_params`, fitted on all the rows that the search used."""
        return self.classifier_spec.fit_final_model(self.trials)

    @cached_property
    def trial_summaries(self) -> list[TrialSummary]:
        """The trials of the search, including those that failed."""
        return self.trials.summarize_trials()

    @property
    def fold_params(self) -> list[Params]:
        """The hyperparameters of each scored model. Empty unless an estimator tunes itself."""
        if self._test_meter:
            params_by_split = {0: self.final_model.members[0].model.get_best_params()}
            split_count = 1
        else:
            params_by_split = self.trials.best_trial.models.best_params
            split_count = len(self.trials.problem.splits)
        if not any(params_by_split.values()):
            return []
        return [self.best_params | params_by_split.get(index, {}) for index in range(split_count)]

    def measure_predict_seconds(self) -> float:
        """Return the time to predict the test data, or else the mean for one split's test rows."""
        if self._test_meter:
            return self._test_meter.seconds
        return self.classifier_spec.measure_predict_seconds(self.trials)
