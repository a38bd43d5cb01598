"""End-to-end sweeps on a real local Ray."""

import ipaddress
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

import dmrun
from dmrun.commands.common.sweep_execution import SweepFilter
from dmrun.commands.sweep import run_sweep
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector
from tests.support.helpers import (
    count_completed_results,
    get_notice_codes,
    read_store_values,
    run_dmrun,
    start_dmrun,
    wait_until,
)
from tests.support.shared_ray import run_shared_sweep

pytestmark = pytest.mark.slow

PLUGIN_SOURCE = """
import ctypes, os, signal, time
from pathlib import Path

def is_first_call(marker_path):
    is_first = not Path(marker_path).exists()
    Path(marker_path).touch()
    return is_first

def measure_slowly(X, y):
    time.sleep(0.25)
    return X[0, 0]

def raise_error(X, y):
    raise KeyError("missing key")

def crash_process(X, y):
    ctypes.string_at(0)

def hold_gil(X, y):
    ctypes.PyDLL(None).sleep(1000)

def simulate_oom_kill(X, y):
    os.kill(os.getpid(), signal.SIGKILL)

def kill_worker(X, y):
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(5)

def crash_process_once(X, y, marker_path):
    return crash_process(X, y) if is_first_call(marker_path) else 7

def kill_worker_once(X, y, marker_path):
    return kill_worker(X, y) if is_first_call(marker_path) else 8

def generate_line(seed, row_count):
    print("plugin output on stdout")
    indices = range(row_count)
    return [[index + seed % 2] for index in indices], [index % 2 for index in indices]
"""
SLOW_SWEEP_TOML = """
repeats = 20
classifiers = ["nb", "svm", "mlp"]
measures = ["slow", "output_noise"]
measure.slow.import = "measures:measure_slowly"
[experiment.a]
generator = "gaussian"
grid.sd = [0.5, 1, 2]
"""
SLOW_SWEEP_RESULT_COUNT = 300
LONG_SWEEP_TOML = SLOW_SWEEP_TOML.replace("repeats = 20", "repeats = 200")
FILE_MEASURE_SWEEP_TOML = """
classifiers = []
measures = ["file_value"]
measure.file_value.import = "plugins:read_value"
experiment.a.datasets = ["iris"]
"""
ROW_COUNT_QUERY = "SELECT count(*), count(DISTINCT (dataset, measure)) FROM measures"


def write_project(directory, sweep_toml):
    """Write the sweep file and its plugins, with modules whose names could shadow others."""
    (directory / "measures.py").write_text(PLUGIN_SOURCE)
    for module_name in ("runner", "statistics", "random"):
        (directory / f"{module_name}.py").write_text("raise SystemExit('a module is shadowed')")
    (directory / "s.toml").write_text(sweep_toml)


def filter_live_processes(processes):
    return [
        process
        for process in processes
        if process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    ]


def assert_only_loopback(processes):
    """Assert that `processes` include no dashboard, and that their sockets use only loopback."""
    live_processes = filter_live_processes(processes)
    command_lines = " ".join(" ".join(process.cmdline()) for process in live_processes)
    programs = {name for name in ("gcs_server", "dashboard.py") if name in command_lines}
    assert programs == {"gcs_server"}
    connections = [
        connection for process in live_processes for connection in process.net_connections("inet")
    ]
    assert any(connection.status == psutil.CONN_LISTEN for connection in connections)
    for connection in connections:
        for endpoint in filter(None, (connection.laddr, connection.raddr)):
            ip = ipaddress.ip_address(endpoint.ip)
            assert (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def make_stub_process(command_line, ip):
    connection = SimpleNamespace(status=psutil.CONN_LISTEN, laddr=SimpleNamespace(ip=ip), raddr=())
    return SimpleNamespace(
        is_running=lambda: True,
        status=lambda: psutil.STATUS_RUNNING,
        cmdline=command_line.split,
        net_connections=lambda kind: [connection],
    )


@pytest.mark.parametrize(
    ("command_line", "ip"), [("python dashboard.py", "127.0.0.1"), ("raylet", "0.0.0.0")]
)
def test_assert_only_loopback_detects_dashboard_and_external_socket(command_line, ip):
    gcs_process = make_stub_process("gcs_server", "127.0.0.1")
    assert_only_loopback([gcs_process])
    with pytest.raises(AssertionError):
        assert_only_loopback([gcs_process, make_stub_process(command_line, ip)])


def start_sweep_and_wait_for_results(directory):
    store_directory = directory / "results"
    initial_count = count_completed_results(store_directory)
    driver = start_dmrun("sweep", "s.toml", "--jobs", 2, cwd=directory)
    wait_until(lambda: count_completed_results(store_directory) > initial_count)
    return driver


def assert_signal_stops_sweep(driver, store_directory, signal_number, expected_returncode):
    """Assert that `signal_number` ends `driver` and its descendants, and loses no result."""
    descendants = driver.children(recursive=True)
    assert filter_live_processes(descendants)
    stored_count = count_completed_results(store_directory)
    driver.send_signal(signal_number)
    driver.communicate(timeout=60)
    assert driver.returncode == expected_returncode
    assert count_completed_results(store_directory) >= stored_count
    wait_until(lambda: not filter_live_processes(descendants), timeout_seconds=30)


def poll_row_counts(store_directory, stop_event):
    """Return the results of `ROW_COUNT_QUERY`, sampled until `stop_event` is set."""
    row_counts = []
    while not stop_event.wait(1):
        row_counts.append(tuple(dmrun.open_store(store_directory).sql(ROW_COUNT_QUERY).iloc[0]))
    return row_counts


@pytest.fixture(scope="module")
def reference_values(tmp_path_factory):
    """The values of an uninterrupted run of `SLOW_SWEEP_TOML`."""
    directory = tmp_path_factory.mktemp("reference")
    write_project(directory, SLOW_SWEEP_TOML)
    run_shared_sweep("s.toml", "--jobs", 1, cwd=directory)
    return read_store_values(directory / "results")


def test_running_sweep_uses_only_loopback_rejects_second_writer_and_stops_on_sigint(tmp_path):
    write_project(tmp_path, LONG_SWEEP_TOML)
    driver = start_sweep_and_wait_for_results(tmp_path)
    try:
        assert_only_loopback([driver, *driver.children(recursive=True)])
        second_writer = run_dmrun("sweep", "s.toml", cwd=tmp_path, expected_returncode=2)
        assert "another dmrun" in second_writer.stderr
        assert_signal_stops_sweep(driver, tmp_path / "results", signal.SIGINT, 130)
    finally:
        if driver.poll() is None:
            driver.kill()


@pytest.mark.extended
def test_interrupted_sweep_resumes_and_concurrent_reads_are_consistent(reference_values, tmp_path):
    write_project(tmp_path, LONG_SWEEP_TOML)
    store_directory = tmp_path / "results"
    stop_event = threading.Event()

    driver = start_sweep_and_wait_for_results(tmp_path)
    with ThreadPoolExecutor(max_workers=1) as thread_pool:
        reader = thread_pool.submit(poll_row_counts, store_directory, stop_event)
        try:
            assert_signal_stops_sweep(driver, store_directory, signal.SIGTERM, 143)
            driver = start_sweep_and_wait_for_results(tmp_path)
            assert_signal_stops_sweep(driver, store_directory, signal.SIGKILL, -9)
        finally:
            stop_event.set()
            if driver.poll() is None:
                driver.kill()
    # This raises any exception of the reader.
    row_counts = reader.result()
    assert row_counts
    assert row_counts == sorted(row_counts)
    assert all(row_count == distinct_count for row_count, distinct_count in row_counts)

    run_shared_sweep("s.toml", "--repeats", 20, cwd=tmp_path)
    resumed_values = read_store_values(store_directory)
    pd.testing.assert_frame_equal(resumed_values, reference_values, check_exact=True)
    run_statuses = dmrun.open_store(store_directory).sql("FROM runs").status
    assert list(run_statuses) == ["stopped", "started", "done"]


@pytest.mark.extended
def test_merged_shards_equal_unsharded_sweep(reference_values, tmp_path):
    write_project(tmp_path, SLOW_SWEEP_TOML)
    run_shared_sweep("s.toml", "--shard", "1/2", "--store", "shard1", cwd=tmp_path)
    run_shared_sweep("s.toml", "--shard", "2/2", "--store", "shard2", cwd=tmp_path)
    first_count = count_completed_results(tmp_path / "shard1")
    second_count = count_completed_results(tmp_path / "shard2")
    assert first_count > 0
    assert first_count + second_count == SLOW_SWEEP_RESULT_COUNT
    run_dmrun("merge", "shard1", "shard2", "shard1", cwd=tmp_path)
    merged_values = read_store_values(tmp_path / "results")
    pd.testing.assert_frame_equal(merged_values, reference_values, check_exact=True)


@pytest.mark.extended
def test_each_fault_fails_only_the_faulty_unit(tmp_path):
    expected_reasons = {
        "raise_error": "KeyError: 'missing key'",
        "crash_process": "its process crashed with SIGSEGV in each of 3 attempts",
        "hold_gil": "stopped at its time limit of 2 s",
        "simulate_oom_kill": (
            "its process was killed (probably out of memory) in each of 3 attempts"
        ),
        "kill_worker": "its worker died in each of 3 attempts",
    }
    transient_fault_values = {"crash_process_once": 7, "kill_worker_once": 8}
    plugin_names = [*expected_reasons, *transient_fault_values]
    sweep_lines = [
        "time_limit = 2",
        "classifiers = ['nb']",
        f"measures = {['n_samples', *plugin_names]}",
        *(f"measure.{name}.import = 'measures:{name}'" for name in plugin_names),
        *(
            f"measure.{name}.settings.marker_path = '{tmp_path / name}'"
            for name in transient_fault_values
        ),
        "generator.line.import = 'measures:generate_line'",
        "experiment.a = { generator = 'line', params.row_count = 30 }",
    ]
    write_project(tmp_path, "\n".join(sweep_lines))
    run_dmrun("sweep", "s.toml", cwd=tmp_path, expected_returncode=1)

    store = dmrun.open_store(tmp_path / "results")
    measure_values = dict(store.sql("SELECT measure, value FROM measures").values)
    assert measure_values == {"n_samples": 30} | transient_fault_values
    classifier_rows = store.sql("SELECT classifier, row_count FROM errors NATURAL JOIN datasets")
    assert classifier_rows.values.tolist() == [["nb", 30]]
    assert dict(store.sql("SELECT name, reason FROM failures").values) == expected_reasons
    assert "measures.py" in store.sql("FROM failures WHERE name = 'raise_error'").traceback[0]
    assert "SIGSEGV" in run_dmrun("status", cwd=tmp_path).stdout


@pytest.mark.extended
def test_python_sweep_retries_earlier_failure_and_prints_only_with_progress(tmp_path, capfd):
    value_path = tmp_path / "value"
    sweep_path = tmp_path / "s.toml"
    store_directory = tmp_path / "store"
    (tmp_path / "plugins.py").write_text(
        f"def read_value(X, y):\n    return float(open({str(value_path)!r}).read())"
    )
    sweep_path.write_text(FILE_MEASURE_SWEEP_TOML)
    assert list(dmrun.sweep(sweep_path, store_directory).status().failed) == [1]
    value_path.write_text("4")
    store = dmrun.sweep(sweep_path, store_directory)
    assert store.status()[["done", "failed"]].values.tolist() == [[2, 0]]
    assert capfd.readouterr() == ("", "")
    dmrun.sweep(sweep_path, tmp_path / "second_store", progress=True)
    assert capfd.readouterr() != ("", "")


def test_sweep_imports_ray_only_if_results_are_pending(quick_store, tmp_path):
    shutil.copytree(quick_store, tmp_path / "results")
    stub_directory = tmp_path / "stubs"
    stub_directory.mkdir()
    (stub_directory / "ray.py").write_text("raise SystemExit('Ray was imported')")
    env = {"PYTHONPATH": str(stub_directory)}
    assert "Computed 0 results" in run_dmrun("sweep", "quick", cwd=tmp_path, env=env).stderr
    empty_store_run = run_dmrun(
        "sweep", "quick", "--store", "empty", cwd=tmp_path, env=env, expected_returncode=1
    )
    assert "Ray was imported" in empty_store_run.stderr


@pytest.mark.extended
def test_truncated_part_file_is_quarantined_and_recomputed(quick_store, tmp_path):
    store_directory = shutil.copytree(quick_store, tmp_path / "results")
    part_path = min((store_directory / "parts").iterdir())
    part_path.write_bytes(part_path.read_bytes()[:-50])
    assert part_path.name in run_dmrun("status", cwd=tmp_path).stderr
    progress = NoticeCollector()
    run_sweep("quick", store_directory, SweepFilter(), progress)
    assert NoticeCode.CORRUPT_FILE_QUARANTINED in get_notice_codes(progress)
    assert len(list((store_directory / "damaged").iterdir())) == 1
    pd.testing.assert_frame_equal(
        read_store_values(store_directory), read_store_values(quick_store), check_exact=True
    )


def test_sweep_errors_equal_evaluate_errors(quick_store):
    query = "FROM errors WHERE dataset = 'heart' ORDER BY classifier"
    sweep_errors = dmrun.open_store(quick_store).sql(query).error
    evaluation = dmrun.evaluate("heart", classifiers="thesis", seed=1).sort_values("classifier")
    assert list(sweep_errors) == list(evaluation.error)
