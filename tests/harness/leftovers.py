"""Finds everything on the host that a sandbox can leave behind."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import psutil

from hullbox.worker.vm.cgroups import Cgroups
from tests.harness.waiting import wait_until


def holdings(server):
    """Two results are equal if the server holds the same things at both times."""
    layout = server.layout
    supervisor = psutil.Process(server.process.pid)
    front_ends = server.children("front")
    own = [supervisor, server.child("worker"), *front_ends, *server.children("gateway")]
    sockets_and_files = [target for process in own for target in _descriptors(process.pid)]
    # Clients keep connections open for reuse. One that its client has closed is in another state, and counts.
    connections = [connection for front_end in front_ends for connection in front_end.net_connections("tcp")]
    pooled = [one for one in connections if one.status == "ESTABLISHED" and one.laddr.port == server.port]
    return {
        "children": sorted(child.pid for child in supervisor.children(recursive=True)),
        "vm processes": sorted(_vm_processes(layout)),
        "namespaces": sorted(
            {target for target in sockets_and_files if target.startswith("net:")}
            | {target for process in own for target in _links(f"/proc/{process.pid}/task", "*/ns/net")}
        ),
        "mounts": sorted(line for line in Path("/proc/mounts").read_text().splitlines() if str(layout.root) in line),
        "cgroups": sorted(Cgroups(layout.name).names()),
        # The database's pool opens its connections as they are needed, up to a fixed number.
        "descriptors": sum(layout.database.name not in target for target in sockets_and_files) - len(pooled),
        "files": sorted(str(path) for top in (layout.root, layout.runtime) for path in top.rglob("*")),
    }


def assert_returns_to(server, before):
    """Connections that a client has just closed take a moment to go."""

    def differences():
        now = holdings(server)
        now["descriptors"] = max(now["descriptors"], before["descriptors"])
        return {kind: (before[kind], now[kind]) for kind in before if before[kind] != now[kind]}

    _assert_none_remain(differences, seconds=30)


def _assert_none_remain(differences, seconds):
    try:
        wait_until(lambda: not differences(), "there are no differences", seconds)
    except AssertionError:
        remaining = differences()
        assert not remaining, remaining


def _vm_processes(layout):
    for pid in psutil.pids():
        with suppress(FileNotFoundError, ProcessLookupError):
            if layout.name in Path(f"/proc/{pid}/cgroup").read_text():
                yield pid


def _descriptors(pid):
    return _links(f"/proc/{pid}/fd", "*")


def _links(folder, pattern):
    targets = []
    for link in Path(folder).glob(pattern):
        with suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    return targets


def assert_settles(server):
    """No change is left under way, and the host holds exactly what the database and the pools say."""

    def differences():
        with closing(sqlite3.connect(server.layout.database)) as database:
            live = database.execute(
                "SELECT id, coalesce(intent, state) FROM sandboxes WHERE ended_at IS NULL"
            ).fetchall()
            saved = "SELECT disk_id FROM builds UNION SELECT memory_id FROM builds UNION SELECT saved_id FROM layers"
            saved += " UNION SELECT saved_id FROM size_snapshots UNION SELECT snapshot_id FROM checkpoints"
            snapshots = {name for (name,) in database.execute(saved) if name}
            building = database.execute("SELECT id FROM builds WHERE status = 'building'").fetchall()
            volumes = {name for (name,) in database.execute("SELECT id FROM volumes")}
        warm = warm_vm_ids(server)
        in_pools = sum(pool["ready"] for pool in server.api("GET /pools")["pools"]) if warm else 0
        running = {name for name, state in live if state in ("running", "paused")}
        with_vm = running | warm
        suspended = {name for name, state in live if state == "suspended"}
        on_disk = {name: set(os.listdir(server.layout.storage / name)) for name in ("vms", "suspended", "snapshots")}
        pairs = {
            "changes": (len(running | suspended), len(live)),
            "warm VMs": (in_pools, len(warm)),
            "vms": (with_vm, on_disk["vms"]),
            "cgroups": (with_vm, Cgroups(server.layout.name).names()),
            "processes": (len(with_vm), sum(_is_vmm(pid) for pid in _vm_processes(server.layout))),
            "suspended": (suspended, on_disk["suspended"]),
            "snapshots": (snapshots, on_disk["snapshots"]),
            "builds": ([], building),
            "volumes": (volumes, set(os.listdir(server.layout.volumes))),
            "pulls": ([], list(server.layout.images.glob("work-*"))),
        }
        return {kind: pair for kind, pair in pairs.items() if pair[0] != pair[1]}

    _assert_none_remain(differences, seconds=60)


def warm_vm_ids(server):
    """The VMs that the worker has marked as waiting in a pool."""
    return {marker.parent.name for marker in server.layout.storage.glob("vms/*/spare")}


def _is_vmm(pid):
    """KVM's helper threads are in a VM's cgroup too, as root."""
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).uids().real != 0
    return False
