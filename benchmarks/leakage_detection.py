"""Measure how often leakage detection changes the splits.

    python -m benchmarks.leakage_detection independent [--draws 50] [--first-seed 0]
    python -m benchmarks.leakage_detection files FILE...

``independent`` draws datasets of independent rows, for which every change is a false positive.
``files`` lists the files whose splits change, with the reason. Their target is ``class``.
"""

import argparse
import itertools

import numpy as np
import pandas as pd

from dmrun.datasets.data_warnings import DETECTED_DEPENDENCE_CODES
from dmrun.datasets.loading import load_dataset
from tests.support.independent_rows import (
    FEATURE_KINDS,
    ROW_ORDERS,
    has_changed_splits,
    make_independent_frame,
)


def print_false_positive_rates(seeds):
    """Print the fraction of changed splits, for each kind of feature and each row order."""
    records = []
    for seed, kind, order in itertools.product(seeds, FEATURE_KINDS, ROW_ORDERS):
        rng = np.random.default_rng([seed, FEATURE_KINDS.index(kind), ROW_ORDERS.index(order)])
        is_changed = has_changed_splits(make_independent_frame(rng, kind, order))
        records.append({"features": kind, "order": order, "is_changed": is_changed})
    rates = pd.DataFrame(records).pivot_table("is_changed", "features", "order", margins=True)
    print(f"{len(records):,} datasets\n{rates.round(3)}")


def print_changed_files(paths):
    """Print the first sentence of each notice that changes the splits of one of `paths`."""
    for path in paths:
        dataset = load_dataset(path, "class")
        for notice in dataset.notices:
            if notice.code in DETECTED_DEPENDENCE_CODES:
                print(f"{dataset.name}: {notice.message.split('. ')[0]}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["independent", "files"])
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.mode == "files":
        print_changed_files(arguments.paths)
    else:
        print_false_positive_rates(
            range(arguments.first_seed, arguments.first_seed + arguments.draws)
        )


if __name__ == "__main__":
    main()
