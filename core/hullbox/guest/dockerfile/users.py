"""Resolves the `user[:group]` of a Dockerfile's USER and `--chown` as Docker does."""

import contextlib
from typing import NamedTuple

from hullbox.guest import accounts
from hullbox.guest.builds.unpacking import StepError

DEFAULT_USER = "user"


class Credentials(NamedTuple):
    """The ids and the home directory with which a command runs."""

    uid: int
    gid: int
    groups: list[int]
    home: str


def credentials(text: str) -> Credentials:
    """Resolve a USER. A number needs no account, and is then in root's group."""
    user, _, group = text.partition(":")
    name = accounts.user_names().get(int(user)) if user.isdecimal() else user or "root"
    if name is None:
        found = Credentials(int(user), 0, [0], "/" if int(user) else "/root")
    else:
        account = _account(name)
        found = Credentials(account.uid, account.gid, account.groups(), account.home)
    return found._replace(gid=_gid(group), groups=[_gid(group)]) if group else found


def owner(text: str) -> tuple[int, int]:
    """Resolve a `--chown` to a uid and a gid. A number without a group stands for both."""
    if text.isdecimal():
        return int(text), int(text)
    found = credentials(text)
    return found.uid, found.gid


def _account(name: str) -> accounts.Account:
    """Find an account. `user` is added when a Dockerfile names it, since every template ends up with it."""
    return accounts.add_account(name) if name == DEFAULT_USER else accounts.find_account(name)


def _gid(group: str) -> int:
    if group.isdecimal():
        return int(group)
    if group == DEFAULT_USER and group not in accounts.group_names().values():
        return _account(group).gid
    with contextlib.suppress(FileNotFoundError), open("/etc/group", errors="replace") as file:
        for row in (line.split(":") for line in file):
            if row[0] == group and len(row) > 2:
                return int(row[2])
    if group != "root":
        raise StepError(f"There is no group {group!r}")
    return 0
