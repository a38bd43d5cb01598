"""Measure time and memory at increasing input sizes.

    python -m benchmarks.scale read|measure|evaluate|sweep [SIZE...]

SIZE is in megabytes for ``read``, in results for ``sweep``, and otherwise in rows.
"""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from sklearn.datasets import make_classification

from dmrun.datasets.loading import load_dataset
from tests.support.process_timing import measure_min_seconds, measure_resource_usage

FEATURE_COUNT = 20
# The kinds of the columns in each CSV file, which repeat.
COLUMN_KINDS = {
    "floats": ("float",),
    "short integers": ("integer",),
    "mixed types": ("float", "integer", "category", "nullable", "boolean", "date"),
}
CATEGORY_LEVELS = ["north", "south", "east", "west", "central", "overseas"]
# The size of a CSV row is estimated from this many rows.
SAMPLE_ROW_COUNT = 1000
SWEEP_TEMPLATE = """
repeats = {repeat_count}
classifiers = []
measures = ["n_samples", "n_features", "n_classes", "sparseness", "samples_per_feature",
            "features_per_sample", "class_balance", "class_imbalance", "class_entropy",
            "log_density"]
[experiment.a]
generator = "gaussian"
params.samples_per_class = 5
grid.sd = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
"""
# SWEEP_TEMPLATE has ten measures and ten grid points.
RESULTS_PER_REPEAT = 100


def make_frame(row_count: int) -> pd.DataFrame:
    """Return `row_count` rows of `FEATURE_COUNT` numeric features and a binary ``label``."""
    X, y = make_classification(row_count, FEATURE_COUNT, random_state=0)
    return pd.DataFrame(X).add_prefix("f").assign(label=y)


def make_csv_column(kind: str, row_count: int, rng: np.random.Generator) -> pa.Array:
    """Return `row_count` random values of `kind`, such as ``"float"`` or ``"category"``."""
    match kind:
        case "float":
            return pa.array(rng.normal(size=row_count).round(6))
        case "integer":
            return pa.array(rng.integers(0, 100, row_count))
        case "nullable":
            return pa.array(
                rng.normal(50, 10, row_count).round(2), mask=rng.random(row_count) < 0.1
            )
        case "boolean":
            return pa.array(rng.random(row_count) < 0.5)
        case "date":
            return pa.array(np.datetime64("2020-01-01") + rng.integers(0, 1500, row_count))
    return pa.array(CATEGORY_LEVELS).take(rng.integers(0, len(CATEGORY_LEVELS), row_count))


def write_csv_file(path: Path, column_kinds: tuple[str, ...], megabytes: int) -> None:
    """Write about `megabytes` to `path`: `FEATURE_COUNT` columns of `column_kinds`, and a label."""
    rng = np.random.default_rng(0)

    def write_rows(row_count: int) -> None:
        columns = {
            f"f{index}": make_csv_column(kind, row_count, rng)
            for index, kind in zip(range(FEATURE_COUNT), itertools.cycle(column_kinds))
        }
        table = pa.table(columns | {"label": rng.integers(0, 2, row_count)})
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))

    write_rows(SAMPLE_ROW_COUNT)
    write_rows(int(SAMPLE_ROW_COUNT * megabytes * 1e6 / path.stat().st_size))


def benchmark_reading(megabytes: int, directory: Path) -> None:
    """Compare `load_dataset` with pyarrow, on CSV files of about `megabytes` in `directory`."""
    path = directory / "input.csv"
    for description, column_kinds in COLUMN_KINDS.items():
        write_csv_file(path, column_kinds, megabytes)
        dmrun_seconds = measure_min_seconds(partial(load_dataset, detect_leakage=False), path)
        pyarrow_seconds = measure_min_seconds(pyarrow.csv.read_csv, path)
        print(
            f"{description}, {path.stat().st_size / 1e6:.0f} MB: {dmrun_seconds:.2f} s, "
            f"pyarrow {pyarrow_seconds:.2f} s, ratio {dmrun_seconds / pyarrow_seconds:.1f}"
        )
        usage = measure_resource_usage("measure", path, "--only", "n_samples", cwd=directory)
        print(f"  measure --only n_samples: {usage}")


def benchmark_measures(row_count: int, directory: Path) -> None:
    """Run ``measure`` on a file of `row_count` rows in `directory`."""
    path = directory / "input.parquet"
    make_frame(row_count).to_parquet(path)
    usage = measure_resource_usage("measure", path, cwd=directory)
    print(f"{row_count:,} rows: {usage}")
    usage = measure_resource_usage("measure", path, "--only", "fisher_ratio", cwd=directory)
    print(f"  measure --only fisher_ratio: {usage}")


def benchmark_evaluation(row_count: int, directory: Path) -> None:
    """Run ``evaluate`` and ``predict`` on a file of `row_count` rows in `directory`."""
    path = directory / "input.parquet"
    make_frame(row_count).to_parquet(path)
    for command in ("evaluate", "predict"):
        usage = measure_resource_usage(command, path, cwd=directory)
        print(f"{command}, {row_count:,} rows: {usage}")


def benchmark_sweep(result_count: int, directory: Path) -> None:
    """Run a sweep of `result_count` inexpensive measures in `directory`, twice."""
    path = directory / "sweep.toml"
    path.write_text(SWEEP_TEMPLATE.format(repeat_count=result_count // RESULTS_PER_REPEAT))
    usage = measure_resource_usage("sweep", path, cwd=directory)
    print(f"{result_count:,} results: {usage}")
    usage = measure_resource_usage("sweep", path, cwd=directory)
    print(f"  again, with nothing pending: {usage}")


class Benchmark(NamedTuple):
    """A function of a size and a temporary directory, and the sizes that it runs by default."""

    run: Callable[[int, Path], None]
    default_sizes: list[int]


BENCHMARKS = {
    "read": Benchmark(benchmark_reading, [10, 100]),
    "measure": Benchmark(benchmark_measures, [1000, 10_000, 100_000, 1_000_000]),
    "evaluate": Benchmark(benchmark_evaluation, [5000, 50_000, 500_000]),
    "sweep": Benchmark(benchmark_sweep, [100_000, 1_000_000]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("sizes", nargs="*", type=int, default=[], metavar="SIZE")
    arguments = parser.parse_args()
    benchmark = BENCHMARKS[arguments.benchmark]
    for size in arguments.sizes or benchmark.default_sizes:
        with tempfile.TemporaryDirectory() as directory:
            benchmark.run(size, Path(directory))
            sys.stdout.flush()


if __name__ == "__main__":
    main()
