"""Recognises the changes that Hullbox itself makes to a disk when it starts or saves a sandbox."""

import os
import re
import stat

from hullbox.guest import protocol, trust
from hullbox.guest.agent.identity import updated_hosts_file
from hullbox.guest.changes.ext4 import Filesystem, Inode
from hullbox.guest.changes.inodes import FilesystemPair
from hullbox.guest.changes.selection import Selection, is_under
from hullbox.guest.changes.walk import Change

_MAX_FILE_BYTES = 4 * 1024 * 1024
_HOSTS = b"/etc/hosts"
_RESOLVER = b"/etc/resolv.conf"
_RUN = b"/run"
_CA_BUNDLES = set(map(os.fsencode, trust.CA_BUNDLES))
_GENERATED_FILES = {b"/etc/hostname", b"/etc/machine-id", *map(os.fsencode, trust.GENERATED_FILES)}
_FILES = {_HOSTS, _RESOLVER, *_CA_BUNDLES, *_GENERATED_FILES}
_MOUNT_POINT = re.compile(rb"/\.hullbox|(/usr)?/lib/modules(/[^/]+)?")


def is_hullboxs_own(change: Change, pair: FilesystemPair, selection: Selection) -> bool:
    """Tell whether a change is left out. That of a path which the request names never is."""
    path, old, new = change
    if path in selection.named_paths:
        return False
    if is_under(path, _RUN):
        return not any(named == _RUN or is_under(named, _RUN) for named in selection.named_paths)
    if new is None:
        return False
    if new.is_directory:
        is_made_at_boot = _MOUNT_POINT.fullmatch(path) or any(is_under(file, path) for file in _FILES)
        return old is None and bool(is_made_at_boot)
    if path not in _FILES or not stat.S_ISREG(new.mode):
        return False
    if path in _GENERATED_FILES:
        return True

    content = pair.new.read(new, _MAX_FILE_BYTES)
    if path == _RESOLVER:
        return content == f"nameserver {protocol.HOST_ADDRESS}\n".encode()
    if content is None or (old and (old.mode, old.uid, old.gid) != (new.mode, new.uid, new.gid)):
        return False
    if path == _HOSTS:
        old_content = pair.old.read(old, _MAX_FILE_BYTES) or b""
        return updated_hosts_file(os.fsdecode(old_content), "") == updated_hosts_file(os.fsdecode(content), "")
    return _other_certificates(pair.old, old) == _other_certificates(pair.new, new)


def _other_certificates(filesystem: Filesystem, bundle: Inode | None) -> list[bytes]:
    """Return the lines of a CA bundle without the gateway's certificate."""
    certificate = filesystem.read(filesystem.find(os.fsencode(trust.GATEWAY_CERTIFICATE)), _MAX_FILE_BYTES)
    return (filesystem.read(bundle, _MAX_FILE_BYTES) or b"").replace(certificate or b"", b"").split()
