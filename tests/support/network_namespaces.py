"""Separate hosts on one Linux machine, in namespaces that have no route to the outside.

Each host has a separate IP address, process table and temporary directory, and cannot access the
project directory. When run as a script, this module starts the Ray node of one host.
"""

import os
import secrets
import shutil
import subprocess
import sys
import time

from dmrun.runner.cluster.ray_backend.local_cluster import (
    LOOPBACK_ENV,
    MIN_TOKEN_AUTH_VERSION,
    NO_TELEMETRY_ENV,
    TOKEN_BYTES,
    apply_local_ray_settings,
    get_ray_version,
)
from dmrun.utils.environment import override_environment

PID_NAMESPACE_FLAGS = ["--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
USER_NAMESPACE_FLAGS = ["--map-root-user"] if os.geteuid() else []
UNSHARE_COMMAND = ["unshare", *USER_NAMESPACE_FLAGS, "--net", *PID_NAMESPACE_FLAGS]
SUBNET_PREFIX = "10.77.0"
HEAD_HOST_ID = 1
HEAD_IP = f"{SUBNET_PREFIX}.{HEAD_HOST_ID}"
HEAD_PORT = 6379
HEAD_ADDRESS = f"{HEAD_IP}:{HEAD_PORT}"
OBJECT_STORE_BYTES = 300 * 2**20
# A host's PID namespace persists for this long after its Ray processes have exited.
HOST_LINGER_SECONDS = 3600


def get_host_ip(host_id):
    """Return the IP address of the host `host_id`."""
    return f"{SUBNET_PREFIX}.{host_id}"


def can_create_namespaces():
    """Return whether this user can create the namespaces and the bridge."""
    if not (shutil.which("unshare") and shutil.which("ip")):
        return False
    script = "mount -t tmpfs tmpfs /run && ip link add hosts type bridge && ip netns add probe"
    process = subprocess.run([*UNSHARE_COMMAND, "sh", "-c", script], capture_output=True)
    return process.returncode == 0


def run_shell(script):
    """Run the shell `script`, and raise at its first failing command."""
    subprocess.run(["sh", "-ec", script], check=True)


def configure_isolated_namespace():
    """Create the bridge and set Ray's environment, in a process started by `UNSHARE_COMMAND`."""
    assert os.getpid() == 1, "this function must run as PID 1 of a new namespace"
    run_shell(f"""
        mount -t tmpfs tmpfs /run
        ip link set lo up
        ip link add hosts type bridge
        ip address add {HEAD_IP}/24 dev hosts
        ip link set hosts up
    """)
    auth_mode = "token" if get_ray_version() >= MIN_TOKEN_AUTH_VERSION else "disabled"
    auth_env = {"RAY_AUTH_MODE": auth_mode, "RAY_AUTH_TOKEN": secrets.token_hex(TOKEN_BYTES)}
    os.environ.update(NO_TELEMETRY_ENV | LOOPBACK_ENV | auth_env | {"TMPDIR": "/run"})


class NamespaceHost:
    """A host that runs one Ray node.

    Parameters
    ----------
    host_id : int
        The last octet of its IP address. `HEAD_HOST_ID` is the head node, which shares the
        driver's namespaces.
    core_count : int
        The number of cores of the Ray node.
    hidden_directory : Path, optional
        A directory that appears empty on the host. Required except for the head node.
    """

    def __init__(self, host_id, core_count, hidden_directory=None):
        self.host_id = host_id
        self._link_name = f"host{host_id}"
        command = [sys.executable, "-P", __file__, str(host_id), str(core_count)]
        if host_id != HEAD_HOST_ID:
            self._create_network_namespace()
            isolation_command = ["ip", "netns", "exec", self._link_name]
            isolation_command += ["unshare", *PID_NAMESPACE_FLAGS]
            mount_script = 'mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs "$0"; exec "$@"'
            mount_command = ["sh", "-ec", mount_script, str(hidden_directory)]
            command = [*isolation_command, *mount_command, *command]
        self.process = subprocess.Popen(command, cwd="/", stdout=subprocess.PIPE)

    def wait_until_ready(self):
        """Wait until the Ray node has started."""
        is_ready = any(line == b"ready\n" for line in self.process.stdout)
        assert is_ready, f"the Ray node of host {self.host_id} did not start"

    def disconnect_link(self):
        """Drop the host's packets. Unlike killing its processes, this closes no connection."""
        run_shell(f"ip link set {self._link_name} down")

    def reconnect_link(self):
        """Reverse `disconnect_link`."""
        run_shell(f"ip link set {self._link_name} up")

    def _create_network_namespace(self):
        name = self._link_name
        run_shell(f"""
            ip netns add {name}
            ip link add {name} type veth peer name uplink netns {name}
            ip link set {name} master hosts up
            ip -n {name} link set lo up
            ip -n {name} address add {get_host_ip(self.host_id)}/24 dev uplink
            ip -n {name} link set uplink up
        """)


def _run_ray_node(host_id, core_count):
    is_head = host_id == HEAD_HOST_ID
    # Every host must use the namespace's token, which apply_local_ray_settings would replace.
    node_env = {name: os.environ[name] for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")}
    node_env["HOST_ID"] = str(host_id)
    with apply_local_ray_settings(), override_environment(node_env):
        from ray._private.node import Node
        from ray._private.parameter import RayParams

        head_options = {
            "gcs_server_port": HEAD_PORT,
            "temp_dir": "/run/ray",
            "include_dashboard": False,
        }
        worker_options = {"gcs_address": HEAD_ADDRESS, "node_manager_port": 0}
        ray_params = RayParams(
            node_ip_address=get_host_ip(host_id),
            num_cpus=core_count,
            num_gpus=0,
            resources={"TPU": 0},
            object_store_memory=OBJECT_STORE_BYTES,
            **(head_options if is_head else worker_options),
        )
        node = Node(ray_params, head=is_head)
        print("ready", flush=True)
        while node.remaining_processes_alive():
            time.sleep(1)
        time.sleep(HOST_LINGER_SECONDS)


if __name__ == "__main__":
    _run_ray_node(host_id=int(sys.argv[1]), core_count=int(sys.argv[2]))
