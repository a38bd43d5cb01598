"""Time ``diff``, ``gc`` and ``remove`` on a million results, and kill the last two at random times.

``python -m benchmarks.store_lifecycle timing`` runs each command in a new process, and divides its
wall time by that of a process that reads every column of the part files. The results are made up,
but have the columns and the entropy of real ones.

``python -m benchmarks.store_lifecycle kills`` sends SIGKILL to a forked command at seeded times,
while another process queries the store.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import dmrun
from dmrun.commands.cleanup import prepare_cleanup
from dmrun.runner.store.schemas import RESULT_SCHEMA, cast_to_schema
from dmrun.runner.store.writer import open_store_writer
from dmrun.runner.sweep.plan import build_plan
from dmrun.runner.sweep.run_records import start_run
from dmrun.utils.progress import Progress
from tests.support import killed_cleanup
from tests.support.helpers import DMRUN_COMMAND

CLASSIFIERS = ["nb", "knn", "logistic", "tree", "svm"]
FOLD_COUNT = 10
DATASETS_PER_FLUSH = 5_000
SCAN_CODE = "import sys, pyarrow.parquet as pq; pq.read_table(sys.argv[1])"
SWEEP_TEMPLATE = """
classifiers = {classifiers}
measures = "thesis"
seed = {seed}
folds = {folds}
experiment.main = {{ generator = "gaussian", repeats = {repeat_count} }}
"""
KILL_COUNT = 50
READ_INTERVAL_SECONDS = 0.05


def build_results(dataset_ids: pa.Array, unit: dict, rng: np.random.Generator) -> pa.Table:
    """Return a made-up result of `unit`, a row of a plan, for each of `dataset_ids`."""
    row_count = len(dataset_ids)
    columns = {"dataset_id": dataset_ids, "unit_id": [unit["unit_id"]] * row_count}
    columns |= {name: np.full(row_count, 2) for name in ("n_samples", "n_features", "n_classes")}
    columns["seconds"] = rng.random(row_count)
    if unit["kind"] == "measure":
        columns["value"] = rng.random(row_count)
        return cast_to_schema(pa.table(columns), RESULT_SCHEMA)
    offsets = np.arange(row_count + 1, dtype=np.int32) * FOLD_COUNT
    for field in RESULT_SCHEMA:
        if field.type == pa.float64() and field.name != "value":
            columns[field.name] = rng.random(row_count)
        elif field.type == pa.list_(pa.float64()):
            # A fold's metric is a ratio of small counts.
            values = rng.integers(0, 20, row_count * FOLD_COUNT) / 20
            columns[field.name] = pa.ListArray.from_arrays(offsets, values)
    columns["fold_rows"] = pa.ListArray.from_arrays(offsets, np.full(offsets[-1], 20))
    return cast_to_schema(pa.table(columns), RESULT_SCHEMA)


def add_run(store: Path, name: str, stored_keys: set, **options: object) -> None:
    """Store a run of the sweep `name`, with the units that are not in `stored_keys`."""
    sweep_path = store.parent / f"{name}.toml"
    options = {"classifiers": CLASSIFIERS, "seed": 0, "folds": FOLD_COUNT} | options
    sweep_path.write_text(SWEEP_TEMPLATE.format(**options))
    plan = build_plan(sweep_path, Progress())
    plan_table = plan.to_table()
    dataset_ids = plan_table.filter(pc.field("entry") == "dataset")["dataset_id"].combine_chunks()
    units = plan_table.filter(pc.field("entry") == "unit").to_pylist()
    units = [unit for unit in units if (options["seed"], unit["unit_id"]) not in stored_keys]
    stored_keys.update((options["seed"], unit["unit_id"]) for unit in units)
    rng = np.random.default_rng(len(stored_keys))
    run_id_index = RESULT_SCHEMA.names.index("run_id")
    with open_store_writer(store, Progress()) as writer:
        writer.write_plan(name, plan_table)
        run = start_run(writer, plan, "dmrun sweep", Progress())
        for start in range(0, len(dataset_ids) if units else 0, DATASETS_PER_FLUSH):
            chunk = dataset_ids[start : start + DATASETS_PER_FLUSH]
            table = pa.concat_tables(build_results(chunk, unit, rng) for unit in units)
            run_ids = pa.repeat(run["run_id"], len(table))
            writer.write_part([table.set_column(run_id_index, "run_id", run_ids)])
        writer.write_run(run | {"status": "done", "computed": len(units) * len(dataset_ids)})


def write_large_store(store: Path, layout: str, result_count: int) -> None:
    """Write about `result_count` results of the sweeps `study` and `small`."""
    stored_keys: set = set()
    add_run(store, "small", stored_keys, repeat_count=10, seed=99)
    unit_count = len(stored_keys)
    if layout == "replaced":
        # Every result is replaced twice, so `diff` lists all of them.
        for seed in range(3):
            repeat_count = result_count // (3 * unit_count)
            add_run(store, "study", stored_keys, repeat_count=repeat_count, seed=seed)
    else:
        # Nearly every result is needed, but `gc` must rewrite every file.
        repeat_count = result_count // unit_count
        for classifier_count in (5, 4, 3):
            classifiers = CLASSIFIERS[:classifier_count]
            add_run(store, "study", stored_keys, repeat_count=repeat_count, classifiers=classifiers)
    with open_store_writer(store, Progress()) as writer:
        writer.finalize_store()


def measure_process(command: list[object]) -> tuple[float, float]:
    """Run `command`, and return its wall time in seconds and its peak memory in megabytes."""
    start_time = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - start_time, usage.ru_maxrss / 1e3


def time_commands(directory: Path, layout: str, result_count: int) -> None:
    """Print the time of each command on one store, as a multiple of the time of a full scan."""
    original_store = directory / layout
    if not original_store.exists():
        # A child's peak memory starts at its parent's, so another process writes the store.
        process = multiprocessing.Process(
            target=write_large_store, args=(original_store, layout, result_count)
        )
        process.start()
        process.join()
    print(repr(dmrun.open_store(original_store)))
    scan_command = [sys.executable, "-c", SCAN_CODE, original_store / "parts"]
    scan_seconds = min(measure_process(scan_command)[0] for _ in range(2))
    print(f"{'full scan':<20}{scan_seconds:6.2f} s")
    store = directory / "copy"
    for label, arguments in {
        "diff": ["diff", store],
        "diff of two stores": ["diff", original_store, store],
        "gc": ["gc", "--store", store, "--yes"],
        "remove study": ["remove", "study", "--store", store, "--yes"],
        "remove small": ["remove", "small", "--store", store, "--yes"],
    }.items():
        shutil.copytree(original_store, store)
        seconds, megabytes = measure_process([*DMRUN_COMMAND, *arguments])
        shutil.rmtree(store)
        print(
            f"{label:<20}{seconds:6.2f} s {seconds / scan_seconds:5.1f} scans {megabytes:6.0f} MB"
        )


def run_until_killed(command: str, store: Path, pipe: Connection) -> None:
    """Run `command`, and send a message just before and after it modifies `store`."""
    sweeps = None if command == "gc" else ["study"]
    with prepare_cleanup(store, sweeps, Progress(), dry_run=False) as cleanup:
        pipe.send("started")
        cleanup.delete_contents(Progress())
    pipe.send("finished")


def kill_commands(directory: Path, command: str) -> None:
    """Kill `command` `KILL_COUNT` times, and print what a reader and the next command found."""
    original_store = directory / "original"
    if not original_store.exists():
        killed_cleanup.write_store(original_store)
    # This process has the reader's thread and locks, so the children are forked from another.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["dmrun.commands.cleanup", "tests.support.killed_cleanup"])

    def run_child(store: Path, kill_delay: float | None) -> float:
        pipe, child_pipe = context.Pipe()
        process = context.Process(target=run_until_killed, args=(command, store, child_pipe))
        process.start()
        pipe.recv()
        start_time = time.perf_counter()
        if kill_delay is None:
            # `remove` then only writes the report, so that time is excluded.
            while not pipe.poll(0.002) and not (store / "results.duckdb").exists():
                pass
        elif not pipe.poll(kill_delay):
            os.kill(process.pid, signal.SIGKILL)
            counts["killed"] += 1
        seconds = time.perf_counter() - start_time
        process.join()
        return seconds

    store = shutil.copytree(original_store, directory / "copy")
    old_answer = killed_cleanup.read_answer(store)
    old_keys = killed_cleanup.read_sorted_keys(store)
    killed_cleanup.run_cleanup(command, store)
    new_answer = killed_cleanup.read_answer(store)
    final_keys = killed_cleanup.read_sorted_keys(store)
    shutil.rmtree(store)
    # The command waits for the reader's locks, so it is timed with the reader running.
    with killed_cleanup.read_continuously(
        shutil.copytree(original_store, store), READ_INTERVAL_SECONDS
    ):
        duration = run_child(store, None)
    rng = random.Random(0)
    counts = Counter({"killed": 0, "lost results": 0, "wrong answers": 0})
    while counts["killed"] < KILL_COUNT:
        shutil.rmtree(store)
        shutil.copytree(original_store, store)
        with killed_cleanup.read_continuously(store, READ_INTERVAL_SECONDS) as answers:
            run_child(store, rng.uniform(0, duration))
        answer = killed_cleanup.read_answer(store)
        keys = killed_cleanup.read_sorted_keys(store)
        needed_keys = final_keys if answer == new_answer else old_keys
        counts["lost results"] += len(set(needed_keys) - set(keys))
        counts["killed while deleting results"] += len(final_keys) < len(keys) < len(old_keys)
        counts["answers"] += len(answers) + 1
        counts["wrong answers"] += sum(
            item not in (old_answer, new_answer) for item in [*answers, answer]
        )
    shutil.rmtree(store)
    print(command, dict(counts))


def main() -> None:
    """Run the benchmark that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["timing", "kills"])
    parser.add_argument("--results", type=int, default=1_000_000)
    parser.add_argument("--directory", type=Path, help="Keep the stores here, and reuse them.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        directory.mkdir(exist_ok=True)
        if arguments.benchmark == "timing":
            for layout in ("replaced", "mixed"):
                time_commands(directory, layout, arguments.results)
        else:
            for command in ("gc", "remove"):
                kill_commands(directory, command)


if __name__ == "__main__":
    main()
