"""Resolves the user and the paths of a request, and fills in what the request leaves out."""

import os
from typing import NamedTuple

from hullbox.guest.accounts import Account, find_account
from hullbox.guest.protocol import Message


class Defaults(NamedTuple):
    """Holds the user, the working directory and the variables that apply when a request names none."""

    user: str
    workdir: str
    env: dict[str, str]

    def locate(self, request: Message, field: str = "path") -> tuple[Account, str]:
        """Return the request's account, and the absolute form of the path in `field`."""
        account = find_account(request.get("user") or self.user)
        path = account.resolve(request.get(field) or self.workdir)
        return account, redirect_proc_self(path)


def redirect_proc_self(path: str) -> str:
    """Replace a path that leads into /proc/self with the same path for process 1, where that is needed.

    Under systemd, /proc has no entry for the agent. Links such as /proc/mounts would then dangle.
    """
    if path.startswith(("/proc/", "/etc/mtab")) and not os.path.exists("/proc/self"):
        parts = os.path.realpath(path).split("/")
        if parts[1:3] in (["proc", "self"], ["proc", "thread-self"]):
            return "/".join(["/proc/1", *parts[3:]])
    return path
