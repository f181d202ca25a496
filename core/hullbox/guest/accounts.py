"""Users and groups, read from the image's own files, since its C library may not be ours."""

import contextlib
import functools
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from hullbox.guest.protocol import Code, RefusedError

_FIRST_ID = 1000
_REMEMBERED = 4


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str

    def groups(self) -> list[int]:
        return _groups(self, _content("/etc/group"))

    def resolve(self, path: str) -> str:
        """Make a path absolute. `~` and relative paths start at home."""
        if "\0" in path:
            raise RefusedError(Code.INVALID, "a path cannot hold a NUL character")
        if path == "~" or path.startswith("~/"):
            path = self.home + path[1:]
        elif path.startswith("~"):
            raise RefusedError(Code.INVALID, f"cannot expand another user's home directory in '{path}'")
        return os.path.normpath("/" + os.path.join(self.home, path).lstrip("/"))


def find_account(name: str) -> Account:
    return _account(name, _content("/etc/passwd"))


# Each command asks, and parsing takes longer than reading.
@functools.lru_cache(_REMEMBERED)
def _groups(account: Account, content: bytes) -> list[int]:
    joined = {int(row[2]) for row in _parse(content, 4) if account.name in row[3].split(",")}
    return sorted(joined | {account.gid})


@functools.lru_cache(_REMEMBERED)
def _account(name: str, content: bytes) -> Account:
    for row in _parse(content, 6):
        if row[0] == name and row[3].isdecimal():
            return Account(name, int(row[2]), int(row[3]), row[5] or "/")
    if name == "root":
        return Account("root", 0, 0, "/root")
    raise RefusedError(Code.UNKNOWN_USER, f"invalid username: '{name}'")


def add_account(name: str, uid: int | None = None) -> Account:
    """Unless it is there. It needs no program of the image's."""
    if name in (row[0] for row in _rows("/etc/passwd", 6)):
        return find_account(name)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]{0,31}", name):
        raise RefusedError(Code.INVALID, f"invalid username: '{name}'")
    groups = {row[0]: int(row[2]) for row in _rows("/etc/group", 4)}
    if uid is None:
        taken = {*user_names(), *groups.values()}
        uid = 0 if name == "root" else min(set(range(_FIRST_ID, _FIRST_ID + len(taken) + 1)) - taken)
    account = Account(name, uid, groups.get(name, uid), f"/home/{name}" if uid else "/root")
    is_shadowed = os.path.exists("/etc/shadow")
    _add_row("/etc/passwd", f"{name}:{'x' if is_shadowed else '*'}:{uid}:{account.gid}::{account.home}:/bin/bash")
    if account.gid not in groups.values():
        _add_row("/etc/group", f"{name}:x:{account.gid}:")
    if is_shadowed:
        _add_row("/etc/shadow", f"{name}:*:::::::")
    os.makedirs(account.home, exist_ok=True)
    os.chown(account.home, uid, account.gid)
    with contextlib.suppress(OSError):
        for start_up in (entry for entry in os.scandir("/etc/skel") if entry.is_file()):
            with open(start_up, "rb") as source, open(os.path.join(account.home, start_up.name), "xb") as copy:
                copy.write(source.read())
                os.fchown(copy.fileno(), uid, account.gid)
    return account


def clear_password(name: str) -> None:
    """Let the account log in without a password, as `passwd -d` does."""
    _edit_row("/etc/shadow" if os.path.exists("/etc/shadow") else "/etc/passwd", name, 1, lambda password: "")


def join_group(name: str, group: str) -> None:
    """Add the account to a group, if the image has that group."""

    def with_member(members: str) -> str:
        return ",".join(dict.fromkeys(filter(None, [*members.split(","), name])))

    for path in filter(os.path.exists, ("/etc/group", "/etc/gshadow")):
        _edit_row(path, group, 3, with_member)


def _edit_row(path: str, name: str, column: int, edit: Callable[[str], str]) -> None:
    with open(path, "r+", errors="surrogateescape") as file:
        rows = [line.split(":") for line in file.read().splitlines()]
        for row in rows:
            if row[0] == name and len(row) > column:
                row[column] = edit(row[column])
        file.seek(0)
        file.writelines(":".join(row) + "\n" for row in rows)
        file.truncate()


def _add_row(path: str, row: str) -> None:
    with open(path, "a+b") as file:
        file.seek(0)
        file.write(b"%s%s\n" % (b"" if file.read()[-1:] in b"\n" else b"\n", row.encode()))


def user_names() -> dict[int, str]:
    return {int(row[2]): row[0] for row in reversed(_rows("/etc/passwd", 6))}


def group_names() -> dict[int, str]:
    return {int(row[2]): row[0] for row in reversed(_rows("/etc/group", 4))}


def _rows(path: str, columns: int) -> list[list[str]]:
    return _parse(_content(path), columns)


def _content(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        return b""


def _parse(content: bytes, columns: int) -> list[list[str]]:
    rows = (line.split(":") for line in content.decode(errors="replace").splitlines())
    return [row for row in rows if len(row) >= columns and row[2].isdecimal()]
