"""Time the ``lorena`` group of measures and pymfe's complexity group, on one thread.

python -m benchmarks.complexity
"""

import argparse
import os
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from pymfe.mfe import MFE
from sklearn.datasets import make_classification
from threadpoolctl import threadpool_limits

import dmrun
from tests.support.process_timing import measure_min_seconds

LORENA_MEASURE_COUNT = 22
WARMUP_ROW_COUNT = 200


def make_numeric_dataset(
    row_count: int, feature_count: int = 20, class_count: int = 2
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``(X, y)`` with `row_count` rows of `feature_count` numeric features."""
    return make_classification(
        row_count,
        feature_count,
        n_informative=2 if class_count == 2 else 8,
        n_classes=class_count,
        random_state=0,
    )


def make_categorical_dataset(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return ``(X, y)`` with `row_count` rows, and features that are binned into four levels."""
    X, y = make_numeric_dataset(row_count)
    level_codes = np.digitize(X, [-0.7, 0, 0.7])
    return np.array(list("abcd"))[level_codes], y


DATASET_FACTORIES: dict[str, Callable[[], tuple[np.ndarray, np.ndarray]]] = {
    "1,000 x 20": partial(make_numeric_dataset, 1000),
    "5,000 x 20": partial(make_numeric_dataset, 5000),
    "wide: 400 x 500": partial(make_numeric_dataset, 400, feature_count=500),
    "10 classes: 2,000 x 20": partial(make_numeric_dataset, 2000, class_count=10),
    "categorical: 2,000 x 20": partial(make_categorical_dataset, 2000),
}


def run_dmrun(X: np.ndarray, y: np.ndarray) -> None:
    """Compute the ``lorena`` measures of `X` and `y`, and check that all have a value."""
    measures = dmrun.measure(X, y, only="lorena")
    assert measures.value.count() == LORENA_MEASURE_COUNT


def run_pymfe(X: np.ndarray, y: np.ndarray) -> None:
    """Compute pymfe's complexity measures of `X` and `y`."""
    MFE(groups=["complexity"], summary="mean", random_state=0).fit(X, y).extract()


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.simplefilter("ignore")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    seconds_by_dataset = {}
    with threadpool_limits(1):
        run_dmrun(*make_numeric_dataset(WARMUP_ROW_COUNT))
        run_pymfe(*make_numeric_dataset(WARMUP_ROW_COUNT))
        for name, make_dataset in DATASET_FACTORIES.items():
            X, y = make_dataset()
            seconds_by_dataset[name] = {
                "dmrun": measure_min_seconds(run_dmrun, X, y),
                "pymfe": measure_min_seconds(run_pymfe, X, y),
            }
    table = pd.DataFrame(seconds_by_dataset).T
    table["ratio"] = table.pymfe / table.dmrun
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
