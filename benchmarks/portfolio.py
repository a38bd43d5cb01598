"""Select the blend's members and their hyperparameters greedily, on a corpus's tuning partition.

    python -m benchmarks.portfolio CORPUS CACHE

Each candidate is cross-validated on each dataset, and then trained and scored on holdout rows. Each
step adds the candidate that most reduces the blend's mean holdout log loss and error, both relative
to those of a blend of all candidates. The selection is repeated with each fifth of the families
held out, which gives an out-of-sample score for each portfolio size. A run resumes from the
directory CACHE.
"""

import argparse
import time
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.corpus import hash_family, load_holdout_split, read_partition_index
from dmrun.datasets.loading import load_single_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.learning.classifiers import list_base_classifiers
from dmrun.learning.classifiers.blend import (
    DEFAULT_MEMBERS,
    FALLBACK_MEMBERS,
    select_blend_candidates,
)
from dmrun.learning.classifiers.registry import get_base_classifier
from dmrun.learning.classifiers.spec import ClassifierSpec
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.stacking import BlendOptimizer
from dmrun.learning.models.pipeline import apply_temperature_scaling
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.preprocessing.feature_table import FeatureTable
from dmrun.utils.progress import NoticeCollector

MAX_PORTFOLIO_SIZE = 10
FOLD_COUNT = 5
# Added to the reference losses, so that datasets with losses near 0 do not dominate the objective.
REFERENCE_LOSS_OFFSET = 0.1
# The weights of the relative error and the relative log loss in the objective.
OBJECTIVE_WEIGHTS = (0.5, 1)
# Each entry of these grids is a separate candidate. Any other classifier is a single candidate.
PARAM_GRIDS: dict[str, list[dict[str, float]]] = {
    "boosting": [
        {"depth": depth, "random_splits": has_random_splits, "ridge": ridge}
        for has_random_splits, depths in ((False, (2, 3, 4, 6)), (True, (4, 6, 8)))
        for depth in depths
        for ridge in (0.7, 2.0, 8.0)
    ],
    "forest": [
        {"random_splits": has_random_splits, "leaf_rows": leaf_row_count}
        for has_random_splits in (False, True)
        for leaf_row_count in (1, 2, 5)
    ],
}


class Losses(NamedTuple):
    """The error and the log loss of a blend on the holdout rows of one dataset."""

    error: float
    log_loss: float


# The losses of a portfolio in which the dataset exceeds the row limit of every candidate.
EMPTY_BLEND_LOSSES = Losses(error=1.0, log_loss=10.0)


def build_candidates() -> dict[str, ClassifierSpec]:
    """Return the candidates, each named for its classifier and any fixed hyperparameters."""
    candidates = {
        name: get_base_classifier(name)
        for name in list_base_classifiers()
        if name not in PARAM_GRIDS
    }
    for name, param_grid in PARAM_GRIDS.items():
        for params in param_grid:
            candidate_name = " ".join([name, *map(str, params.values())])
            candidates[candidate_name] = replace(get_base_classifier(name), param_grid=(params,))
    return candidates


CANDIDATES = build_candidates()


def save_predictions(
    path: Path,
    classifier_spec: ClassifierSpec,
    problem: CrossValidationProblem,
    test_data: FeatureTable,
) -> None:
    """Tune `classifier_spec` on `problem`, and save its best trials' probabilities to `path`."""
    start_time = time.process_time()
    best_trials = select_blend_candidates(classifier_spec, classifier_spec.tune_params(problem))
    seconds = time.process_time() - start_time
    test_probabilities = [
        trial.fit_pipeline().predict(test_data).probabilities for trial in best_trials
    ]
    np.savez(
        path,
        out_of_fold=[trial.probabilities for trial in best_trials],
        test=np.array(test_probabilities, np.float32),
        seconds=seconds,
    )


class BlendScorer:
    """Score blends of candidates on one dataset, from their cached predictions.

    Parameters
    ----------
    corpus_directory : Path
        The corpus.
    dataset_name : str
        The name of the dataset.
    cache_directory : Path
        Contains one file of predictions per dataset and candidate. Missing files are computed.
    """

    def __init__(self, corpus_directory: Path, dataset_name: str, cache_directory: Path) -> None:
        split = load_holdout_split(corpus_directory, dataset_name)
        column_options = ColumnOptions(test=(split.X_test, split.y_test))
        dataset = load_single_dataset(
            split.X_train, column_options, NoticeCollector(), split.y_train
        )
        assert dataset.test_data is not None
        problem = CrossValidationProblem(dataset, EvaluationOptions())
        self._predictions: dict[str, dict[str, np.ndarray]] = {}
        for candidate_name, classifier_spec in CANDIDATES.items():
            if classifier_spec.compute_problem_row_limit(problem) < problem.row_count:
                continue
            path = cache_directory / f"{dataset_name} {candidate_name}.npz"
            if not path.exists():
                save_predictions(path, classifier_spec, problem, dataset.test_data)
            self._predictions[candidate_name] = dict(np.load(path))
        self._held_out = problem.held_out
        self._y_test = dataset.test_data.labels
        self._loss_cache = {frozenset[str](): EMPTY_BLEND_LOSSES}

    def compute_losses(self, candidate_names: Iterable[str]) -> Losses:
        """Return the losses of a blend of those `candidate_names` that can use all the rows."""
        member_names = frozenset(candidate_names).intersection(self._predictions)
        if member_names not in self._loss_cache:
            self._loss_cache[member_names] = self._score_blend(sorted(member_names))
        return self._loss_cache[member_names]

    def _score_blend(self, member_names: list[str]) -> Losses:
        member_predictions = [self._predictions[name] for name in member_names]
        out_of_fold = np.vstack([arrays["out_of_fold"] for arrays in member_predictions])
        test_probabilities = np.vstack([arrays["test"] for arrays in member_predictions])
        y = self._held_out.y
        optimizer = BlendOptimizer(out_of_fold, y, self._held_out.weights, np.zeros_like(y))
        weights, inverse_temperature, smoothing = optimizer.fit_params()
        mean_probabilities = np.tensordot(weights, test_probabilities, 1)
        probabilities = apply_temperature_scaling(
            mean_probabilities, inverse_temperature, smoothing
        )
        true_class_probabilities = probabilities[np.arange(len(probabilities)), self._y_test]
        return Losses(
            error=np.mean(true_class_probabilities < probabilities.max(axis=1)),
            log_loss=-np.log(true_class_probabilities).mean(),
        )


def select_portfolio(scorers: list[BlendScorer]) -> list[str]:
    """Return the candidates in the order of their greedy selection on the datasets of `scorers`."""
    reference_losses = np.array([scorer.compute_losses(CANDIDATES) for scorer in scorers])
    reference_losses += REFERENCE_LOSS_OFFSET
    selected_names: list[str] = []

    def compute_objective(added_name: str) -> float:
        member_names = [*selected_names, added_name]
        losses = np.array([scorer.compute_losses(member_names) for scorer in scorers])
        return np.mean(losses / reference_losses * OBJECTIVE_WEIGHTS)

    for _ in range(MAX_PORTFOLIO_SIZE):
        remaining_names = [name for name in CANDIDATES if name not in selected_names]
        selected_names.append(min(remaining_names, key=compute_objective))
    return selected_names


def list_default_portfolio() -> list[str]:
    """Return the candidates that the default blend uses, excluding its fallback members."""
    member_names = set(DEFAULT_MEMBERS) - set(FALLBACK_MEMBERS)
    return [
        candidate_name
        for candidate_name, classifier_spec in CANDIDATES.items()
        if classifier_spec.name in member_names
        and classifier_spec.param_grid[0] in get_base_classifier(classifier_spec.name).param_grid
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("cache", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    arguments.cache.mkdir(exist_ok=True)
    index = read_partition_index(arguments.corpus, "tune")
    scorers = [BlendScorer(arguments.corpus, name, arguments.cache) for name in index.name]
    # Bit 0 of the hash selects the partition, so it is constant here.
    folds = [hash_family(family) // 2 % FOLD_COUNT for family in index.family]
    fold_portfolios = [
        select_portfolio([scorer for scorer, fold in zip(scorers, folds) if fold != test_fold])
        for test_fold in range(FOLD_COUNT)
    ]
    print("size, out-of-sample error and log loss, and the candidate selected on all families")
    for size, candidate_name in enumerate(select_portfolio(scorers), 1):
        losses = [
            scorer.compute_losses(fold_portfolios[fold][:size])
            for scorer, fold in zip(scorers, folds)
        ]
        print(size, *np.mean(losses, axis=0).round(4), candidate_name)
    reference_portfolios = {"default": list_default_portfolio(), "all candidates": list(CANDIDATES)}
    for title, candidate_names in reference_portfolios.items():
        losses = [scorer.compute_losses(candidate_names) for scorer in scorers]
        print(title, *np.mean(losses, axis=0).round(4))


if __name__ == "__main__":
    main()
