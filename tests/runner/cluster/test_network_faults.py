"""Sweeps on real Ray nodes that have separate addresses and no shared filesystem."""

import pytest

from tests.support.network_faults import (
    FAULTY_HOST_ID,
    STABLE_HOST_ID,
    NetworkEvent,
    prepare_project,
    run_fault_scenario,
)
from tests.support.network_namespaces import can_create_namespaces, get_host_ip

pytestmark = pytest.mark.slow


@pytest.mark.extended
def test_sweep_tolerates_late_join_partition_and_disconnection(tmp_path):
    if not can_create_namespaces():
        pytest.skip("network namespaces cannot be created here")
    project_directory = tmp_path / "project"
    project_directory.mkdir()
    reference_result_count = prepare_project(project_directory, repeat_count=500)
    events = [NetworkEvent.JOIN, NetworkEvent.PARTITION, NetworkEvent.DISCONNECT]
    outcome = run_fault_scenario(project_directory, events)
    assert outcome.returncode == 0, outcome.driver_log
    assert outcome.matches_reference
    assert outcome.stored_result_count == outcome.distinct_result_count == reference_result_count
    assert set(outcome.result_counts_by_host) == {STABLE_HOST_ID, FAULTY_HOST_ID}
    assert f"{get_host_ip(FAULTY_HOST_ID)} is unresponsive" in outcome.driver_log
