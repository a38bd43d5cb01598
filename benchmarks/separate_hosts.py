"""Run sweeps on two worker hosts in network namespaces, with injected network faults.

    python -m benchmarks.separate_hosts [DISCONNECTION_COUNT]

The values of each run are compared with those of a local run.
"""

import random
import sys
import tempfile
from pathlib import Path

from tests.support.network_faults import NetworkEvent, prepare_project, run_fault_scenario

REPEAT_COUNT = 50
MAX_DISCONNECTION_DELAY_SECONDS = 30
# Near the end of the sweep, the stable host is idle until the faulty host's tasks are resubmitted.
REMAINING_TRACE_COUNTS = (24, 28, 32)


def build_scenarios(disconnection_count):
    """Return ``(event, timing)`` pairs, ending with `disconnection_count` at random times."""
    rng = random.Random(0)
    scenarios = [
        (NetworkEvent.PARTITION, {"delay_seconds": 15}),
        (NetworkEvent.JOIN, {"delay_seconds": 10}),
    ]
    for trace_count in REMAINING_TRACE_COUNTS:
        scenarios.append((NetworkEvent.DISCONNECT, {"remaining_trace_count": trace_count}))
    for _ in range(disconnection_count):
        delay_seconds = round(rng.uniform(0, MAX_DISCONNECTION_DELAY_SECONDS), 1)
        scenarios.append((NetworkEvent.DISCONNECT, {"delay_seconds": delay_seconds}))
    return scenarios


def main(disconnection_count=20):
    """Run the scenarios of ``build_scenarios(disconnection_count)``, and print their outcomes."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        prepare_project(directory, REPEAT_COUNT)
        for event, timing in build_scenarios(disconnection_count):
            outcome = run_fault_scenario(directory, [event], **timing)
            summary = outcome._asdict()
            driver_log = summary.pop("driver_log")
            summary["timeout_detected"] = "is unresponsive" in driver_log
            print(f"{event} with {timing}: {summary}", flush=True)
            if outcome.returncode:
                print(driver_log)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
