"""Gives the node one cgroup in each hierarchy, which it sees as the root, and removes them with all that it made."""

import os
from contextlib import suppress
from pathlib import Path

from tests.harness.waiting import wait_until


class NodeCgroups:
    def __init__(self, name):
        mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
        self.mounts = {
            path: (kind, options)
            for _, path, kind, options, *_ in mounts
            if kind in ("cgroup", "cgroup2") and Path(path).is_relative_to("/sys/fs/cgroup")
        }
        """This has each hierarchy's type and mount options, by its mount point."""
        self.directories = [Path(path, _parent(*mount), name) for path, mount in self.mounts.items()]

    def create(self):
        for directory in self.directories:
            directory.mkdir()
            # With cgroups v1, no process can join a cpuset until it has these.
            if (directory / "cpuset.cpu_exclusive").exists():
                for name in ("cpuset.cpus", "cpuset.mems"):
                    (directory / name).write_text((directory.parent / name).read_text())

    def remove(self):
        """Remove the cgroups, once the node's processes have left them."""

        def are_gone():
            for directory in self.directories:
                for path, _, _ in os.walk(directory, topdown=False):
                    with suppress(OSError):
                        os.rmdir(path)
            return not any(directory.exists() for directory in self.directories)

        wait_until(are_gone, "the node's cgroups are removed")


def _parent(kind, options):
    """Return this process's own cgroup, so that its limits hold for the node too.

    With cgroups v2, return the root, because a cgroup that has processes cannot pass controllers on to its children.
    """
    if kind == "cgroup2":
        return ""
    own = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return next(path.lstrip("/") for _, names, path in own if names.split(",")[0] in options.split(","))
