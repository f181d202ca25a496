"""Describes files, and keeps the metadata that users attach to them."""

import contextlib
import os
import stat

from hullbox.guest.accounts import group_names, user_names
from hullbox.guest.defaults import redirect_proc_self
from hullbox.guest.protocol import Message

# Metadata is stored in extended attributes with E2B's prefix, so that programs in the guest find it where they expect.
_METADATA_PREFIX = "user.e2b."


class EntryDescriber:
    """Describes paths for the host. It reads the names of users and groups once, so use one for a whole listing."""

    def __init__(self) -> None:
        self._user_names = user_names()
        self._group_names = group_names()

    def describe(self, path: str) -> Message:
        """Return the fields of a `hullbox.agent_client.files.filesystem.Entry`."""
        status = os.lstat(path)
        target_mode = status.st_mode
        link_target = None
        if stat.S_ISLNK(status.st_mode):
            link = redirect_proc_self(path)
            link_target = os.path.realpath(link)
            try:
                target_mode = os.stat(link).st_mode
            except OSError:
                target_mode = 0
        return {
            "path": path,
            "mode": status.st_mode,
            "target_mode": target_mode,
            "link_target": link_target,
            "size": status.st_size,
            "owner": self._user_names.get(status.st_uid, str(status.st_uid)),
            "group": self._group_names.get(status.st_gid, str(status.st_gid)),
            "modified_ns": status.st_mtime_ns,
            "metadata": _read_metadata(path),
        }


def _read_metadata(file: str | int) -> dict[str, str]:
    """Return the metadata of a path or a descriptor. It is empty if it cannot be read."""
    with contextlib.suppress(OSError):
        return {
            name.removeprefix(_METADATA_PREFIX): os.getxattr(file, name).decode(errors="replace")
            for name in os.listxattr(file)
            if name.startswith(_METADATA_PREFIX)
        }
    return {}


def replace_metadata(descriptor: int, metadata: dict[str, str]) -> None:
    for key in _read_metadata(descriptor):
        os.removexattr(descriptor, _METADATA_PREFIX + key)
    for key, value in metadata.items():
        os.setxattr(descriptor, _METADATA_PREFIX + key, value.encode())
