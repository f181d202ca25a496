"""Runs in a pod's new namespaces: makes its mounts, takes its user, and becomes its command."""

import json
import os
import sys
from pathlib import Path

from hullbox.host import linux, privileges

_READ_ONLY_AGAIN = 1 | 32 | linux.MS_BIND


def main(mounts, is_root, is_read_only, command, checkout):
    sources = {target: os.open(source, os.O_PATH) for target, source in mounts.items()}
    # So that mount points are not made on the host, and no pod sees another's sockets.
    for folder in ("/mnt", "/run"):
        linux.mount("pod", folder, "tmpfs", options="mode=755")
    for target, source in sources.items():
        if not os.path.exists(target):
            Path(target).resolve().mkdir(parents=True)
        linux.mount(f"/proc/self/fd/{source}", target, flags=linux.MS_BIND | linux.MS_REC)
    if is_read_only:
        linux.mount("none", "/", flags=_READ_ONLY_AGAIN)
    if not is_root:
        privileges.drop_root("hullbox", [Path(checkout), Path(sys.prefix)])
    os.execvp(command[0], command)


main(**json.loads(sys.argv[1]))
