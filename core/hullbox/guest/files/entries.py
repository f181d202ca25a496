"""Describes files, and keeps the metadata that users attach to them."""

import contextlib
import os
import stat

from hullbox.guest.accounts import group_names, user_names
from hullbox.guest.defaults import without_proc_self
from hullbox.guest.protocol import Message

# E2B's name for them, so that programs in the guest find them where they expect.
_METADATA_PREFIX = "user.e2b."


class Describer:
    """Reads the account names once, for a whole listing."""

    def __init__(self) -> None:
        self._users, self._groups = user_names(), group_names()

    def describe(self, path: str) -> Message:
        own = os.lstat(path)
        target_mode, link_target = own.st_mode, None
        if stat.S_ISLNK(own.st_mode):
            followed = without_proc_self(path)
            link_target = os.path.realpath(followed)
            try:
                target_mode = os.stat(followed).st_mode
            except OSError:
                target_mode = 0
        return {
            "path": path,
            "mode": own.st_mode,
            "target_mode": target_mode,
            "link_target": link_target,
            "size": own.st_size,
            "owner": self._users.get(own.st_uid, str(own.st_uid)),
            "group": self._groups.get(own.st_gid, str(own.st_gid)),
            "modified_ns": own.st_mtime_ns,
            "metadata": read_metadata(path),
        }


def read_metadata(file: str | int) -> dict[str, str]:
    with contextlib.suppress(OSError):
        return {
            name.removeprefix(_METADATA_PREFIX): os.getxattr(file, name).decode(errors="replace")
            for name in os.listxattr(file)
            if name.startswith(_METADATA_PREFIX)
        }
    return {}


def replace_metadata(descriptor: int, metadata: dict[str, str]) -> None:
    for key in read_metadata(descriptor):
        os.removexattr(descriptor, _METADATA_PREFIX + key)
    for key, value in metadata.items():
        os.setxattr(descriptor, _METADATA_PREFIX + key, value.encode())
