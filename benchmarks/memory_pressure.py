"""Run sweeps under memory pressure. This fills the memory, so use an idle machine.

    python -m benchmarks.memory_pressure

In the first two scenarios, another process holds 97% of the memory for at least a minute. In the
third, one unit allocates memory without limit.
"""

import tempfile
import time
from pathlib import Path

from tests.support.memory_pressure import run_sweep_under_pressure

SCENARIOS = [
    {"memory_percent": 97},
    {"memory_percent": 97, "starts_before_sweep": True, "pressure_seconds": 80},
    {"include_oversized_unit": True},
]


def run_scenario(scenario):
    """Run `run_sweep_under_pressure` with the keyword arguments `scenario`, and print a summary."""
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.monotonic()
        outcome = run_sweep_under_pressure(Path(directory), **scenario)
        elapsed_seconds = time.monotonic() - start_time
    has_waited = "Waiting for free memory" in outcome.stderr_text
    print(
        f"{scenario}: {outcome.completed_result_count} results, failures: "
        f"{outcome.failure_reasons}, waited for memory: {has_waited}, {elapsed_seconds:.0f} s",
        flush=True,
    )


def main():
    """Run every scenario."""
    for scenario in SCENARIOS:
        run_scenario(scenario)


if __name__ == "__main__":
    main()
