"""Run the SLURM scripts of docs/clusters.md under a real SLURM, in an isolated network namespace.

    python -m benchmarks.slurm

It requires root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. It runs a
single-node sweep that is requeued, and a job array with its merge, and compares the values of each
with those of a run without SLURM.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import dmrun
from tests.support.network_namespaces import (
    UNSHARE_COMMAND,
    configure_isolated_namespace,
    run_shell,
)

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
WAIT_TIMEOUT_SECONDS = 600
SLURM_CONFIG = """
ClusterName=benchmark
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=/run/munge.socket,cred_expire=10
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
SlurmctldLogFile=/run/slurmctld.log
SlurmdLogFile=/run/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES
"""
SWEEP_TOML = """
repeats = 60
classifiers = ["nb", "knn"]
measures = ["output_noise", "slow"]
measure.slow.import = "plugins:measure_slowly"
experiment.a = { generator = "gaussian", grid.sd = [0.5, 1] }
"""
PLUGIN_SOURCE = """
import time

def measure_slowly(X, y):
    time.sleep(0.4)
    return X.max()
"""
VALUES_QUERY = """
SELECT dataset, measure, value FROM measures
UNION ALL SELECT dataset, classifier, error FROM errors ORDER BY ALL
"""


def start_slurm():
    """Start munge and the SLURM daemons in this namespace."""
    configure_isolated_namespace()
    Path("/run/slurm.conf").write_text(SLURM_CONFIG)
    os.environ["SLURM_CONF"] = "/run/slurm.conf"
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    run_shell("""
        chmod 755 /run
        mkdir /run/state /run/spool
        mungekey --keyfile /run/munge.key
        munged --force --key-file /run/munge.key --socket /run/munge.socket \
            --pid-file /run/munge.pid --log-file /run/munge.log --seed-file /run/munge.seed
        slurmctld
        slurmd -N localhost
    """)


def run_command(command):
    """Run the shell `command`, and return its stdout without surrounding whitespace."""
    return subprocess.check_output(command, shell=True, text=True).strip()


def extract_script(file_name):
    """Return the manual's code block for `file_name`, adapted to a node with two cores."""
    manual_text = (REPOSITORY_ROOT / "docs" / "clusters.md").read_text()
    [script] = re.findall(rf"```sh\n((?:#!.*\n)?# {file_name}\n[^`]*)```", manual_text)
    return re.sub(r"--cpus-per-task=\d+", "--cpus-per-task=2", script)


def wait_until(condition):
    """Poll `condition`, and fail with SLURM's logs after `WAIT_TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, run_command("squeue; tail /run/slurm*.log slurm-*.out")
        time.sleep(1)


def is_queue_empty():
    """Return whether SLURM has no pending or running job."""
    return not run_command("squeue -h")


def assert_matches_reference():
    """Assert that the stores ``results`` and ``reference`` have equal values."""
    values = dmrun.open_store("results").sql(VALUES_QUERY)
    reference_values = dmrun.open_store("reference").sql(VALUES_QUERY)
    pd.testing.assert_frame_equal(values, reference_values, check_exact=True)


def run_requeued_sweep():
    """Submit ``sweep.sh``, and requeue it after its first results."""
    job_id = run_command("sbatch --parsable sweep.sh")
    wait_until(lambda: any(Path().glob("results/parts/[!.]*")))
    run_command(f"scontrol requeue {job_id}")
    wait_until(lambda: run_command(f"squeue -h -j {job_id} -o %T") == "PENDING")
    wait_until(is_queue_empty)
    print(Path(f"slurm-{job_id}.out").read_text())
    print(run_command(f"scontrol show job {job_id} | grep Exit"))
    print(dmrun.open_store().sql("SELECT status, computed FROM runs"))
    assert_matches_reference()
    print("The values of the requeued sweep equal the reference.")


def run_job_array():
    """Run ``submit.sh``, which submits the shards and their merge."""
    print(run_command("sh submit.sh"))
    wait_until(is_queue_empty)
    print(run_command("cat $(ls -t slurm-*.out | head -n 2)"))
    assert_matches_reference()
    print("The values of the merged shards equal the reference.")


def run_scripts(directory):
    """Run both scenarios in `directory`, as PID 1 of the new namespaces."""
    os.chdir(directory)
    start_slurm()
    Path("my.toml").write_text(SWEEP_TOML)
    Path("plugins.py").write_text(PLUGIN_SOURCE)
    for file_name in ("sweep.sh", "shard.sh", "submit.sh"):
        Path(file_name).write_text(extract_script(file_name))
    run_command("dmrun sweep my.toml --store reference")
    run_requeued_sweep()
    Path("results").rename("requeued")
    run_job_array()


def main():
    """Run this module again inside new namespaces, where it calls `run_scripts`."""
    if os.getpid() == 1:
        run_scripts(sys.argv[1])
        return
    with tempfile.TemporaryDirectory() as directory:
        command = [*UNSHARE_COMMAND, sys.executable, "-m", "benchmarks.slurm", directory]
        sys.exit(subprocess.run(command, cwd=REPOSITORY_ROOT).returncode)


if __name__ == "__main__":
    main()
