"""Configures the current process to be a server: its limits, its gRPC library and its link to systemd."""

import os
import resource
import socket
from contextlib import suppress

_MAX_OPEN_FILES = 65536


def configure_grpc() -> None:
    """Turn off gRPC's fork support and most of its log. Call this before anything imports `grpc`.

    With fork support, gRPC would stop its threads around each of our subprocess calls.
    """
    os.environ.update(GRPC_ENABLE_FORK_SUPPORT="0", GRPC_VERBOSITY="ERROR")


def raise_open_file_limit() -> None:
    """Allow this process and its children the many descriptors that sandboxes and connections need."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, _MAX_OPEN_FILES), hard_limit))


def notify_systemd_ready() -> None:
    """Tell systemd that the service has started. This does nothing if systemd did not start it."""
    path = os.environ.get("NOTIFY_SOCKET")
    if not path:
        return
    if path.startswith("@"):  # This is systemd's notation for an abstract socket.
        path = "\0" + path[1:]
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.sendto(b"READY=1", path)
