"""Does the steps before a Dockerfile's first instruction and after its last."""

import contextlib
import filecmp
import os

from hullbox.guest import accounts
from hullbox.guest.builds.paths import remove
from hullbox.guest.dockerfile.stage_files import SCRATCH
from hullbox.guest.dockerfile.users import DEFAULT_USER

_SERVICE_POLICY = "/usr/sbin/policy-rc.d"
_START_NO_SERVICE = b"#!/bin/sh\n# As in a container image, installing a package starts no service.\nexit 101\n"


def imitate_container_image(keeps_user: bool) -> None:
    """Make a built-in template's disk like the container image that it stands for in a FROM."""
    if not keeps_user:
        _remove_default_user()
    descriptor = os.open(_SERVICE_POLICY, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755)
    with open(descriptor, "wb") as file:
        file.write(_START_NO_SERVICE)


def finish(workdir: str) -> None:
    """Remove what only the instructions needed. Print whether the working directory still exists."""
    remove(SCRATCH)
    with contextlib.suppress(OSError), open(_SERVICE_POLICY, "rb") as file:
        if file.read() == _START_NO_SERVICE:
            os.unlink(_SERVICE_POLICY)
    print("exists" if os.path.isdir(workdir) else "missing")


def _remove_default_user() -> None:
    """Take `user` out of a built-in template. E2B's images lack it, so a Dockerfile may create it."""
    home = accounts.find_account(DEFAULT_USER).home
    accounts.remove_account(DEFAULT_USER)
    with contextlib.suppress(OSError):  # A home that holds more than the usual start-up files stays.
        unchanged_names, _, _ = filecmp.cmpfiles(home, "/etc/skel", os.listdir(home), shallow=False)
        for name in unchanged_names:
            os.unlink(os.path.join(home, name))
        os.rmdir(home)
