"""Does the COPY step of a template that is defined with an E2B SDK.

The SDK uploads a tar file of the paths that its source matches. The step unpacks that into a staging directory, sets
owners and modes there, and then moves the files into place.
"""

import itertools
import os
import shutil

from hullbox.guest import accounts
from hullbox.guest.accounts import Account, find_account
from hullbox.guest.builds.errors import StepError
from hullbox.guest.builds.paths import is_directory, remove
from hullbox.guest.builds.unpacking import unpack_stdin
from hullbox.guest.files.filesystem import ensure_directory

_STAGING = "/.hullbox-copy"


def copy(source: str, target: str, owner: str, mode: int | None, user: str, workdir: str, max_bytes: int) -> None:
    """Copy `source`, a path or a glob in the upload on standard input, to `target`.

    The files belong to `owner`, which is `user[:group]`, or else to the build's current `user`.
    """
    unpack_stdin(_STAGING, max_bytes, source=source)
    staged, is_glob = _find_staged(source)
    account = _resolve_owner(owner or user)
    _set_owner_and_mode(staged, account, mode)

    # A target that starts with `~` is in the user's home directory, and any other is relative to the working directory.
    destination = find_account(user).resolve(target if target.startswith("~") else os.path.join(workdir, target))
    copies_directory = is_directory(staged)
    if not copies_directory and (target.endswith("/") or os.path.isdir(destination)):
        destination = os.path.join(destination, os.path.basename(staged))
    if copies_directory and (is_glob or staged == _STAGING):
        # This directory only holds what is copied. It must not itself become the destination.
        ensure_directory(destination, account)
    else:
        ensure_directory(os.path.dirname(destination), account)
    _merge(staged, destination)
    remove(_STAGING)


def _find_staged(source: str) -> tuple[str, bool]:
    """Return where the source is in the staging directory, and whether it is a glob.

    For a glob, that is the directory above its first wildcard. A name that exists as it is written is no glob.
    """
    parts = os.path.normpath(source).split("/")
    literal_path = os.path.normpath(os.path.join(_STAGING, *parts))
    staged = literal_path
    if not os.path.lexists(literal_path):
        parts_before_wildcard = itertools.takewhile(lambda part: not _has_wildcard(part), parts)
        staged = os.path.normpath(os.path.join(_STAGING, *parts_before_wildcard))
    if not f"{staged}/".startswith(f"{_STAGING}/") or not os.path.lexists(staged):
        raise StepError(f"The upload does not hold {source!r}")
    return staged, staged != literal_path


def _has_wildcard(part: str) -> bool:
    return any(character in part for character in "*?[{")


def _resolve_owner(owner: str) -> Account:
    """Resolve `user[:group]`, in which both may be numbers. The default group is the one that has the user's name."""
    user, _, group = owner.partition(":")
    account = Account(name=user, uid=int(user), gid=int(user), home="/") if user.isdecimal() else find_account(user)
    if group.isdecimal():
        return account._replace(gid=int(group))
    gids = {name: gid for gid, name in accounts.group_names().items()}
    if group and group not in gids:
        raise StepError(f"There is no group {group!r}")
    return account._replace(gid=gids.get(group or user, account.gid))


def _set_owner_and_mode(root: str, owner: Account, mode: int | None) -> None:
    paths = [root]
    if is_directory(root):
        for parent, directories, files in os.walk(root):
            paths += [os.path.join(parent, name) for name in directories + files]
    for path in paths:
        os.lchown(path, owner.uid, owner.gid)
        if mode is not None and not os.path.islink(path):
            os.chmod(path, mode)


def _merge(source: str, target: str) -> None:
    """Move a path into place. A directory that exists there keeps its other files."""
    if is_directory(source) and os.path.isdir(target):
        for name in os.listdir(source):
            _merge(os.path.join(source, name), os.path.join(target, name))
    elif is_directory(target):
        raise StepError(f"A file cannot replace the directory {target!r}")
    else:
        remove(target)
        shutil.move(source, target)
