"""A sweep under memory pressure, caused by another process or by one of its units."""

import subprocess
import sys
import time
from typing import NamedTuple

import dmrun
from tests.support.process_timing import DMRUN_COMMAND

SWEEP_TOML = """
repeats = {repeat_count}
classifiers = []
measures = ["n_samples", "bounded"]
measure.bounded.import = "plugins:allocate_bounded"
measure.unbounded.import = "plugins:allocate_unbounded"
experiment.regular.generator = "gaussian"
"""
OVERSIZED_EXPERIMENT_TOML = (
    'experiment.oversized = { generator = "uniform", repeats = 1, measures = ["unbounded"] }'
)
PLUGIN_SOURCE = """
import time
import numpy as np

def allocate_bounded(X, y):
    buffer = np.ones(300 * 2**20, np.uint8)
    time.sleep(0.5)
    return buffer[0]

def allocate_unbounded(X, y):
    buffers = []
    while True:
        buffers.append(np.ones(50 * 2**20, np.uint8))
"""
# The OOM killer should select this process first. Allocation is slow, so it fills 78% of the memory
# at start-up, and the remainder when its stdin is closed.
MEMORY_CONSUMER_SOURCE = """
import sys, time, numpy as np, psutil
open("/proc/self/oom_score_adj", "w").write("1000")
buffers = []

def fill_memory(percent):
    while psutil.virtual_memory().percent < percent:
        buffers.append(np.ones(50 * 2**20, np.uint8))

fill_memory(78)
print("ready", flush=True)
sys.stdin.read()
fill_memory(float(sys.argv[1]))
time.sleep(float(sys.argv[2]))
"""


class SweepOutcome(NamedTuple):
    """The `failure_reasons` by unit name, the `completed_result_count` and the driver's stderr."""

    failure_reasons: dict[str, str]
    completed_result_count: int
    stderr_text: str


def run_sweep_under_pressure(
    directory,
    *,
    repeat_count=40,
    include_oversized_unit=False,
    memory_percent=None,
    pressure_seconds=60,
    starts_before_sweep=False,
):
    """Run a sweep while memory is low.

    Parameters
    ----------
    directory : Path
        An empty directory for the sweep file and the store.
    repeat_count : int, default=40
        The number of datasets, each of which has two results.
    include_oversized_unit : bool, default=False
        Whether to add a unit that allocates memory without limit.
    memory_percent : float, optional
        If set, another process raises the machine's memory use to this percentage.
    pressure_seconds : float, default=60
        How long that process holds the memory.
    starts_before_sweep : bool, default=False
        Whether the pressure starts before the sweep, instead of after its first results.

    Returns
    -------
    SweepOutcome
        The contents of the store after the sweep.
    """
    sweep_toml = SWEEP_TOML.format(repeat_count=repeat_count)
    if include_oversized_unit:
        sweep_toml += OVERSIZED_EXPERIMENT_TOML
    (directory / "s.toml").write_text(sweep_toml)
    (directory / "plugins.py").write_text(PLUGIN_SOURCE)

    consumer = _start_consumer(memory_percent, pressure_seconds) if memory_percent else None
    if consumer and starts_before_sweep:
        consumer.stdin.close()
        time.sleep(pressure_seconds / 3)
    driver = subprocess.Popen(
        [*DMRUN_COMMAND, "sweep", "s.toml", "--jobs", "2"],
        cwd=directory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if consumer and not starts_before_sweep:
        while driver.poll() is None and not any(directory.glob("results/parts/[!.]*.parquet")):
            time.sleep(0.1)
        consumer.stdin.close()
    _, stderr_text = driver.communicate()
    if consumer:
        consumer.kill()
        consumer.wait()

    store = dmrun.open_store(directory / "results")
    failure_reasons = dict(store.sql("SELECT name, reason FROM failures").values)
    return SweepOutcome(failure_reasons, int(store.status().done.sum()), stderr_text)


def _start_consumer(memory_percent, pressure_seconds):
    """Start `MEMORY_CONSUMER_SOURCE`, and wait for its initial allocation."""
    arguments = [str(memory_percent), str(pressure_seconds)]
    command = [sys.executable, "-c", MEMORY_CONSUMER_SOURCE, *arguments]
    consumer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    consumer.stdout.readline()
    return consumer
