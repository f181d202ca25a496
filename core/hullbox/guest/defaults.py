"""What a request gets when it names no user, directory or variables."""

import os
from typing import NamedTuple

from hullbox.guest.accounts import Account, find_account
from hullbox.guest.protocol import Message


class Defaults(NamedTuple):
    user: str
    workdir: str
    env: dict[str, str]

    def account(self, request: Message) -> Account:
        return find_account(request.get("user") or self.user)

    def locate(self, request: Message, field: str = "path") -> tuple[Account, str]:
        """The request's user, and the absolute form of the path in `field`."""
        account = self.account(request)
        return account, without_proc_self(account.resolve(request.get(field) or self.workdir))


def without_proc_self(path: str) -> str:
    """Under systemd /proc has no entry for the agent, so links such as /proc/mounts are followed for process 1."""
    if path.startswith(("/proc/", "/etc/mtab")) and not os.path.exists("/proc/self"):
        parts = os.path.realpath(path).split("/")
        if parts[1:3] in (["proc", "self"], ["proc", "thread-self"]):
            return "/".join(["/proc/1", *parts[3:]])
    return path
