"""Time every command and Python function on varied inputs, and compare each with a baseline.

    python -m benchmarks.commands [--cold INPUT...] [--only NAME...] [--seed SEED]

A command's time includes process startup. A function is timed in a process that has already called
it. A cold run is a new process with an empty kernel cache, as after installation. The baselines
require ``pip install catboost``.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pandas as pd

from benchmarks.command_cases import (
    BUNDLED_COMMAND_CASES,
    BUNDLED_FUNCTION_CASES,
    EMPTY_STORE,
    INPUT_COMMAND_CASES,
    INPUT_FUNCTION_CASES,
    INPUT_SHAPES,
    SETUP_CODE,
    TimingCase,
    write_input_file,
)
from tests.support.process_timing import DMRUN_COMMAND, measure_min_seconds

PYTHON_COMMAND = [sys.executable, "-P", "-c"]
TIME_BUDGET_SECONDS = 4
# The name of the input of the cases that use only bundled datasets and sweeps.
BUNDLED_INPUT = "bundled"


def time_process(command: list[str], *, is_cold: bool = False) -> float:
    """Return the minimum wall seconds of `command`; if `is_cold`, with an empty kernel cache."""

    def run_process() -> None:
        if EMPTY_STORE in command:
            shutil.rmtree(EMPTY_STORE, ignore_errors=True)
        environment = dict(os.environ)
        if is_cold:
            environment["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=Path.cwd())
        subprocess.run(command, check=True, capture_output=True, env=environment)

    return measure_min_seconds(
        run_process, repeat_count=1 if is_cold else 2, time_budget_seconds=TIME_BUDGET_SECONDS
    )


def time_command_case(case: TimingCase, include_cold: bool) -> dict[str, float]:
    """Return the seconds of `case`: ``warm``, ``baseline`` and, if `include_cold`, ``cold``."""
    command = [*DMRUN_COMMAND, *shlex.split(case.invocation)]
    seconds = {
        "warm": time_process(command),
        "baseline": time_process([*PYTHON_COMMAND, case.baseline_code]),
    }
    if include_cold:
        seconds["cold"] = time_process(command, is_cold=True)
    return seconds


def time_function_case(case: TimingCase, include_cold: bool) -> dict[str, float]:
    """Return the seconds of `case`: ``warm``, ``baseline`` and, if `include_cold`, ``cold``."""
    namespace: dict[str, object] = {}
    exec(SETUP_CODE, namespace)

    def time_code(code: str) -> float:
        return measure_min_seconds(exec, code, namespace, time_budget_seconds=TIME_BUDGET_SECONDS)

    seconds = {"warm": time_code(case.invocation), "baseline": time_code(case.baseline_code)}
    if include_cold:
        command = [*PYTHON_COMMAND, f"{SETUP_CODE}\n{case.invocation}"]
        seconds["cold"] = time_process(command, is_cold=True)
    return seconds


def print_timings(input_name: str, selected_names: list[str] | None, include_cold: bool) -> None:
    """Time the cases of one input, and print a table of seconds.

    Parameters
    ----------
    input_name : str
        `BUNDLED_INPUT`, or the key of `INPUT_SHAPES` whose file is in the working directory.
    selected_names : list of str or None
        The cases to time. None selects all.
    include_cold : bool
        Whether to time a cold run too.
    """
    is_bundled = input_name == BUNDLED_INPUT
    cases_by_timer = {
        time_command_case: BUNDLED_COMMAND_CASES if is_bundled else INPUT_COMMAND_CASES,
        time_function_case: BUNDLED_FUNCTION_CASES if is_bundled else INPUT_FUNCTION_CASES,
    }
    seconds_by_case = {
        name: time_case(case, include_cold)
        for time_case, cases in cases_by_timer.items()
        for name, case in cases.items()
        if not selected_names or name in selected_names
    }
    if seconds_by_case:
        table = pd.DataFrame(seconds_by_case).T
        table.insert(2, "ratio", table.warm / table.baseline)
        print(f"\n{input_name}\n{table.round(3).to_string()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cold",
        nargs="*",
        choices=[BUNDLED_INPUT, *INPUT_SHAPES],
        default=[BUNDLED_INPUT, "small"],
        help="the inputs that also get a cold run",
    )
    parser.add_argument("--only", nargs="+", metavar="NAME", help="such as sql or dmrun.predict")
    parser.add_argument("--seed", type=int, default=900, help="the seed of the first input")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        # SETUP_CODE reads the input file, and the bundled cases read the store of quick.
        write_input_file("small", arguments.seed)
        subprocess.run([*DMRUN_COMMAND, "sweep", "quick"], check=True, capture_output=True)
        print_timings(BUNDLED_INPUT, arguments.only, BUNDLED_INPUT in arguments.cold)
        for seed, input_name in enumerate(INPUT_SHAPES, arguments.seed):
            write_input_file(input_name, seed)
            print_timings(input_name, arguments.only, input_name in arguments.cold)


if __name__ == "__main__":
    main()
