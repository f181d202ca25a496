"""The steps before a Dockerfile's first instruction and after its last."""

import contextlib
import filecmp
import os

from hullbox.guest import accounts
from hullbox.guest.builds.unpacking import remove
from hullbox.guest.dockerfile.stage_files import WORK
from hullbox.guest.dockerfile.users import DEFAULT_USER

_ACCOUNT_FILES = ("passwd", "shadow", "group", "gshadow", "subuid", "subgid")
_SERVICE_POLICY = "/usr/sbin/policy-rc.d"
_START_NO_SERVICE = b"#!/bin/sh\n# As in a container image, installing a package starts no service.\nexit 101\n"


def unprepare(keeps_user: bool) -> None:
    """Make a built-in template like the container image that it stands for."""
    if not keeps_user:
        _remove_default_user()
    with open(os.open(_SERVICE_POLICY, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755), "wb") as file:
        file.write(_START_NO_SERVICE)


def finish(workdir: str) -> None:
    """Remove what only the instructions needed. Print whether the working directory still exists."""
    remove(WORK)
    with contextlib.suppress(OSError), open(_SERVICE_POLICY, "rb") as file:
        if file.read() == _START_NO_SERVICE:
            os.unlink(_SERVICE_POLICY)
    print("exists" if os.path.isdir(workdir) else "missing")


def _remove_default_user() -> None:
    """Take `user` out of a built-in template. E2B's images lack it, so a Dockerfile may create it."""
    home = accounts.find_account(DEFAULT_USER).home
    for name in _ACCOUNT_FILES:
        with contextlib.suppress(FileNotFoundError), open(f"/etc/{name}", "r+") as file:
            rows = [line.split(":") for line in file.read().splitlines() if not line.startswith(f"{DEFAULT_USER}:")]
            for row in rows if name in ("group", "gshadow") else ():
                row[-1] = ",".join(member for member in row[-1].split(",") if member != DEFAULT_USER)
            file.seek(0)
            file.writelines(":".join(row) + "\n" for row in rows)
            file.truncate()
    with contextlib.suppress(OSError):  # A home that holds more than the usual start-up files stays.
        for name in filecmp.cmpfiles(home, "/etc/skel", os.listdir(home), shallow=False)[0]:
            os.unlink(os.path.join(home, name))
        os.rmdir(home)
