"""Settings for Ray on this machine: loopback only, token authentication, no outbound connections.

Ray has no public settings for all of these, so this is the only module that uses its private API.
That API can change in any release, so each start is verified, and is rejected if a check fails.
"""

import ipaddress
import os
import platform
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from dmrun.runner.execution.worker_process import SINGLE_THREAD_ENV
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import format_option
from dmrun.utils.system_resources import get_gpu_count, iterate_memory_usage

# By default Ray reports usage statistics, and under `uv run` it uploads the working directory and
# builds a second environment.
NO_TELEMETRY_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
# By default Ray listens on every interface and looks up a route to a public address.
LOOPBACK_ENV = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# By default Ray retries for minutes when the head node rejects the connection.
CONNECT_TIMEOUT_ENV = {
    "RAY_py_gcs_connect_timeout_s": "3",
    "RAY_gcs_server_request_timeout_seconds": "5",
    "RAY_nums_py_gcs_reconnect_retry": "1",
    "RAY_NUM_REDIS_GET_RETRIES": "1",
}
MIN_TOKEN_AUTH_VERSION = (2, 52)
# These releases are known to reject invalid tokens. Any other release is tested at each start.
VERIFIED_RAY_VERSIONS = (MIN_TOKEN_AUTH_VERSION, (2, 61))
TOKEN_BYTES = 32
TOKEN_CHECK_TIMEOUT_SECONDS = 120
BASE_OBJECT_STORE_BYTES = 200 * 2**20
MAX_OBJECT_STORE_FRACTION = 0.25
# Ray rejects a larger object store on macOS. Objects that do not fit are spilled to disk.
MAX_MACOS_OBJECT_STORE_BYTES = 2 * 2**30
# Ray reads its token once per process, so every local start in this process uses the same one.
_AUTH_TOKEN = secrets.token_hex(TOKEN_BYTES)


def get_ray_version() -> tuple[int, ...]:
    """Return the major and minor version of Ray, without importing it."""
    return tuple(int(component) for component in version("ray").split(".")[:2])


@contextmanager
def apply_local_ray_settings() -> Iterator[None]:
    """Restrict any Ray that starts in this context to loopback, with token authentication.

    Raises
    ------
    InputError
        If this version of Ray lacks one of the private settings, or has no token authentication
        and ``RAY_AUTH_MODE`` is not ``disabled``.
    """
    variables = NO_TELEMETRY_ENV | LOOPBACK_ENV | SINGLE_THREAD_ENV
    if get_ray_version() >= MIN_TOKEN_AUTH_VERSION:
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _AUTH_TOKEN}
    elif os.environ.get("RAY_AUTH_MODE") != "disabled":
        raise _build_missing_token_error()
    with mock.patch.dict(os.environ, variables), ExitStack() as stack:
        try:
            # LOOPBACK_ENV has no effect if Ray was imported before it was set.
            stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            # The dashboard process probes cloud metadata addresses even when it is disabled.
            stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        except (AttributeError, ImportError) as error:
            reason = f"lacks a setting that is required for network isolation ({error})"
            raise _build_isolation_error(reason) from error
        yield


def build_local_init_options(
    scratch_directory: Path, core_count: int, dataset_bytes: int
) -> dict[str, Any]:
    """Build the keyword arguments of ``ray.init`` for a local start.

    Parameters
    ----------
    scratch_directory : Path
        The directory for Ray's sockets and logs.
    core_count : int
        The total number of cores of the concurrent tasks.
    dataset_bytes : int
        The total size of the datasets to put in the object store.

    Returns
    -------
    dict
        The keyword arguments.
    """
    total_bytes = min(usage.total_bytes for usage in iterate_memory_usage())
    max_object_store_bytes = MAX_OBJECT_STORE_FRACTION * total_bytes
    if sys.platform == "darwin":
        max_object_store_bytes = min(max_object_store_bytes, MAX_MACOS_OBJECT_STORE_BYTES)
    object_store_bytes = min(BASE_OBJECT_STORE_BYTES + 2 * dataset_bytes, max_object_store_bytes)
    return {
        "address": "local",
        "num_cpus": core_count,
        "num_gpus": get_gpu_count(),
        "resources": {"TPU": 0},
        "include_dashboard": False,
        "object_store_memory": int(object_store_bytes),
        # By default Ray limits the entire run to the memory that is free at start-up.
        "_memory": int(total_bytes),
        "_node_ip_address": "127.0.0.1",
        "_temp_dir": str(scratch_directory),
    }


def check_network_isolation(processes: list[psutil.Process], address: str) -> None:
    """Verify that a local Ray is inaccessible to other users and machines.

    Parameters
    ----------
    processes : list of psutil.Process
        The processes that Ray started.
    address : str
        The ``HOST:PORT`` of its head node.

    Raises
    ------
    InputError
        If Ray runs its dashboard, uses a non-loopback address or accepts an invalid token.
    """
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            _check_process_isolation(process)
    ray_version = get_ray_version()
    if ray_version < MIN_TOKEN_AUTH_VERSION or ray_version in VERIFIED_RAY_VERSIONS:
        return
    if not rejects_invalid_tokens(address):
        raise _build_isolation_error("does not enforce token authentication")


def rejects_invalid_tokens(address: str) -> bool:
    """Return whether Ray at `address` rejects both a missing token and an incorrect token."""
    missing_token_env = {"RAY_AUTH_MODE": "disabled"}
    incorrect_token_env = {"RAY_AUTH_TOKEN": secrets.token_hex(TOKEN_BYTES)}
    return all(
        _is_client_rejected(address, client_env)
        for client_env in (missing_token_env, incorrect_token_env)
    )


def _check_process_isolation(process: psutil.Process) -> None:
    if any(argument.endswith("dashboard.py") for argument in process.cmdline()):
        raise _build_isolation_error("starts its dashboard, which contacts external addresses")
    for connection in process.net_connections("tcp"):
        local_ip = ipaddress.ip_address(connection.laddr.ip)
        unmapped_ip = getattr(local_ip, "ipv4_mapped", None) or local_ip
        if not unmapped_ip.is_loopback:
            raise _build_isolation_error(f"uses the non-loopback address {local_ip}")


def _is_client_rejected(address: str, client_env: dict[str, str]) -> bool:
    try:
        client = subprocess.run(
            [sys.executable, "-P", "-c", f"import ray; ray.init(address={address!r})"],
            env=os.environ | CONNECT_TIMEOUT_ENV | client_env,
            capture_output=True,
            timeout=TOKEN_CHECK_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False
    # Ray's exit status does not distinguish an authentication error from other errors.
    return client.returncode != 0 and b"token" in client.stderr.lower()


def _format_version(components: tuple[int, ...]) -> str:
    return ".".join(map(str, components))


def _build_missing_token_error() -> InputError:
    required_version = _format_version(MIN_TOKEN_AUTH_VERSION)
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        remedy = (
            f"Ray {required_version} added it, but has no build for Intel Macs or an x86-64 Python "
            "on macOS. Run dmrun in a Linux container"
        )
    else:
        remedy = f"Install Ray {required_version} or later"
    return InputError(
        f"Ray {version('ray')} has no token authentication, so any user of this machine could run "
        f"code through it. {remedy}, or connect to a cluster with {format_option('address')}. On a "
        "single-user machine, set RAY_AUTH_MODE=disabled."
    )


def _build_isolation_error(reason: str) -> InputError:
    return InputError(
        f"cannot start Ray {version('ray')} securely on this machine, because it {reason}. Install "
        f"'ray=={_format_version(VERIFIED_RAY_VERSIONS[-1])}.*', or start a cluster and connect to "
        f"it with {format_option('address')}."
    )
