"""Releases what an installation holds on the host, once no server uses it."""

from hullbox.config.layout import Layout
from hullbox.host import files
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.cgroups import Cgroups


def release_host_resources(layout: Layout) -> None:
    """Kill the installation's VMs, and remove its cgroups, its mount and its sockets. The data directory stays."""
    cgroups = Cgroups(layout.name)
    for name in cgroups.names():
        cgroups.remove(name)
    cgroups.close()
    Storage(layout).detach()
    files.remove_tree(layout.runtime)
