"""Resolves the `user[:group]` of a Dockerfile's USER and `--chown` as Docker does."""

import contextlib
from typing import NamedTuple

from hullbox.guest import accounts
from hullbox.guest.builds.errors import StepError

DEFAULT_USER = "user"


class UnixUser(NamedTuple):
    """Holds the ids and the home directory with which a command runs."""

    uid: int
    gid: int
    groups: list[int]
    home: str


def resolve_user(user_and_group: str) -> UnixUser:
    """Resolve a USER. If it names a group, the command is in that group alone."""
    user, _, group = user_and_group.partition(":")
    unix_user = _find_user(user or "root")
    if not group:
        return unix_user
    gid = _resolve_group(group)
    return unix_user._replace(gid=gid, groups=[gid])


def resolve_owner(user_and_group: str) -> tuple[int, int]:
    """Resolve a `--chown` to a uid and a gid. A number without a group stands for both."""
    if user_and_group.isdecimal():
        return int(user_and_group), int(user_and_group)
    unix_user = resolve_user(user_and_group)
    return unix_user.uid, unix_user.gid


def _find_user(user: str) -> UnixUser:
    """Look up a name or a number. A number needs no account, and is then in root's group."""
    name = accounts.user_names().get(int(user)) if user.isdecimal() else user
    if name is None:
        uid = int(user)
        return UnixUser(uid=uid, gid=0, groups=[0], home="/" if uid else "/root")
    account = _find_account(name)
    return UnixUser(uid=account.uid, gid=account.gid, groups=account.groups(), home=account.home)


def _find_account(name: str) -> accounts.Account:
    """Find an account. `user` is added when a Dockerfile names it, since every template ends up with it."""
    return accounts.add_account(name) if name == DEFAULT_USER else accounts.find_account(name)


def _resolve_group(group: str) -> int:
    if group.isdecimal():
        return int(group)
    if group == DEFAULT_USER and group not in accounts.group_names().values():
        return _find_account(group).gid
    # `group_names` would miss a group that shares its gid with an earlier one.
    with contextlib.suppress(FileNotFoundError), open("/etc/group", errors="replace") as file:
        for line in file:
            row = line.split(":")
            if row[0] == group and len(row) > 2:
                return int(row[2])
    if group == "root":
        return 0
    raise StepError(f"There is no group {group!r}")
