"""Measurement of the time and memory of a function, or of a command with all its subprocesses."""

import math
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

DMRUN_COMMAND = [sys.executable, "-P", "-m", "dmrun"]
BYTES_PER_MB = 2**20
# Sampling is expensive, so its interval increases after FAST_SAMPLING_SECONDS.
FAST_SAMPLING_SECONDS = 20
FAST_SAMPLE_INTERVAL_SECONDS = 0.25
SLOW_SAMPLE_INTERVAL_SECONDS = 1


def measure_min_seconds(function, *arguments, repeat_count=3, time_budget_seconds=math.inf):
    """Time repeated calls, because the first also includes page faults and cold caches.

    Parameters
    ----------
    function : callable
        Called as ``function(*arguments)``.
    *arguments : object
        Its arguments.
    repeat_count : int, default=3
        The maximum number of calls.
    time_budget_seconds : float, default=inf
        No further call starts after this total time.

    Returns
    -------
    float
        The minimum wall time of a call, in seconds.
    """
    durations = []
    while len(durations) < repeat_count and sum(durations) < time_budget_seconds:
        start_time = time.perf_counter()
        function(*arguments)
        durations.append(time.perf_counter() - start_time)
    return min(durations)


class ResourceUsage(NamedTuple):
    """The resources that a command used.

    Attributes
    ----------
    wall_seconds : float
        The elapsed time.
    cpu_seconds, driver_cpu_seconds : float
        The user and system time of all processes, and of the main process.
    peak_mb, driver_peak_mb : float
        The peak proportional set size of all processes, and of the main process, in MiB.
    """

    wall_seconds: float
    cpu_seconds: float
    peak_mb: float
    driver_cpu_seconds: float
    driver_peak_mb: float

    def __str__(self):
        return (
            f"{self.wall_seconds:.1f} s wall, {self.cpu_seconds:.0f} s CPU, "
            f"{self.peak_mb:.0f} MB at peak; "
            f"driver {self.driver_cpu_seconds:.1f} s CPU, {self.driver_peak_mb:.0f} MB"
        )


def measure_resource_usage(*arguments, cwd, python=sys.executable):
    """Run a dmrun command, and sample its processes at least once per second.

    Parameters
    ----------
    *arguments : object
        The command-line arguments, which are converted to strings.
    cwd : Path
        The working directory.
    python : str or Path, default=sys.executable
        The interpreter.

    Returns
    -------
    ResourceUsage
        The totals. The command must exit with status 0.
    """
    start_time = time.monotonic()
    command = [python, *DMRUN_COMMAND[1:], *map(str, arguments)]
    driver = psutil.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    cpu_seconds_by_pid = {}
    peak_mb = 0
    driver_peak_mb = 0
    while driver.poll() is None:
        memory_mb_by_pid = {}
        with suppress(psutil.Error):
            for process in [driver, *driver.children(recursive=True)]:
                with suppress(psutil.Error):
                    memory_mb_by_pid[process.pid] = process.memory_full_info().pss / BYTES_PER_MB
                    cpu_times = process.cpu_times()
                    cpu_seconds_by_pid[process.pid] = cpu_times.user + cpu_times.system
        peak_mb = max(peak_mb, sum(memory_mb_by_pid.values()))
        driver_peak_mb = max(driver_peak_mb, memory_mb_by_pid.get(driver.pid, 0))
        if time.monotonic() - start_time < FAST_SAMPLING_SECONDS:
            time.sleep(FAST_SAMPLE_INTERVAL_SECONDS)
        else:
            time.sleep(SLOW_SAMPLE_INTERVAL_SECONDS)
    assert driver.returncode == 0, arguments
    return ResourceUsage(
        wall_seconds=time.monotonic() - start_time,
        cpu_seconds=sum(cpu_seconds_by_pid.values()),
        peak_mb=peak_mb,
        driver_cpu_seconds=cpu_seconds_by_pid.get(driver.pid, 0),
        driver_peak_mb=driver_peak_mb,
    )
