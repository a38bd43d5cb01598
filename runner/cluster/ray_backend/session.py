"""A Ray session: the caller's existing one, a connection to a cluster, or a new local one."""

import contextlib
import ipaddress
import json
import logging
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from dmrun.runner.cluster.cleanup_process import create_scratch_directory
from dmrun.runner.cluster.code_upload import copy_source_tree
from dmrun.runner.cluster.ray_backend.local_cluster import (
    CONNECT_TIMEOUT_ENV,
    LOOPBACK_ENV,
    NO_TELEMETRY_ENV,
    apply_local_ray_settings,
    build_local_init_options,
    check_network_isolation,
)
from dmrun.runner.execution.worker_process import SINGLE_THREAD_ENV
from dmrun.runner.plugins.code_bundle import SCRATCH_DIRECTORY_VARIABLE
from dmrun.utils.environment import override_environment
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import format_option
from dmrun.utils.system_resources import get_core_count

# Without this, Ray rejects a submitted job whose runtime environment sets any of the driver's keys.
MERGE_RUNTIME_ENV = {"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}
HTTP2_CONNECTION_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HTTP1_RESPONSE_PREFIX = b"HTTP/"
PROBE_TIMEOUT_SECONDS = 3
MAX_RAY_ERROR_LENGTH = 500
CLUSTER_NODE_HINT = (
    "dmrun must run on a cluster node. Run it there with the head node's HOST:PORT, or use "
    "`ray job submit`."
)


@contextlib.contextmanager
def open_ray_session(
    address: str | None, core_count: int | None, dataset_bytes: int = 0
) -> Iterator[Path | None]:
    """Initialize Ray for this context, unless the caller has already initialized it.

    Parameters
    ----------
    address : str or None
        The ``HOST:PORT`` of a cluster's head node, or ``"auto"``. None starts a local Ray.
    core_count : int or None
        The number of cores of a local Ray; None uses all.
    dataset_bytes : int, default=0
        The total size of the datasets, which determines the size of a local object store.

    Yields
    ------
    Path or None
        The scratch directory if this function started a local Ray, and otherwise None.

    Raises
    ------
    InputError
        If Ray cannot start securely, cannot connect to `address`, or is connected elsewhere.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        _check_existing_session(address)
        yield None
        return
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(create_scratch_directory(has_sockets=address is None))
        if address is None:
            stack.enter_context(apply_local_ray_settings())
            variables = {SCRATCH_DIRECTORY_VARIABLE: str(scratch.path)}
            core_count = core_count or get_core_count()
            init_options = build_local_init_options(scratch.short_path, core_count, dataset_bytes)
        else:
            variables = NO_TELEMETRY_ENV | MERGE_RUNTIME_ENV | _build_connection_env(address)
            init_options = {"address": address, "runtime_env": _build_runtime_env(scratch.path)}
        stack.enter_context(override_environment(variables))

        # Ray reads some environment variables at import.
        import ray

        stack.callback(ray.shutdown)
        # Ray prepends the driver's working directory to the workers' sys.path.
        empty_directory = scratch.path / "empty"
        empty_directory.mkdir()
        with contextlib.chdir(empty_directory):
            _initialize_ray(init_options)
        ray_processes = scratch.register_new_processes()
        if address is None:
            check_network_isolation(ray_processes, ray.get_runtime_context().gcs_address)
        yield scratch.path if address is None else None


def _check_existing_session(address: str | None) -> None:
    """Raise `InputError` if the caller's session uses Ray Client, or is not at `address`."""
    import ray
    from ray.util.client import ray as ray_client

    if ray_client.is_connected():
        raise InputError(f"this process is connected through Ray Client, but {CLUSTER_NODE_HINT}")
    session_address = ray.get_runtime_context().gcs_address
    if address is None or address in ("auto", session_address):
        return
    if _resolve_endpoints(address).isdisjoint(_resolve_endpoints(session_address)):
        raise InputError(
            f"{format_option('address', address)} differs from {session_address}, to which this "
            f"process is already connected. Call ray.shutdown() first, or omit "
            f"{format_option('address')}."
        )


def _resolve_endpoints(address: str) -> set[tuple[str, int]]:
    """Return the IP and port pairs of ``HOST:PORT``, or none if it is invalid.

    Ray replaces a loopback address with the node's own, so all of this machine's IPs are equal.
    """
    if "://" in address:
        return set()
    try:
        url = urlsplit(f"//{address}")
        port = url.port or 0
        ips = {str(info[4][0]) for info in socket.getaddrinfo(url.hostname, port)}
    except (OSError, ValueError):
        return set()
    local_ips = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries}
    return {("localhost" if ip in local_ips else ip, port) for ip in ips}


def _initialize_ray(init_options: dict[str, Any]) -> None:
    import ray

    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **init_options)
    except Exception as error:
        address = init_options["address"]
        ray_message = " ".join(str(error).split())[:MAX_RAY_ERROR_LENGTH]
        if address == "local":
            raise InputError(f"Ray {ray.__version__} failed to start: {ray_message}") from error
        # Ray has no exception type for a version mismatch.
        if "mismatch" in str(error).lower():
            hint = "Install the cluster's versions of Ray and Python in dmrun's environment."
        else:
            hint = "Check that this is the head node's address, and run dmrun on a cluster node."
        raise InputError(f"cannot connect to Ray at {address}: {ray_message} {hint}") from error


def _build_runtime_env(scratch_directory: Path) -> dict[str, object]:
    # Ray replaces the py_modules of a submitted job with the driver's, so include the job's too.
    job_config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    job_runtime_env = job_config.get("runtime_env") or {}
    job_modules = job_runtime_env.get("py_modules") or []
    package_copy = copy_source_tree(scratch_directory)
    return {"py_modules": [str(package_copy), *job_modules], "env_vars": SINGLE_THREAD_ENV}


def _build_connection_env(address: str) -> dict[str, str]:
    """Validate `address`, and return the environment variables for connecting to it."""
    description = format_option("address", address)
    if address == "auto":
        # Ray uses this variable, if it is set, instead of searching for a cluster.
        address = os.environ.get("RAY_ADDRESS") or address
        description = f"RAY_ADDRESS={address}"
    if address == "auto":
        return {}
    if "://" in address:
        raise InputError(f"{description} is a Ray Client or dashboard URL, but {CLUSTER_NODE_HINT}")
    try:
        # Ray itself takes minutes to report an unreachable address.
        head_ip = _probe_head_node(address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot connect to Ray at {address} ({error}). Set {format_option('address')} to the "
            "HOST:PORT that `ray start --head` printed, or omit it to run on this machine."
        ) from error
    return CONNECT_TIMEOUT_ENV | (LOOPBACK_ENV if head_ip.is_loopback else {})


def _probe_head_node(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Return the IP of the server at `address`; raise if it is unreachable or uses HTTP/1."""
    url = urlsplit(f"//{address}")
    if not url.hostname or not url.port:
        raise ValueError("expected HOST:PORT")
    with socket.create_connection((url.hostname, url.port), PROBE_TIMEOUT_SECONDS) as connection:
        head_ip = ipaddress.ip_address(connection.getpeername()[0])
        # The head node uses gRPC over HTTP/2. The dashboard, whose port is a common mistake,
        # responds with HTTP/1.
        connection.sendall(HTTP2_CONNECTION_PREFACE)
        # A head node that requires TLS may reset the connection.
        with contextlib.suppress(ConnectionResetError):
            if connection.recv(len(HTTP1_RESPONSE_PREFIX)) == HTTP1_RESPONSE_PREFIX:
                raise ValueError("the port belongs to an HTTP server")
    return head_ip
