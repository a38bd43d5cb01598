"""Comparison of cross-validated estimates with the same metric on independent test rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrun.datasets.column_matching import find_target_index
from dmrun.datasets.inference_input import (
    extract_labelled_rows,
    parse_inference_rows,
)
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.readers.in_memory import read_in_memory_table
from dmrun.learning.classifiers import CLASSIFIERS, sort_classifier_names
from dmrun.learning.model_selection.evaluation import (
    EvaluationResult,
    correct_selection_bias,
    evaluate_on_test_data,
)
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.search_result import SearchResult
from dmrun.runner.execution.computation import build_problem
from dmrun.runner.execution.native_threads import limit_native_threads
from tests.support.edge_case_datasets import EDGE_CASES

# One value on each side of MIN_ROWS_BEFORE_PRUNING, which is 80.
ROW_COUNTS = (60, 200)
BEST_CLASSIFIER_LABEL = "best of all"
# The columns that identify one generated dataset.
DRAW_COLUMNS = ["case", "row_count", "seed"]


class _ClassifierResult(NamedTuple):
    name: str
    evaluation: EvaluationResult
    test_value: float


def compare_estimates_with_test_error(case, row_count, seed, classifier_names=None):
    """Generate one dataset, and compare each classifier's estimate with its test value.

    Parameters
    ----------
    case : str
        A key of `EDGE_CASES`.
    row_count : int
        The number of training rows.
    seed : int
        The seed of the dataset and of the evaluation.
    classifier_names : list of str, optional
        By default, all classifiers.

    Returns
    -------
    DataFrame
        A row for each classifier, and one for the selected best, as `BEST_CLASSIFIER_LABEL`.
    """
    make_dataset, metric_name = EDGE_CASES[case]
    rng = np.random.default_rng([seed, row_count, list(EDGE_CASES).index(case)])
    train_frame, test_frame = make_dataset(rng, row_count)
    dataset = load_dataset(train_frame)
    test_data = _parse_test_data(test_frame, dataset)
    problem = build_problem(dataset, EvaluationOptions(metric=metric_name, seed=seed))
    metric = problem.metric
    search_cache = {}
    with limit_native_threads():
        results = [
            _evaluate_classifier(name, problem, test_data, search_cache)
            for name in classifier_names or sort_classifier_names(CLASSIFIERS)
        ]
    results.sort(
        key=lambda result: metric.to_loss(getattr(result.evaluation.scores, metric.column))
    )
    best_scores = correct_selection_bias([result.evaluation for result in results], metric)

    def build_record(name, scores, test_value):
        return {
            "case": case,
            "row_count": row_count,
            "seed": seed,
            "classifier": name,
            "test_value": test_value,
            "estimate": getattr(scores, metric.column),
            "low": scores.low,
            "high": scores.high,
            "best_cv_error": scores.best_cv_error,
            "baseline": scores.baseline,
            "is_forward_validation": dataset.times is not None,
        }

    records = [
        build_record(result.name, result.evaluation.scores, result.test_value) for result in results
    ]
    records.append(build_record(BEST_CLASSIFIER_LABEL, best_scores, results[0].test_value))
    return pd.DataFrame(records)


def summarize_bias(results, group_columns):
    """Summarize the output of `compare_estimates_with_test_error`.

    Parameters
    ----------
    results : DataFrame
        The concatenated results.
    group_columns : list of str
        The columns to group by.

    Returns
    -------
    DataFrame
        For each group, the mean ``estimate``, ``test_value`` and ``bias`` (their difference), the
        ``standard_error`` of the bias over the datasets, and the ``coverage`` of the intervals.
    """
    results = results.assign(
        bias=results.estimate - results.test_value,
        coverage=results.test_value.between(results.low, results.high),
    )
    value_columns = ["estimate", "test_value", "bias", "coverage"]
    summary = results.groupby(group_columns, sort=False)[value_columns].mean()
    unique_columns = list(dict.fromkeys([*group_columns, *DRAW_COLUMNS]))
    bias_by_draw = results.groupby(unique_columns).bias.mean()
    summary.insert(3, "standard_error", bias_by_draw.groupby(group_columns).sem())
    return summary


def _parse_test_data(test_frame, dataset):
    table = read_in_memory_table(test_frame)
    target_index = find_target_index(table, dataset.input_schema)
    feature_table = parse_inference_rows(table, dataset.input_schema)
    return extract_labelled_rows(table, target_index, feature_table, dataset)


def _evaluate_classifier(name, problem, test_data, search_cache):
    search = SearchResult(
        CLASSIFIERS[name], problem, keep_bootstrap_losses=True, search_cache=search_cache
    )
    predictions = search.final_model.predict(test_data)
    test_evaluation = evaluate_on_test_data(
        test_data, *predictions, problem.metric, search.evaluation.scores, problem.seed
    )
    test_value = getattr(test_evaluation.scores, problem.metric.column)
    return _ClassifierResult(name, search.evaluation, test_value)
