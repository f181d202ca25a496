"""Records for tests of the stores."""

from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.egress import NetworkPolicy
from hullbox.domain.lifecycle import LifecyclePolicy, State
from hullbox.domain.machine import Machine, Size
from hullbox.domain.sandbox import NEVER, Ingress, Sandbox, new_sandbox_id
from hullbox.domain.storage import WorkerStatus
from hullbox.store.cluster.workers import Report

NOW, MACHINE = datetime(2030, 1, 2, 3, 4, 5, 678901, UTC), Machine("base", Size(2, 512))


def a_sandbox(**changes):
    fixed = (
        "t",
        "base",
        "base",
        MACHINE,
        1,
        "user",
        "",
        State.RUNNING,
        None,
        LifecyclePolicy(None),
        None,
        NOW,
        NOW,
        NEVER,
    )
    return replace(
        Sandbox(new_sandbox_id(), *fixed, {}, {"A": "é"}, "token", Ingress(), NetworkPolicy(), (), None), **changes
    )


def a_report(limit_mib=4096, **changes):
    return replace(
        Report(WorkerStatus("w", "qemu", 2, limit_mib, 0, 0, 1, 1), "cpu-1", "l", limit_mib, 1000, False), **changes
    )


async def a_worker(workers, **facts):
    """Returns its number."""
    number = await workers.join("w", "192.0.2.1:4856", 0)
    await workers.renew(number, a_report(**facts))
    await workers.mark_prepared(number)
    return number
