"""Names the gateway's port and its files in the guest."""

from pathlib import Path

# E2B's clients and its manual know these three.
PORT = 50005
TOKEN = Path("/etc/mcp-gateway/.token")
LOG = Path("/var/log/mcp-gateway/gateway.log")

CATALOG = Path("/opt/mcp-gateway/catalog.json")
"""This file has the built-in entries and the operator's."""
RUN_MODULE = Path("/opt/mcp-gateway/run-module")
"""This program runs a Python module by way of `preload`."""
INSTALLED = Path("/opt/mcp-gateway/installed")
"""Each package or repository that is not preinstalled gets a directory in this one."""
DATA = Path("/var/lib/mcp-gateway")
"""The catalogue's servers run in this directory."""
DAEMON_PID = Path("/run/mcp-gateway/daemon.pid")
PRELOAD_SOCKET = Path("/run/mcp-gateway/preload.sock")
SYSTEM_PYTHON = "/usr/bin/python3"
