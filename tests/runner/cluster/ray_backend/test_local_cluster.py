"""A local Ray is either isolated from other users and machines, or rejected."""

import os
import platform
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dmrun import InputError
from dmrun.runner.cluster.ray_backend import local_cluster
from dmrun.utils.system_resources import MemoryUsage

# Each of the next three scripts runs before the session, and simulates a future release of Ray.
UNVERIFIED_VERSION_SOURCE = """
from dmrun.runner.cluster.ray_backend import local_cluster
local_cluster.VERIFIED_RAY_VERSIONS = [(2, 0)]
"""
IGNORED_TOKEN_SOURCE = """
import contextlib, os
from dmrun.runner.cluster.ray_backend import session

@contextlib.contextmanager
def apply_settings_without_token():
    os.environ["RAY_AUTH_MODE"] = "disabled"
    local_cluster.MIN_TOKEN_AUTH_VERSION = (99, 0)
    with local_cluster.apply_local_ray_settings():
        local_cluster.MIN_TOKEN_AUTH_VERSION = (2, 0)
        yield

session.apply_local_ray_settings = apply_settings_without_token
"""
MISSING_PRIVATE_API_SOURCE = """
import ray._private.node as node
del node.Node.start_api_server
"""
SESSION_SOURCE = """
from dmrun import InputError
from dmrun.runner.cluster.ray_backend.session import open_ray_session
try:
    with open_ray_session(None, 1) as directory:
        print("started", *directory.glob("session_latest/sockets/raylet"))
except InputError as error:
    print("rejected:", error)
"""
HAS_TOKEN_AUTH = local_cluster.get_ray_version() >= local_cluster.MIN_TOKEN_AUTH_VERSION


def run_session(setup_source, directory):
    """Open a local session in a subprocess after `setup_source`, and return its stdout."""
    environment = os.environ | {"RAY_TMPDIR": str(directory / "ray")}
    command = [sys.executable, "-P", "-c", setup_source + SESSION_SOURCE]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True, timeout=300)


@pytest.mark.extended
@pytest.mark.skipif(not HAS_TOKEN_AUTH, reason="this version of Ray has no token authentication")
def test_unverified_ray_version_starts_only_if_it_rejects_invalid_tokens(tmp_path):
    status, socket_path = run_session(UNVERIFIED_VERSION_SOURCE, tmp_path).split()
    assert status == "started"
    # RAY_TMPDIR is used although its path is too long for a socket.
    assert Path(socket_path).is_relative_to(tmp_path / "ray")
    output = run_session(UNVERIFIED_VERSION_SOURCE + IGNORED_TOKEN_SOURCE, tmp_path)
    assert output.startswith("rejected:")
    assert "does not enforce token authentication" in output


@pytest.mark.slow
def test_ray_without_required_private_api_is_rejected(tmp_path):
    output = run_session(MISSING_PRIVATE_API_SOURCE, tmp_path)
    assert output.startswith("rejected:")
    assert "start_api_server" in output


@pytest.mark.parametrize(("machine", "hint"), [("arm64", "Install Ray"), ("x86_64", "Intel Macs")])
def test_ray_without_token_authentication_requires_opt_out(machine, hint, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(local_cluster, "MIN_TOKEN_AUTH_VERSION", (99, 0))
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    with (
        pytest.raises(InputError, match=f"{hint}.*RAY_AUTH_MODE=disabled"),
        local_cluster.apply_local_ray_settings(),
    ):
        pass


def test_check_network_isolation_rejects_non_loopback_socket(monkeypatch):
    monkeypatch.setattr(local_cluster, "VERIFIED_RAY_VERSIONS", [local_cluster.get_ray_version()])
    with socket.create_server(("127.0.0.1", 0)):
        connection = psutil.Process().net_connections("tcp")[0]
        local_cluster.check_network_isolation([psutil.Process()], "")
    wildcard_connection = connection._replace(laddr=connection.laddr._replace(ip="0.0.0.0"))
    monkeypatch.setattr(psutil.Process, "net_connections", lambda *_: [wildcard_connection])
    with pytest.raises(InputError, match=r"non-loopback address 0\.0\.0\.0"):
        local_cluster.check_network_isolation([psutil.Process()], "")


def test_object_store_size_is_capped_on_macos(monkeypatch, tmp_path):
    def get_object_store_bytes():
        options = local_cluster.build_local_init_options(tmp_path, 1, dataset_bytes=2**32)
        return options["object_store_memory"]

    monkeypatch.setattr(local_cluster, "iterate_memory_usage", lambda: [MemoryUsage(0, 2**36)])
    assert get_object_store_bytes() > 2**33
    monkeypatch.setattr(sys, "platform", "darwin")
    assert get_object_store_bytes() == 2**31
