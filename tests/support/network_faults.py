"""A sweep on two worker hosts and a head node without cores, with injected network faults.

`run_fault_scenario` runs this module as a script inside new namespaces, and compares the stored
values with those of a local run.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

import dmrun
from tests.support.network_namespaces import (
    HEAD_ADDRESS,
    HEAD_HOST_ID,
    UNSHARE_COMMAND,
    NamespaceHost,
    configure_isolated_namespace,
)
from tests.support.process_timing import DMRUN_COMMAND

REPOSITORY_ROOT = Path(__file__).parents[2]
# The file and its per-row results are large enough to be sent through Ray's object store.
SWEEP_TOML = """
classifiers = ["nb"]
measures = ["fisher_ratio", "trace"]
measure.trace.import = "plugins:encode_trace"
experiment.generated = { generator = "gaussian", grid.sd = [0.5, 1], repeats = REPEAT_COUNT }
experiment.file = { datasets = ["data.parquet"], repeats = 4 }
"""
# The value encodes the host and the time. The delay keeps the sweep running during the faults.
PLUGIN_SOURCE = """
import os, time

def encode_trace(X, y):
    host_id = int(os.environ.get("HOST_ID", 0))
    if host_id and not os.path.exists(os.environ["SKIP_DELAY_PATH"]):
        time.sleep(0.25)
    return host_id * 1e10 + time.time()
"""
TRACE_QUERY = """
SELECT floor(value / 1e10) AS host_id, value % 1e10 AS time FROM measures WHERE measure = 'trace'
"""
VALUES_QUERY = """
SELECT dataset, measure AS name, value FROM measures WHERE measure != 'trace'
UNION ALL SELECT dataset, classifier, error FROM errors
UNION ALL SELECT dataset, 'rows', count(*) FROM row_predictions GROUP BY ALL
ORDER BY ALL
"""
STABLE_HOST_ID = 2
FAULTY_HOST_ID = 3
PARTITION_SECONDS = 10
SCENARIO_TIMEOUT_SECONDS = 600


class NetworkEvent(StrEnum):
    """The faulty host joins late, is disconnected for `PARTITION_SECONDS`, or permanently."""

    JOIN = auto()
    PARTITION = auto()
    DISCONNECT = auto()


class ScenarioOutcome(NamedTuple):
    """The outcome of `run_fault_scenario`.

    Attributes
    ----------
    returncode : int
        The driver's exit status.
    elapsed_seconds : int
        The driver's wall time.
    matches_reference : bool
        Whether the values equal those of the local run.
    stored_result_count, distinct_result_count : int
        The number of rows in the part files, with and without duplicates.
    max_idle_seconds : float
        The stable host's longest period without a task, from the later of the first event and its
        first task until the last result.
    result_counts_by_host : dict of int to int
        The number of ``trace`` results that each host computed.
    driver_log : str
        The driver's stdout and stderr.
    """

    returncode: int
    elapsed_seconds: int
    matches_reference: bool
    stored_result_count: int
    distinct_result_count: int
    max_idle_seconds: float
    result_counts_by_host: dict[int, int]
    driver_log: str


def prepare_project(directory, repeat_count):
    """Write the project into `directory`, run it locally, and return the number of results."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(12_000, 50))).add_prefix("x")
    frame["label"] = frame.x0 > rng.normal(size=len(frame))
    frame.to_parquet(directory / "data.parquet")
    (directory / "s.toml").write_text(SWEEP_TOML.replace("REPEAT_COUNT", str(repeat_count)))
    (directory / "plugins.py").write_text(PLUGIN_SOURCE)
    loopback_command = [*UNSHARE_COMMAND, "sh", "-c", 'ip link set lo up; "$@"', "sh"]
    command = [*loopback_command, *DMRUN_COMMAND, "sweep", "s.toml"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return len(_read_result_ids(directory / "results"))


def run_fault_scenario(directory, events, *, delay_seconds=None, remaining_trace_count=None):
    """Run the sweep on separate hosts, and apply events to the faulty host.

    By default each event waits for a new result from the faulty host, and the plugin's delay is
    removed after the last event.

    Parameters
    ----------
    directory : Path
        A project from `prepare_project`.
    events : list of NetworkEvent
        The events, in order.
    delay_seconds : float, optional
        Instead, each event occurs after this delay.
    remaining_trace_count : int, optional
        Instead, each event occurs when at most this many ``trace`` results are not yet stored.

    Returns
    -------
    ScenarioOutcome
        The comparison with the local run, and the hosts' activity.
    """
    store_directory = Path(tempfile.mkdtemp(dir=directory))
    scenario = [str(directory), str(store_directory), events, delay_seconds, remaining_trace_count]
    command = [*UNSHARE_COMMAND, sys.executable, "-m", __name__, json.dumps(scenario)]
    output = subprocess.check_output(command, cwd=REPOSITORY_ROOT, timeout=SCENARIO_TIMEOUT_SECONDS)
    report = json.loads(output.splitlines()[-1])

    cluster_values = dmrun.open_store(store_directory).sql(VALUES_QUERY)
    reference_values = dmrun.open_store(directory / "results").sql(VALUES_QUERY)
    result_ids = _read_result_ids(store_directory)
    traces = _read_traces(store_directory)
    host_counts = traces.host_id.value_counts()
    return ScenarioOutcome(
        returncode=report["returncode"],
        elapsed_seconds=report["elapsed_seconds"],
        matches_reference=cluster_values.equals(reference_values),
        stored_result_count=len(result_ids),
        distinct_result_count=len(result_ids.drop_duplicates()),
        max_idle_seconds=_compute_max_idle_seconds(
            np.array(report["busy_times"]), report["first_event_time"], traces.time.max()
        ),
        result_counts_by_host={int(host_id): count for host_id, count in host_counts.items()},
        driver_log=report["driver_log"],
    )


def _compute_max_idle_seconds(busy_times, first_event_time, last_result_time):
    start_time = max(first_event_time, busy_times.min())
    end_time = max(first_event_time, last_result_time)
    is_in_window = (first_event_time < busy_times) & (busy_times < last_result_time)
    intervals = np.diff([start_time, *busy_times[is_in_window], end_time])
    return round(float(intervals.max()), 1)


def _read_result_ids(store_directory):
    return pd.read_parquet(store_directory / "parts", columns=["dataset_id", "unit_id"])


def _read_traces(store_directory):
    if not any(store_directory.glob("parts/[!.]*.parquet")):
        return pd.DataFrame({"host_id": [], "time": []})
    return dmrun.open_store(store_directory).sql(TRACE_QUERY)


def _run_in_namespace(directory, store_directory, events, delay_seconds, remaining_trace_count):
    """Run the scenario as PID 1 of the new namespaces, and print a report as JSON."""
    configure_isolated_namespace()
    # The hosts cannot access `directory`, so the marker file is beside it.
    skip_delay_path = directory.with_name(f"{store_directory.name}.skip_delay")
    os.environ["SKIP_DELAY_PATH"] = str(skip_delay_path)
    hosts = _start_hosts(directory, include_faulty_host=NetworkEvent.JOIN not in events)
    busy_times = []
    sampler_args = (hosts[0], busy_times)
    threading.Thread(target=_sample_busy_times, args=sampler_args, daemon=True).start()

    start_time = time.time()
    log_path = store_directory.with_suffix(".log")
    driver = _start_driver(directory, store_directory, log_path)
    event_times = []
    for event in events:
        if delay_seconds is not None:
            time.sleep(delay_seconds)
        elif remaining_trace_count is not None:
            total_trace_count = len(_read_traces(directory / "results"))
            _wait_for_trace_count(store_directory, total_trace_count - remaining_trace_count)
        else:
            _wait_for_new_result(store_directory, hosts[-1].host_id, driver, log_path)
        event_times.append(time.time())
        _apply_event(event, hosts, directory)
    if delay_seconds is None and remaining_trace_count is None:
        skip_delay_path.touch()
    returncode = driver.wait()
    skip_delay_path.unlink(missing_ok=True)
    report = {
        "returncode": returncode,
        "elapsed_seconds": round(time.time() - start_time),
        "first_event_time": event_times[0],
        "busy_times": list(busy_times),
        "driver_log": log_path.read_text(),
    }
    print(json.dumps(report))


def _start_hosts(directory, *, include_faulty_host):
    """Start the head node and the worker hosts, and return the worker hosts."""
    NamespaceHost(HEAD_HOST_ID, core_count=0).wait_until_ready()
    host_ids = [STABLE_HOST_ID, FAULTY_HOST_ID] if include_faulty_host else [STABLE_HOST_ID]
    hosts = [NamespaceHost(host_id, 1, hidden_directory=directory) for host_id in host_ids]
    for host in hosts:
        host.wait_until_ready()
    return hosts


def _start_driver(directory, store_directory, log_path):
    options = ["--store", store_directory, "--address", HEAD_ADDRESS]
    command = [*DMRUN_COMMAND, "sweep", "s.toml", *options]
    with log_path.open("w") as log_file:
        return subprocess.Popen(command, cwd=directory, stdout=log_file, stderr=subprocess.STDOUT)


def _apply_event(event, hosts, directory):
    """Append the faulty host to `hosts`, or disconnect the last of the `hosts`."""
    if event == NetworkEvent.JOIN:
        hosts.append(NamespaceHost(FAULTY_HOST_ID, 1, hidden_directory=directory))
        return
    hosts[-1].disconnect_link()
    if event == NetworkEvent.PARTITION:
        time.sleep(PARTITION_SECONDS)
        hosts[-1].reconnect_link()


def _wait_for_trace_count(store_directory, trace_count):
    while len(_read_traces(store_directory)) < trace_count:
        time.sleep(0.3)


def _wait_for_new_result(store_directory, host_id, driver, log_path):
    start_time = time.time()
    while True:
        traces = _read_traces(store_directory)
        if ((traces.host_id == host_id) & (traces.time > start_time)).any():
            return
        assert driver.poll() is None, f"the sweep ended before an event: {log_path.read_text()}"
        time.sleep(0.5)


def _sample_busy_times(host, busy_times):
    """Append to `busy_times` while `host` runs a task, which Ray shows in the process name."""
    while True:
        with suppress(psutil.Error):
            processes = psutil.Process(host.process.pid).children(recursive=True)
            if any(process.name().startswith("ray::run_batch") for process in processes):
                busy_times.append(time.time())
        time.sleep(0.25)


if __name__ == "__main__":
    project_path, store_path, *event_options = json.loads(sys.argv[1])
    _run_in_namespace(Path(project_path), Path(store_path), *event_options)
