"""Compare the thesis sweep with an earlier release's, and both with the published Table 5.2.

    python -m benchmarks.thesis DIRECTORY EARLIER_PYTHON

EARLIER_PYTHON is the interpreter of an environment that contains the earlier release. Both releases
run concurrently, with one worker each and new stores in DIRECTORY. Each first runs the sweep
``quick``, which compiles its kernels.
"""

import argparse
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dmrun
from dmrun.runner.sweep.spec import find_sweep_file
from tests.support.process_timing import ResourceUsage, measure_resource_usage

WARMUP_SWEEP = "quick"
THESIS_SWEEP = "thesis"
# The table `long` is defined in the query of the figure real_errors.
MEDIAN_DEVIATION_QUERY = """
SELECT classifier, median(abs(best_cv_error - printed))
FROM errors JOIN long USING (dataset, classifier) GROUP BY ALL ORDER BY 1
"""


def run_sweep(sweep_name: str, directory: Path, python: str) -> ResourceUsage:
    """Run `sweep_name` with the interpreter `python`, into a store of that name in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    return measure_resource_usage(
        "sweep", sweep_name, "--store", sweep_name, "--jobs", 1, cwd=directory, python=python
    )


def build_deviation_query() -> str:
    """Return a query of each classifier's median absolute deviation from the published errors."""
    sweep_spec = tomllib.loads(find_sweep_file("thesis").read_text())
    with_clause, _, _ = sweep_spec["figure"]["real_errors"]["sql"].partition("PIVOT")
    return with_clause + MEDIAN_DEVIATION_QUERY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("earlier_python")
    arguments = parser.parse_args()
    interpreters = {"current": sys.executable, "earlier": arguments.earlier_python}
    with ThreadPoolExecutor(len(interpreters)) as pool:
        for sweep_name in (WARMUP_SWEEP, THESIS_SWEEP):
            futures = {
                release: pool.submit(run_sweep, sweep_name, arguments.directory / release, python)
                for release, python in interpreters.items()
            }
            usages = {release: future.result() for release, future in futures.items()}
    for release, usage in usages.items():
        store = dmrun.open_store(arguments.directory / release / THESIS_SWEEP)
        result_counts = store.status()[["done", "failed"]].sum().to_dict()
        median_deviations = dict(store.sql(build_deviation_query()).round(4).to_numpy())
        print(f"{release}: {usage}\n  {result_counts}\n  {median_deviations}")
    cpu_ratio = usages["current"].cpu_seconds / usages["earlier"].cpu_seconds
    print(f"The CPU time is {cpu_ratio:.3f} times that of the earlier release")


if __name__ == "__main__":
    main()
