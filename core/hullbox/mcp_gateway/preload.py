"""Starts Python programs by forking a process that has already imported their libraries.

Importing the `mcp` library takes seconds, and the daemon and three of the preinstalled servers each need it. So the
template's start command is `serve`, and the template's snapshot holds that process. `run_module` asks it for a child,
hands the child its own arguments, variables and streams, and stands in for it until it ends. Without such a process, as
in a template with another start command, `run_module` runs the module itself.
"""

import contextlib
import gc
import importlib
import json
import os
import signal
import socket
import sys
import threading
from typing import NoReturn

from hullbox.mcp_gateway import paths

DAEMON_MODULE = "hullbox.mcp_gateway.daemon"
_MODULES = (DAEMON_MODULE, "mcp_server_time", "mcp_server_fetch", "mcp_server_git")
_STREAMS = (0, 1, 2)


def serve() -> NoReturn:
    """Import the libraries, and then fork a child for each connection. Only root can connect."""
    for module in _MODULES:
        importlib.import_module(module)
    importlib.import_module(DAEMON_MODULE).warm_up()
    gc.freeze()  # A child's collections would otherwise copy every page that holds these objects.
    paths.PRELOAD_SOCKET.parent.mkdir(mode=0o700, exist_ok=True)
    paths.PRELOAD_SOCKET.unlink(missing_ok=True)
    listener = socket.create_server(str(paths.PRELOAD_SOCKET), family=socket.AF_UNIX)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the children.
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _run_for_caller(connection)
        connection.close()


def run_module() -> NoReturn:
    """Call the `main` of the module that the first argument names, with the other arguments."""
    arguments = sys.argv[1:]
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(paths.PRELOAD_SOCKET))
    except OSError:
        connection.close()
        _call_main(arguments)
    socket.send_fds(connection, [b"\n"], _STREAMS)
    request = {"arguments": arguments, "env": dict(os.environ), "cwd": os.getcwd()}
    connection.sendall(json.dumps(request).encode() + b"\n")
    # The child alone must hold these, or their other ends would not see it close them.
    os.close(0)
    os.close(1)
    connection.recv(1)
    os._exit(0)


def _run_for_caller(connection: socket.socket) -> NoReturn:
    os.setsid()
    _, descriptors, _, _ = socket.recv_fds(connection, 1, len(_STREAMS))
    for descriptor, stream in zip(descriptors, _STREAMS, strict=True):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    with connection.makefile("rb") as lines:
        request = json.loads(lines.readline())
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])

    def end_with_caller() -> None:
        with contextlib.suppress(OSError):
            connection.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_caller, daemon=True).start()
    _call_main(request["arguments"])


def _call_main(arguments: list[str]) -> NoReturn:
    sys.argv = arguments
    sys.exit(importlib.import_module(arguments[0]).main())
