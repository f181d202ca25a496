"""Users and groups, read from the image's own files, since its C library may not be ours."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from hullbox.guest.protocol import Code, RefusedError


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str

    def groups(self) -> list[int]:
        joined = {int(row[2]) for row in _rows("/etc/group", 4) if self.name in row[3].split(",")}
        return sorted(joined | {self.gid})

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
    for row in _rows("/etc/passwd", 6):
        if row[0] == name and row[3].isdecimal():
            return Account(name, int(row[2]), int(row[3]), row[5] or "/")
    if name == "root":
        return Account("root", 0, 0, "/root")
    raise RefusedError(Code.UNKNOWN_USER, f"invalid username: '{name}'")


def user_names() -> dict[int, str]:
    return {int(row[2]): row[0] for row in reversed(list(_rows("/etc/passwd", 6)))}


def group_names() -> dict[int, str]:
    return {int(row[2]): row[0] for row in reversed(list(_rows("/etc/group", 4)))}


def _rows(path: str, columns: int) -> Iterator[list[str]]:
    try:
        with open(path, "rb", buffering=0) as file:
            lines = file.read().decode(errors="replace").splitlines()
    except FileNotFoundError:
        return
    for line in lines:
        row = line.split(":")
        if len(row) >= columns and row[2].isdecimal():
            yield row
