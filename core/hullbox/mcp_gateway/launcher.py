"""Starts the daemon in the background, and waits for a while to hear whether its servers have started.

The launcher opens the port, and gives it to the daemon as its standard input. So a client can connect as soon as the
launcher has ended, however slow the daemon is. The daemon prints one line when every server has started or one has
failed. That is the failure's message, or else an empty string, as JSON.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import time
from pathlib import Path

from hullbox.mcp_gateway import paths
from hullbox.mcp_gateway.preload import DAEMON_MODULE

TOKEN_VARIABLE = "GATEWAY_ACCESS_TOKEN"
CONFIG_VARIABLE = "MCP_GATEWAY_CONFIG"
WAIT_SECONDS = 40
"""E2B's clients give the command 60 s. A server that needs longer than this goes on starting in the background."""
_STOP_SECONDS = 10


class StartError(Exception):
    """Says why the gateway is not running."""


def launch(config: str, token: str) -> None:
    """Start a daemon in place of any that is running, or raise `StartError`."""
    deadline = time.monotonic() + WAIT_SECONDS
    for directory in (paths.LOG.parent, paths.TOKEN.parent, paths.DATA):
        directory.mkdir(parents=True, exist_ok=True)
    paths.DAEMON_PID.parent.mkdir(mode=0o700, exist_ok=True)
    _stop_daemon()
    with _listen() as listener, paths.LOG.open("ab") as log_file:
        paths.TOKEN.touch(0o600)
        paths.TOKEN.write_text(token)  # The Python client would take a newline for a part of it.
        daemon = subprocess.Popen(
            [paths.RUN_MODULE, DAEMON_MODULE],
            stdin=listener.fileno(),
            stdout=subprocess.PIPE,
            stderr=log_file,
            cwd=paths.DATA,
            env={**os.environ, TOKEN_VARIABLE: token, CONFIG_VARIABLE: config},
            start_new_session=True,
        )
    paths.DAEMON_PID.write_text(str(daemon.pid))

    assert daemon.stdout
    has_reported, _, _ = select.select([daemon.stdout], [], [], max(deadline - time.monotonic(), 0))
    if not has_reported:
        print(f"The gateway is listening, and its servers are still starting. Its log is {paths.LOG}.")
        return
    line = daemon.stdout.readline()
    if not line:
        last_lines = paths.LOG.read_text(errors="replace").splitlines()[-10:]
        raise StartError("\n  ".join(["The gateway ended as it started:", *last_lines]))
    if failure := json.loads(line):
        daemon.terminate()
        raise StartError(failure)


def _stop_daemon() -> None:
    """Tell a running daemon to end. A sandbox made from a snapshot may have one."""
    with contextlib.suppress(OSError, ValueError):
        pid = int(paths.DAEMON_PID.read_text())
        if DAEMON_MODULE.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
            os.kill(pid, signal.SIGTERM)


def _listen() -> socket.socket:
    """Open the port, once any earlier daemon has let go of it."""
    deadline = time.monotonic() + _STOP_SECONDS
    has_ipv6 = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
    while True:
        try:
            return socket.create_server(("", paths.PORT), family=family, dualstack_ipv6=has_ipv6, backlog=1024)
        except OSError as error:
            if time.monotonic() >= deadline:
                raise StartError(f"Cannot listen on port {paths.PORT}: {os.strerror(error.errno or 0)}") from None
        time.sleep(0.05)
