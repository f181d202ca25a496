"""Makes ready-filled records for the tests of the stores. Keyword arguments replace single fields."""

from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.cluster import HostFeatures
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.lifecycle import LifecyclePolicy, State
from hullbox.domain.sandboxes.machine import Machine, Size
from hullbox.domain.sandboxes.sandbox import NEVER, Ingress, Sandbox, new_sandbox_id
from hullbox.domain.storage import WorkerStatus
from hullbox.store.cluster.workers import WorkerReport

NOW = datetime(2030, 1, 2, 3, 4, 5, 678901, UTC)
MACHINE = Machine("base", Size(vcpus=2, memory_mib=512))


def a_sandbox(**changes):
    """Return a running sandbox of the team `t`, with a new id and no timeout."""
    sandbox = Sandbox(
        id=new_sandbox_id(),
        team_id="t",
        template_id="base",
        template_name="base",
        machine=MACHINE,
        disk_mib=1,
        user="user",
        workdir="",
        state=State.RUNNING,
        intent=None,
        policy=LifecyclePolicy(lifetime_seconds=None),
        downtime=None,
        created_at=NOW,
        started_at=NOW,
        expires_at=NEVER,
        metadata={},
        env={"A": "é"},
        access_token="token",
        ingress=Ingress(),
        network=NetworkPolicy(),
        inherited_credentials=(),
        idempotency=None,
    )
    return replace(sandbox, **changes)


def a_report(limit_mib=4096, **changes):
    """Return what an empty worker with this much memory reports when it renews its lease."""
    status = WorkerStatus(
        name="w",
        vmm="qemu",
        cpus=2,
        memory_mib=limit_mib,
        promised_memory_mib=0,
        vms=0,
        disk_bytes=1,
        free_disk_bytes=1,
    )
    report = WorkerReport(
        status=status,
        fit="cpu-1",
        lineage="l",
        limit_mib=limit_mib,
        limit_vms=1000,
        is_draining=False,
        features=HostFeatures(),
    )
    return replace(report, **changes)


async def a_worker(workers, **report_changes):
    """Add a prepared worker to the `WorkerStore`, and return its lease number. No process stands behind it."""
    number = await workers.join("w", "192.0.2.1:4856", 0)
    await workers.renew(number, a_report(**report_changes))
    await workers.mark_prepared(number)
    return number
