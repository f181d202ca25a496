"""Reads and edits the guest's users and groups.

It works on the image's own files, such as /etc/passwd. The image's C library may not be ours, and the image may have
no `useradd`.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from hullbox.guest.protocol import Code, RefusedError

_PASSWD = "/etc/passwd"
_SHADOW = "/etc/shadow"
_GROUP = "/etc/group"
_GSHADOW = "/etc/gshadow"
_GROUP_FILES = (_GROUP, _GSHADOW)
_ACCOUNT_FILES = (_PASSWD, _SHADOW, _GROUP, _GSHADOW, "/etc/subuid", "/etc/subgid")

# A row of /etc/passwd is name:password:uid:gid:comment:home:shell, and one of /etc/group is name:password:gid:members.
_NAME = 0
_PASSWORD = 1
_ID = 2
_PRIMARY_GID = 3
_HOME = 5
_MEMBERS = 3

_FIRST_USER_ID = 1000
_CACHE_SIZE = 4

_Row = list[str]


class Account(NamedTuple):
    """Describes one user of the guest."""

    name: str
    uid: int
    gid: int
    home: str

    def groups(self) -> list[int]:
        """Return the ids of all groups that the user is in, including the primary one."""
        return _parse_groups_of(self, _read(_GROUP))

    def resolve(self, path: str) -> str:
        """Make a path absolute. `~` and relative paths start at the user's home directory."""
        if "\0" in path:
            raise RefusedError(Code.INVALID, "a path cannot hold a NUL character")
        if path == "~" or path.startswith("~/"):
            path = self.home + path[1:]
        elif path.startswith("~"):
            raise RefusedError(Code.INVALID, f"cannot expand another user's home directory in '{path}'")
        return os.path.normpath("/" + os.path.join(self.home, path).lstrip("/"))


def find_account(name: str) -> Account:
    """Return the account with that name, or raise RefusedError. Root exists even if /etc/passwd lacks it."""
    return _parse_account(name, _read(_PASSWD))


def account_in(passwd_content: bytes, name: str) -> Account:
    """Do as `find_account` does, for the /etc/passwd of another disk."""
    return _parse_account(name, passwd_content)


def user_names() -> dict[int, str]:
    """Return the name of each uid. If several names have one uid, the first wins."""
    return {int(row[_ID]): row[_NAME] for row in reversed(_user_rows(_read(_PASSWD)))}


def group_names() -> dict[int, str]:
    """Return the name of each gid. If several names have one gid, the first wins."""
    return {int(row[_ID]): row[_NAME] for row in reversed(_group_rows(_read(_GROUP)))}


def add_account(name: str, uid: int | None = None) -> Account:
    """Create an account with its group and its home directory, unless it exists. Return it in either case."""
    if any(row[_NAME] == name for row in _user_rows(_read(_PASSWD))):
        return find_account(name)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]{0,31}", name):
        raise RefusedError(Code.INVALID, f"invalid username: '{name}'")

    gids = {row[_NAME]: int(row[_ID]) for row in _group_rows(_read(_GROUP))}
    if uid is None:
        uid = 0 if name == "root" else _first_free_id({*user_names(), *gids.values()})
    account = Account(name=name, uid=uid, gid=gids.get(name, uid), home=f"/home/{name}" if uid else "/root")

    has_shadow_file = os.path.exists(_SHADOW)
    password = "x" if has_shadow_file else "*"
    _append_row(_PASSWD, f"{name}:{password}:{uid}:{account.gid}::{account.home}:/bin/bash")
    if account.gid not in gids.values():
        _append_row(_GROUP, f"{name}:x:{account.gid}:")
    if has_shadow_file:
        _append_row(_SHADOW, f"{name}:*:::::::")
    _create_home(account)
    return account


def remove_account(name: str) -> None:
    """Remove an account, its group of the same name, and its membership of other groups. Its files stay."""
    for path in _ACCOUNT_FILES:
        with contextlib.suppress(FileNotFoundError), _edit_rows(path) as rows:
            rows[:] = [row for row in rows if row[_NAME] != name]
            if path in _GROUP_FILES:
                for row in rows:
                    row[-1] = ",".join(member for member in row[-1].split(",") if member != name)


def clear_password(name: str) -> None:
    """Let the account log in without a password, as `passwd -d` does."""
    with _edit_rows(_SHADOW if os.path.exists(_SHADOW) else _PASSWD) as rows:
        for row in rows:
            if row[_NAME] == name and len(row) > _PASSWORD:
                row[_PASSWORD] = ""


def join_group(name: str, group: str) -> None:
    """Add the account to a group, if the image has that group."""
    for path in filter(os.path.exists, _GROUP_FILES):
        with _edit_rows(path) as rows:
            for row in rows:
                if row[_NAME] == group and len(row) > _MEMBERS:
                    members = filter(None, [*row[_MEMBERS].split(","), name])
                    row[_MEMBERS] = ",".join(dict.fromkeys(members))


def _first_free_id(taken_ids: set[int]) -> int:
    candidate = _FIRST_USER_ID
    while candidate in taken_ids:
        candidate += 1
    return candidate


def _create_home(account: Account) -> None:
    """Create the account's home directory, with copies of the shell's start-up files from /etc/skel."""
    os.makedirs(account.home, exist_ok=True)
    os.chown(account.home, account.uid, account.gid)
    with contextlib.suppress(OSError):
        for entry in os.scandir("/etc/skel"):
            if entry.is_file():
                with open(entry, "rb") as source, open(os.path.join(account.home, entry.name), "xb") as copy:
                    copy.write(source.read())
                    os.fchown(copy.fileno(), account.uid, account.gid)


# Every command looks up its account, and parsing a file takes longer than reading it. So these two functions are
# cached by the file's content.
@functools.lru_cache(_CACHE_SIZE)
def _parse_account(name: str, passwd_content: bytes) -> Account:
    for row in _user_rows(passwd_content):
        if row[_NAME] == name and row[_PRIMARY_GID].isdecimal():
            return Account(name=name, uid=int(row[_ID]), gid=int(row[_PRIMARY_GID]), home=row[_HOME] or "/")
    if name == "root":
        return Account(name="root", uid=0, gid=0, home="/root")
    raise RefusedError(Code.UNKNOWN_USER, f"invalid username: '{name}'")


@functools.lru_cache(_CACHE_SIZE)
def _parse_groups_of(account: Account, group_content: bytes) -> list[int]:
    gids = {int(row[_ID]) for row in _group_rows(group_content) if account.name in row[_MEMBERS].split(",")}
    return sorted(gids | {account.gid})


def _user_rows(content: bytes) -> list[_Row]:
    return _valid_rows(content, last_column=_HOME)


def _group_rows(content: bytes) -> list[_Row]:
    return _valid_rows(content, last_column=_MEMBERS)


def _valid_rows(content: bytes, last_column: int) -> list[_Row]:
    rows = (line.split(":") for line in content.decode(errors="replace").splitlines())
    return [row for row in rows if len(row) > last_column and row[_ID].isdecimal()]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        return b""


@contextlib.contextmanager
def _edit_rows(path: str) -> Iterator[list[_Row]]:
    """Give the block all rows of an account file to change in place, and then write them back."""
    with open(path, "r+", errors="surrogateescape") as file:
        rows = [line.split(":") for line in file.read().splitlines()]
        yield rows
        file.seek(0)
        file.writelines(":".join(row) + "\n" for row in rows)
        file.truncate()


def _append_row(path: str, row: str) -> None:
    with open(path, "a+b") as file:
        file.seek(0)
        content = file.read()
        if content and not content.endswith(b"\n"):
            file.write(b"\n")
        file.write(row.encode() + b"\n")
