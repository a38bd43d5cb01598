"""Compare ``predict`` with errors on large test sets, for kinds of data that are rare in the atlas.

    python -m benchmarks.prediction_coverage OUT.csv [--first-seed 0] [--kinds small grouped ...]

Each seed generates a different problem. Its results are appended to OUT.csv, and a second run skips
those seeds.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import dmrun
from dmrun.learning.classifiers import list_base_classifiers
from dmrun.runner.meta.metrics import compute_bootstrap_interval, score_predictions
from tests.support.edge_case_datasets import (
    make_grouped_dataset,
    make_heavy_tailed_dataset,
    make_high_cardinality_dataset,
    make_near_duplicate_dataset,
    make_wide_dataset,
)

BROAD_TEST_ROW_COUNT = 20_000
# make_grouped_dataset divides the training rows among this many groups.
TRAIN_GROUP_COUNT = 30
TEST_GROUP_COUNT = 2000

TrainTestFrames = tuple[pd.DataFrame, pd.DataFrame]


def make_broad_dataset(rng: np.random.Generator, train_row_count: int) -> TrainTestFrames:
    """Draw a problem of the generator ``broad``, with `train_row_count` training rows."""
    feature_count = int(rng.choice([4, 10, 20]))
    class_count = int(rng.choice([2, 2, 3]))
    seed = int(rng.integers(10**9))
    X, y = dmrun.generate(
        "broad",
        n_samples=train_row_count + BROAD_TEST_ROW_COUNT,
        n_features=feature_count,
        n_classes=class_count,
        imbalance=2,
        seed=seed,
    )
    frame = pd.DataFrame(X).assign(label=np.asarray(y)).sample(frac=1, random_state=seed)
    return frame[:train_row_count], frame[train_row_count:]


def make_many_group_dataset(rng: np.random.Generator, train_row_count: int) -> TrainTestFrames:
    """Draw a grouped problem with `train_row_count` rows, and `TEST_GROUP_COUNT` test groups."""
    test_row_count = TEST_GROUP_COUNT * train_row_count // TRAIN_GROUP_COUNT
    return make_grouped_dataset(rng, train_row_count, test_row_count=test_row_count)


class KindConfig(NamedTuple):
    """The problems of one kind.

    Attributes
    ----------
    factories : list of callable
        Each takes a random generator and a training row count. Consecutive seeds alternate them.
    train_row_counts : tuple of int
        The training row counts. Each is combined with each factory.
    problem_count : int
        The number of seeds.
    """

    factories: list[Callable[[np.random.Generator, int], TrainTestFrames]]
    train_row_counts: tuple[int, ...]
    problem_count: int


# The position of a kind is part of its seeds.
KIND_CONFIGS = {
    "small": KindConfig(
        [make_broad_dataset, make_heavy_tailed_dataset, make_high_cardinality_dataset],
        (60, 120),
        60,
    ),
    "wide": KindConfig([make_wide_dataset], (60, 120, 200), 45),
    "grouped": KindConfig(
        [make_many_group_dataset, make_near_duplicate_dataset], (120, 300, 600), 60
    ),
    "large": KindConfig([make_broad_dataset], (12_000, 25_000), 24),
}


def evaluate_problem(kind: str, seed: int) -> pd.DataFrame:
    """Return each classifier's predicted and test errors on the problem of `kind` and `seed`."""
    factories, train_row_counts, _ = KIND_CONFIGS[kind]
    cycle_index, factory_index = divmod(seed, len(factories))
    make_dataset = factories[factory_index]
    train_row_count = train_row_counts[cycle_index % len(train_row_counts)]
    rng = np.random.default_rng([seed, list(KIND_CONFIGS).index(kind)])
    train_frame, test_frame = make_dataset(rng, train_row_count)

    predictions = dmrun.predict(train_frame).set_index("classifier")
    evaluation = dmrun.evaluate(train_frame, test=test_frame, classifiers=list_base_classifiers())
    evaluation = evaluation.set_index("classifier").rename(columns={"error": "test_error"})
    results = predictions[["error", "low", "high"]].join(evaluation[["test_error", "cv_estimate"]])
    return results.reset_index().assign(
        kind=kind, seed=seed, factory=make_dataset.__name__, rows=train_row_count
    )


def print_summary(results: pd.DataFrame) -> None:
    """Print the interval coverage, the bias and the accuracy for each kind in `results`."""
    results = results.assign(covered=results.test_error.between(results.low, results.high))
    for kind, kind_results in results.groupby("kind"):
        results_by_seed = kind_results.pivot(index="seed", columns="classifier")
        coverages = results_by_seed.covered.mean(axis=1)
        low, high = compute_bootstrap_interval(coverages.to_numpy(), coverages.index.to_numpy(str))
        bias = (kind_results.error - kind_results.test_error).mean()
        print(
            f"{kind}, {len(coverages)} datasets: coverage {coverages.mean():.3f} "
            f"({low:.3f} to {high:.3f}),"
        )
        print(f"  mean predicted minus test error {bias:+.4f}")
        test_errors = results_by_seed.test_error.to_numpy()
        for command, column in {"predict": "error", "evaluate": "cv_estimate"}.items():
            scores = score_predictions(test_errors, results_by_seed[column].to_numpy())
            print(f"  {command}: {scores.mean().round(4).to_dict()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=KIND_CONFIGS, default=list(KIND_CONFIGS))
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    output_path = arguments.output_path
    completed_keys = set()
    if output_path.exists():
        completed_keys = set(pd.read_csv(output_path).set_index(["kind", "seed"]).index)
    requested_keys = [
        (kind, arguments.first_seed + offset)
        for kind in arguments.kinds
        for offset in range(KIND_CONFIGS[kind].problem_count)
    ]
    with ProcessPoolExecutor(arguments.processes) as pool:
        futures = [
            pool.submit(evaluate_problem, kind, seed)
            for kind, seed in requested_keys
            if (kind, seed) not in completed_keys
        ]
        for future in futures:
            results = future.result()
            results.to_csv(output_path, mode="a", header=not output_path.exists(), index=False)
    print_summary(pd.read_csv(output_path))


if __name__ == "__main__":
    main()
