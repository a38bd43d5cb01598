"""Check nested estimates on random labels, and the accuracy and overhead of the stored costs.

python -m benchmarks.search_estimates chance|predict|overhead
"""

import sys
import time
from collections import Counter
from unittest import mock

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.learning.classifiers import get_base_classifier, list_base_classifiers
from dmrun.learning.numerics.cost import CostMeter
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.search_result import SearchResult
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import ClassifierUnit
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.progress import Progress
from tests.support.helpers import make_blobs, make_problem

DRAW_COUNTS = {"knn": 300, "svm": 150, "blend": 40}
RANDOM_LABEL_SHAPE = (100, 5)
THESIS_DATASET_COUNT = 20


def report_chance_errors():
    """Print the mean nested error on random labels, and the coverage of its interval."""
    options = EvaluationOptions(folds=5, inner_folds=3)
    for name, draw_count in DRAW_COUNTS.items():
        scores = []
        for seed in range(draw_count):
            rng = np.random.default_rng(seed)
            X = rng.normal(size=RANDOM_LABEL_SHAPE)
            dataset = Dataset.from_arrays("", X, rng.random(len(X)) < 0.5)
            [result] = compute_job(Job(None, dataset, seed, (ClassifierUnit(name, options),)))
            scores.append(result.errors)
        errors = np.array([item.error for item in scores])
        coverage = np.mean([item.low <= 0.5 <= item.high for item in scores])
        print(
            f"{name}: {draw_count} draws, error {errors.mean():.3f} "
            f"(SE {errors.std() / draw_count**0.5:.3f}), coverage {coverage:.1%}"
        )


def report_predict_ratios():
    """Print each stored prediction time over that of the final model, for one fold's rows."""
    problem = make_problem(*make_blobs(2000, 10), folds=5)
    for name in list_base_classifiers():
        search = SearchResult(get_base_classifier(name), problem)
        X = search.classifier_spec.get_split_views(problem)[0].X[problem.splits[0].test_indices]
        model = search.final_model.model
        stored_seconds = search.measure_predict_seconds()
        with CostMeter() as meter:
            model.predict(X)
        print(f"{name}: {stored_seconds / meter.seconds:.2f}")


def report_overhead():
    """Print the fraction of the CPU time of a sample of thesis.toml that measuring costs."""
    plan = build_plan("thesis", Progress(), repeats=1)
    configs = plan.dataset_configs[:: len(plan.dataset_configs) // THESIS_DATASET_COUNT]
    seconds = Counter()

    def compute_results(selected_configs):
        for config in selected_configs:
            source = config.source
            units = plan.units_by_experiment[config.experiment_name]
            job = Job(
                None, source.data, 0, units, transforms=source.transforms, include_trials=True
            )
            assert not any(result.failure for result in compute_job(job))

    def patch_with_timer(owner, name):
        method = getattr(owner, name)

        def call_method(*arguments):
            start_seconds = time.thread_time()
            result = method(*arguments)
            seconds[name] += time.thread_time() - start_seconds
            return result

        return mock.patch.object(owner, name, call_method)

    # This loads the kernels.
    compute_results(configs[::5])
    with (
        patch_with_timer(CostMeter, "__enter__"),
        patch_with_timer(CostMeter, "__exit__"),
        patch_with_timer(SearchResult, "measure_predict_seconds"),
    ):
        start_seconds = time.thread_time()
        compute_results(configs)
        total_seconds = time.thread_time() - start_seconds
    print(f"{len(configs)} datasets, {total_seconds:.1f} s: {seconds.total() / total_seconds:.2%}")


if __name__ == "__main__":
    REPORTS = {
        "chance": report_chance_errors,
        "predict": report_predict_ratios,
        "overhead": report_overhead,
    }
    REPORTS[sys.argv[1]]()
