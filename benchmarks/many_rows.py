"""Compare all measures on 100,000 rows with an earlier release's, in CPU seconds on one thread.

    python -m benchmarks.many_rows EARLIER_PYTHON

EARLIER_PYTHON is the interpreter of an environment that contains the earlier release. Each release
first measures a smaller file, which compiles its kernels.
"""

import argparse
import io
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.scale import make_frame
from tests.support.process_timing import DMRUN_COMMAND

WARMUP_ROW_COUNT = 7000
ROW_COUNT = 100_000
RELATIVE_TOLERANCE = 1e-9


def get_child_cpu_seconds() -> float:
    """Return the total user and system time of the child processes that have exited."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_measure_command(python: str, path: Path) -> tuple[pd.Series, float]:
    """Return the measures of `path` and their CPU seconds, with the interpreter `python`."""
    start_seconds = get_child_cpu_seconds()
    command = [python, *DMRUN_COMMAND[1:], "measure", str(path), "--jobs", "1", "--format", "csv"]
    stdout_text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    values = pd.read_csv(io.StringIO(stdout_text), index_col="measure").value
    return values, get_child_cpu_seconds() - start_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier_python")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input.parquet")
        for row_count in (WARMUP_ROW_COUNT, ROW_COUNT):
            make_frame(row_count).to_parquet(path)
            current_values, current_seconds = run_measure_command(sys.executable, path)
            earlier_values, earlier_seconds = run_measure_command(arguments.earlier_python, path)
    is_equal = np.isclose(
        current_values.reindex(earlier_values.index),
        earlier_values,
        rtol=RELATIVE_TOLERANCE,
        equal_nan=True,
    )
    print(
        f"{len(current_values)} measures in {current_seconds:.0f} s, "
        f"against {len(earlier_values)} in {earlier_seconds:.0f} s"
    )
    print(
        f"The ratio is {current_seconds / earlier_seconds:.2f}. "
        f"These values differ: {list(earlier_values.index[~is_equal])}"
    )


if __name__ == "__main__":
    main()
