"""Kill a sweep's processes at seeded random times, and compare it with an uninterrupted run.

python -m benchmarks.soak [KILL_COUNT [REPEAT_COUNT]]
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

import dmrun
from tests.support.process_timing import DMRUN_COMMAND

SWEEP_TOML = """
repeats = REPEAT_COUNT
classifiers = ["nb", "knn", "mlp"]
measures = ["output_noise", "correlation", "slow"]
measure.slow.import = "plugins:measure_slowly"
experiment.a = { generator = "gaussian", params.samples_per_class = 20, grid.sd = [0.5, 1] }
"""
PLUGIN_SOURCE = """
import os, time

def measure_slowly(X, y):
    time.sleep(float(os.environ.get("DELAY_SECONDS", 0)))
    return X.max()
"""
# This delay keeps the sweep running during the fault injection. The other runs have no delay.
UNIT_DELAY_SECONDS = 0.05
VALUES_QUERY = """
SELECT dataset, measure AS name, value FROM measures
UNION ALL SELECT dataset, classifier, error FROM errors ORDER BY ALL
"""
ROW_COUNT_QUERY = "SELECT count(*), count(DISTINCT (dataset, measure)) FROM measures"
# A fault either kills a descendant with a matching command line, or sends a signal to the driver.
COMMAND_PATTERNS = {"child": "execution.worker_main", "worker": "ray::run_batch"}
FAULT_WEIGHTS = {"child": 4, "worker": 4, "SIGKILL": 2, "SIGTERM": 1, "SIGINT": 1}


def start_sweep(store_directory, delay_seconds=0):
    """Start the sweep in the parent of `store_directory`, with `delay_seconds` per dataset."""
    return psutil.Popen(
        [*DMRUN_COMMAND, "sweep", "s.toml", "--store", store_directory.name],
        cwd=store_directory.parent,
        env=os.environ | {"DELAY_SECONDS": str(delay_seconds)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def inject_fault(driver, rng):
    """Stop `driver` or kill a descendant. Return the fault's name, or None if none matches."""
    [fault] = rng.choices(list(FAULT_WEIGHTS), list(FAULT_WEIGHTS.values()))
    if fault not in COMMAND_PATTERNS:
        driver.send_signal(getattr(signal, fault))
        driver.wait()
        return f"driver {fault}"
    with suppress(psutil.Error):
        candidates = [
            process
            for process in driver.children(recursive=True)
            if process.status() != psutil.STATUS_ZOMBIE
            and COMMAND_PATTERNS[fault] in " ".join(process.cmdline())
        ]
        if candidates:
            rng.choice(candidates).kill()
            return fault
    return None


def run_with_faults(store_directory, kill_count):
    """Run the sweep until `kill_count` faults have been injected, and return their counts."""
    rng = random.Random(0)
    fault_counts = Counter()
    driver = start_sweep(store_directory, UNIT_DELAY_SECONDS)
    while fault_counts.total() < kill_count:
        time.sleep(rng.uniform(0.5, 5))
        fault = inject_fault(driver, rng)
        if fault:
            fault_counts[fault] += 1
        if driver.poll() is not None:
            driver = start_sweep(store_directory, UNIT_DELAY_SECONDS)
            time.sleep(rng.uniform(1, 12))
    driver.terminate()
    driver.wait()
    return fault_counts


def poll_row_counts(store_directory, row_counts, stop_event):
    """Append the result of `ROW_COUNT_QUERY` to `row_counts` every second, until `stop_event`."""
    while not stop_event.wait(1):
        if (store_directory / "store.json").exists():
            row_counts.append(tuple(dmrun.open_store(store_directory).sql(ROW_COUNT_QUERY).iloc[0]))


def run_soak_test(directory, kill_count=50, repeat_count=1500):
    """Run `repeat_count` repeats in `directory` with `kill_count` faults, and verify the store."""
    (directory / "s.toml").write_text(SWEEP_TOML.replace("REPEAT_COUNT", str(repeat_count)))
    (directory / "plugins.py").write_text(PLUGIN_SOURCE)
    faulty_store = directory / "faulty"
    reference_store = directory / "reference"
    row_counts = []
    stop_event = threading.Event()
    reader_args = (faulty_store, row_counts, stop_event)
    reader = threading.Thread(target=poll_row_counts, args=reader_args, daemon=True)
    reader.start()

    fault_counts = run_with_faults(faulty_store, kill_count)
    interim_row_count = row_counts[-1][0] if row_counts else 0
    assert start_sweep(faulty_store).wait() == 0
    assert start_sweep(reference_store).wait() == 0
    assert reader.is_alive(), "the reader thread raised an exception"
    stop_event.set()
    reader.join()

    values = dmrun.open_store(faulty_store).sql(VALUES_QUERY)
    reference_values = dmrun.open_store(reference_store).sql(VALUES_QUERY)
    pd.testing.assert_frame_equal(values, reference_values, check_exact=True)
    stored_failures = pd.read_parquet(faulty_store / "parts").failure
    assert stored_failures.isna().sum() == len(reference_values)
    assert row_counts == sorted(row_counts)
    assert all(row_count == distinct_count for row_count, distinct_count in row_counts)
    print(f"{dict(fault_counts)}; {interim_row_count:,} measures were stored during the faults")
    print(f"All {len(values):,} values equal the reference, without duplicates")
    print(f"{stored_failures.count()} failures were retried")
    print(f"{len(row_counts)} reads, with no error and no decreasing row count")
    assert all(fault_counts[fault] for fault in COMMAND_PATTERNS), "a fault was never injected"


def main():
    """Run the soak test in a temporary directory."""
    # A shell's background job ignores SIGINT, and the drivers would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as directory:
        run_soak_test(Path(directory), *map(int, sys.argv[1:]))


if __name__ == "__main__":
    main()
