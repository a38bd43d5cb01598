"""Measure the bias of dmrun's estimates, and the coverage of their confidence intervals.

    python -m benchmarks.estimate_bias OUT.csv [--draws 100] [--first-seed 0]

Each draw is a new dataset for a case in ``tests/support/edge_case_datasets.py``, loaded with the
default options. Completed draws are appended to OUT.csv, and skipped on the next run.
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from tests.support.edge_case_datasets import EDGE_CASES
from tests.support.estimate_bias import (
    BEST_CLASSIFIER_LABEL,
    DRAW_COLUMNS,
    ROW_COUNTS,
    compare_estimates_with_test_error,
    summarize_bias,
)


def run_pending_draws(output_path, draws, classifier_names, job_count):
    """Append to `output_path` each of `draws`, a (seed, case, row_count), that it lacks."""
    completed_draws = set()
    if output_path.exists():
        completed_draws = set(pd.read_csv(output_path).groupby(DRAW_COLUMNS).groups)
    with ProcessPoolExecutor(job_count) as executor:
        futures = [
            executor.submit(
                compare_estimates_with_test_error, case, row_count, seed, classifier_names
            )
            for seed, case, row_count in draws
            if (case, row_count, seed) not in completed_draws
        ]
        for future in futures:
            include_header = not output_path.exists()
            future.result().to_csv(output_path, mode="a", header=include_header, index=False)


def print_report(results):
    """Print the bias and coverage in `results`, by classifier, case and row count."""
    is_best = results.classifier == BEST_CLASSIFIER_LABEL
    is_drift = results.case == "drift"
    for row_mask, group_columns in (
        (~is_drift, ["classifier"]),
        (~is_best, ["case"]),
        (~is_best, ["case", "row_count"]),
        (is_best, ["case"]),
        (results.case == "random labels", ["row_count", "classifier"]),
        (~is_best & is_drift, ["row_count", "is_forward_validation"]),
    ):
        print(summarize_bias(results[row_mask], group_columns).round(3).to_string(), end="\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cases", nargs="+", choices=list(EDGE_CASES), default=list(EDGE_CASES))
    parser.add_argument("--row-counts", nargs="+", type=int, default=ROW_COUNTS)
    parser.add_argument("--classifiers", nargs="+")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.draws)
    draws = itertools.product(seeds, arguments.cases, arguments.row_counts)
    run_pending_draws(arguments.output_path, draws, arguments.classifiers, arguments.jobs)
    print_report(pd.read_csv(arguments.output_path))


if __name__ == "__main__":
    main()
