"""Creates the service accounts, and lets a process give up root for one of them."""

import os
import pwd
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from hullbox.domain.errors import HostError
from hullbox.host import linux, programs

NO_HOME = "/nonexistent"


def require_root(command: str) -> None:
    if os.geteuid() != 0:
        raise HostError(
            f"`hullbox {command}` needs root, for network namespaces, cgroups and mounts. Run `sudo hullbox {command}`."
        )


def ensure_account(name: str) -> pwd.struct_passwd:
    """Return the system account of that name, and create it if it is missing."""
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        options = ("--system", "--user-group", f"--home-dir={NO_HOME}", "--shell=/usr/sbin/nologin")
        programs.run("useradd", *options, name)
        account = pwd.getpwnam(name)
    if account.pw_uid == 0:
        raise HostError(f"The setting user names {name}, which is root. Name an unprivileged account.")
    return account


def invoking_user() -> tuple[int, int]:
    """Return the uid and gid of whoever ran sudo, or our own."""
    uid = os.environ.get("SUDO_UID", "")
    gid = os.environ.get("SUDO_GID", "")
    if uid.isdecimal() and gid.isdecimal():
        return int(uid), int(gid)
    return os.getuid(), os.getgid()


def drop_root(name: str, needed: Iterable[Path]) -> None:
    """Become the account for good, still able to import modules and to reach `needed`.

    Call it before any thread starts.
    """
    account = pwd.getpwnam(name)
    code = [*map(Path, sys.path), Path(sys.base_prefix, "lib")]
    directories = {Path(os.path.abspath(path)) for path in (*code, *needed) if os.path.isdir(path)}
    _make_reachable(directories, account)
    os.environ["HOME"] = account.pw_dir  # Libraries look there for settings, and root's is closed.
    os.setgroups([])
    os.setresgid(account.pw_gid, account.pw_gid, account.pw_gid)
    os.setresuid(account.pw_uid, account.pw_uid, account.pw_uid)
    linux.forbid_new_privileges()


def _make_reachable(directories: set[Path], account: pwd.struct_passwd) -> None:
    """Let the account reach directories that lie under one it cannot enter, as an interpreter under /root does.

    In a mount namespace of this process's own, an empty directory covers the closed one, and only the wanted
    directories are bound into it. The rest stays out of reach, and no permission changes on the host.
    """
    to_cover = set()
    to_bind = set()
    for directory in directories | {directory.resolve() for directory in directories}:
        closed = [step for step in (directory, *directory.parents) if not _can_enter(step, account)]
        if not closed:
            continue
        to_cover.add(closed[-1])
        if directory in closed:
            # Binding a closed directory would bring its permissions along, so bind what is in it.
            to_bind |= {child for child in directory.iterdir() if child.is_dir()}
        else:
            to_bind.add(directory)
    if not to_cover:
        return
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("none", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    sources = {directory: os.open(directory, os.O_PATH) for directory in sorted(to_bind)}
    for directory in to_cover:
        linux.mount("hullbox", str(directory), "tmpfs", options="mode=755,size=1m")
    for directory, source in sources.items():
        directory.mkdir(parents=True, exist_ok=True)
        linux.mount(f"/proc/self/fd/{source}", str(directory), flags=linux.MS_BIND)
        os.close(source)


def _can_enter(directory: Path, account: pwd.struct_passwd) -> bool:
    status = directory.stat()
    if status.st_uid == account.pw_uid:
        return bool(status.st_mode & stat.S_IXUSR)
    return bool(status.st_mode & (stat.S_IXGRP if status.st_gid == account.pw_gid else stat.S_IXOTH))
