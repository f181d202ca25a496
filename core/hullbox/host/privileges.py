"""The service account, and giving up root for it."""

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
    """The uid and gid of whoever ran sudo, or our own."""
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    return (int(uid), int(gid)) if uid.isdecimal() and gid.isdecimal() else (os.getuid(), os.getgid())


def drop_root(name: str, needed: Iterable[Path]) -> None:
    """Become the account for good, still able to import modules and to reach `needed`.

    Call it before any thread starts.
    """
    account = pwd.getpwnam(name)
    code = [*map(Path, sys.path), Path(sys.base_prefix, "lib")]
    _reveal({Path(os.path.abspath(path)) for path in (*code, *needed) if os.path.isdir(path)}, account)
    os.environ["HOME"] = account.pw_dir  # Libraries look there for settings, and root's is closed.
    os.setgroups([])
    os.setresgid(account.pw_gid, account.pw_gid, account.pw_gid)
    os.setresuid(account.pw_uid, account.pw_uid, account.pw_uid)
    linux.forbid_new_privileges()


def _reveal(folders: set[Path], account: pwd.struct_passwd) -> None:
    """Make folders reachable that lie under a closed one, as an interpreter under /root does.

    In a mount namespace of this process's own, an empty folder covers the closed one, and only the
    wanted folders are bound into it. The rest stays out of reach, and no permission changes on the host.
    """
    covers, wanted = set(), set()
    for folder in folders | {folder.resolve() for folder in folders}:
        if closed := [step for step in (folder, *folder.parents) if not _can_enter(step, account)]:
            covers.add(closed[-1])
            # Binding a closed folder would bring its permissions along, so bind what is in it.
            wanted |= {child for child in folder.iterdir() if child.is_dir()} if folder in closed else {folder}
    if not covers:
        return
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("none", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    sources = {folder: os.open(folder, os.O_PATH) for folder in sorted(wanted)}
    for cover in covers:
        linux.mount("hullbox", str(cover), "tmpfs", options="mode=755,size=1m")
    for folder, source in sources.items():
        folder.mkdir(parents=True, exist_ok=True)
        linux.mount(f"/proc/self/fd/{source}", str(folder), flags=linux.MS_BIND)
        os.close(source)


def _can_enter(folder: Path, account: pwd.struct_passwd) -> bool:
    status = folder.stat()
    if status.st_uid == account.pw_uid:
        return bool(status.st_mode & stat.S_IXUSR)
    return bool(status.st_mode & (stat.S_IXGRP if status.st_gid == account.pw_gid else stat.S_IXOTH))
