"""Implements the program `/.hullbox/interpreter`.

With no argument it is the server, and with `start` it starts the server in the background. Templates and sandboxes
store these two command lines, so both must keep their meaning.
"""

import os
import socket
import sys

from hullbox.interpreter import launcher

_WARM_UP_FAILED_STATUS = 3
"""jupyter.service does not restart the server after this exit status."""
_BACKLOG = 4096


def main() -> None:
    if sys.argv[1:] == ["start"]:
        launcher.start()
    elif sys.argv[1:]:
        sys.exit(f"Usage: python3 {sys.argv[0]} [start]")
    else:
        _run()


def _run() -> None:
    # The port opens first, so a request that comes during the warm-up waits and is not refused.
    try:
        listener = socket.create_server(("0.0.0.0", launcher.PORT), backlog=_BACKLOG)
    except OSError as error:
        sys.exit(f"The code interpreter cannot listen on port {launcher.PORT}: {error.strerror}")
    listener.setblocking(False)
    notify_path = os.environ.pop("NOTIFY_SOCKET", None)
    os.environ.update(launcher.callers_environment())

    # These take seconds to import, and `start` needs neither.
    import asyncio

    from hullbox.interpreter import routes, warming

    async def serve() -> None:
        interpreter = routes.Interpreter()
        if not await warming.warm_up(interpreter.default_context("python")):
            return
        interpreter.default_context("javascript")
        routes.serve(interpreter, listener)
        if notify_path:
            _tell_systemd_ready(notify_path)
        await asyncio.Future()  # The server runs until it is killed.

    asyncio.run(serve())
    sys.exit(_WARM_UP_FAILED_STATUS)


def _tell_systemd_ready(path: str) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.sendto(b"READY=1", "\0" + path[1:] if path.startswith("@") else path)
