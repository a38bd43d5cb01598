"""Validation of a cluster's address."""

import socket
from types import SimpleNamespace
from unittest import mock

import pytest

from dmrun import InputError
from dmrun.runner.cluster.ray_backend.session import open_ray_session
from tests.support.helpers import run_dmrun

pytestmark = pytest.mark.slow


@pytest.fixture
def mock_ray(monkeypatch):
    """Ray, with a mock in place of `ray.init`, so that no test can connect to a cluster."""
    import ray

    monkeypatch.setattr(ray, "init", mock.Mock())
    return ray


@pytest.mark.parametrize("address", ["ray://127.0.0.1:1", "http://127.0.0.1:1", "local"])
def test_auto_address_validates_environment_variable(address, mock_ray, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(InputError, match=address), open_ray_session("auto", 1):
        pass
    mock_ray.init.assert_not_called()


def test_existing_session_must_be_at_requested_address(mock_ray, monkeypatch):
    from ray.util.client import ray as ray_client

    runtime_context = SimpleNamespace(gcs_address="127.0.0.1:1")
    monkeypatch.setattr(mock_ray, "is_initialized", lambda: True)
    monkeypatch.setattr(mock_ray, "get_runtime_context", lambda: runtime_context)
    for address in (None, "auto", "127.0.0.1:1", "localhost:1"):
        with open_ray_session(address, 1) as scratch_directory:
            assert scratch_directory is None
    for address in ("127.0.0.1:2", "127.0.0.2:1", "127.0.0.1"):
        with pytest.raises(InputError, match=address), open_ray_session(address, 1):
            pass
    monkeypatch.setattr(type(ray_client), "is_connected", lambda _: True)
    with pytest.raises(InputError, match="Ray Client"), open_ray_session(None, 1):
        pass
    mock_ray.init.assert_not_called()


def test_ray_client_url_is_rejected_with_hint(tmp_path):
    address = "ray://127.0.0.1:1"
    process = run_dmrun("sweep", "quick", "--address", address, cwd=tmp_path, expected_returncode=2)
    assert f"--address {address}" in process.stderr
    assert "ray job submit" in process.stderr


@pytest.mark.parametrize("is_listening", [False, True])
def test_address_without_head_node_is_rejected_with_hint(is_listening, tmp_path):
    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        if is_listening:
            server_socket.listen()
        address = f"127.0.0.1:{server_socket.getsockname()[1]}"
        process = run_dmrun(
            "sweep", "quick", "--address", address, cwd=tmp_path, expected_returncode=2
        )
    assert f"Ray at {address}" in process.stderr
    assert "head" in process.stderr
