"""Starts the server in the background unless it is running, and waits until it is ready.

Where systemd is process 1 and the disk has the unit, systemd runs the server, so that `systemctl` can stop and
restart it.
"""

import fcntl
import http.client
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Literal

PORT = 49999
_LOG = Path("/var/log/code-interpreter.log")
_UNIT = Path("/etc/systemd/system/jupyter.service")
_LOCK = Path("/run/code-interpreter.lock")
_ENVIRONMENT = Path("/run/code-interpreter.json")
_READY_SECONDS = 1500
_POLL_SECONDS = 0.2
_HEALTH_SECONDS = 2


def start() -> None:
    """Copy the server's log to the output until it is ready. Exit with status 1 if it never is."""
    with _LOCK.open("w") as lock, _LOG.open("a+", errors="replace") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The holder gives up after _READY_SECONDS.
        starter = None
        deadline = time.monotonic() + _READY_SECONDS
        while True:
            health = _health()
            has_failed = starter is not None and bool(starter.poll())
            print(log.read(), end="", flush=True)
            if health == "ready":
                return
            if has_failed:
                sys.exit(f"The code interpreter's server did not start. Its log is {_LOG}.")
            if time.monotonic() > deadline:
                sys.exit(f"The code interpreter's server was not ready in {_READY_SECONDS} s. Its log is {_LOG}.")
            if health == "absent" and starter is None:
                starter = _spawn()
            time.sleep(_POLL_SECONDS)


def callers_environment() -> dict[str, str]:
    """Return the variables of the command that asked systemd for the server, such as a template's own."""
    return dict(json.loads(_ENVIRONMENT.read_text())) if _ENVIRONMENT.exists() else {}


def _spawn() -> subprocess.Popen[bytes]:
    """Return a process that ends with a status other than 0 if the server cannot start."""
    if _UNIT.exists() and Path("/run/systemd/system").is_dir():
        _ENVIRONMENT.touch(0o600)
        _ENVIRONMENT.write_text(json.dumps(dict(os.environ)))
        command = ["/usr/bin/systemctl", "start", _UNIT.name]
    else:
        command = [sys.executable, sys.argv[0]]
    with _LOG.open("a") as log:
        return subprocess.Popen(
            command, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )


def _health() -> Literal["ready", "starting", "absent"]:
    connection = http.client.HTTPConnection("127.0.0.1", PORT, timeout=_HEALTH_SECONDS)
    try:
        connection.request("GET", "/health")
        return "ready" if connection.getresponse().status == 200 else "starting"
    except ConnectionRefusedError:
        return "absent"
    except (OSError, http.client.HTTPException):
        return "starting"
    finally:
        connection.close()
