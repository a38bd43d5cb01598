"""Confinement of a test to the loopback interface: a network namespace and a socket guard."""

import ctypes
import fcntl
import ipaddress
import socket
import struct
import sys
from contextlib import contextmanager
from pathlib import Path

CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1
NAMESPACE_PATH = Path("/proc/thread-self/ns/net")
_ADDRESS_EVENTS = ("socket.connect", "socket.sendto")
_LOOKUP_EVENTS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")

_active_violation_lists = []


class NetworkViolationError(BaseException):
    """A host other than this one was addressed. Libraries do not catch this as a network error."""


def _is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_event(event, arguments):
    if not _active_violation_lists:
        return
    if event in _LOOKUP_EVENTS:
        host = arguments[0]
    elif event in _ADDRESS_EVENTS and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if not _is_loopback(host):
        _active_violation_lists[-1].append(host)
        raise NetworkViolationError(host)


sys.addaudithook(_check_event)


@contextmanager
def guard_sockets():
    """Block name lookups and connections, except to a loopback address, in every thread.

    Yields the list of the blocked hosts.
    """
    violations = []
    _active_violation_lists.append(violations)
    try:
        yield violations
    finally:
        _active_violation_lists.pop()


@contextmanager
def enter_loopback_namespace():
    """Move this thread and its new threads to a namespace with loopback only, if permitted."""
    if not NAMESPACE_PATH.exists():
        yield
        return
    libc = ctypes.CDLL(None)
    with NAMESPACE_PATH.open("rb") as original_namespace:
        if libc.unshare(CLONE_NEWNET) != 0:
            yield
            return
        try:
            with socket.socket() as control_socket:
                fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            yield
        finally:
            assert libc.setns(original_namespace.fileno(), CLONE_NEWNET) == 0
