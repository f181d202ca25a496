"""The JSON of the native API."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from hullbox.domain.lifecycle import State
from hullbox.domain.sandbox import Sandbox
from hullbox.engine.pools import Pool
from hullbox.web.bodies import Body, timestamp


class Change(Body):
    memory: bool = True


class SandboxPatch(Body):
    idle_suspend_seconds: int | None = None


class Drain(Body):
    hold_seconds: Annotated[int, Field(ge=0, le=3600)] = 0


def sandbox(sandbox: Sandbox, idle_suspend_seconds: int) -> dict[str, Any]:
    rest = None if sandbox.state == State.RUNNING else sandbox.rest
    return {
        "id": sandbox.id,
        "state": sandbox.state,
        "cause": rest and rest.cause,
        "memory": rest and rest.memory,
        "wakes_on_use": sandbox.wakes_on_use,
        "template_id": sandbox.template_id,
        "vcpus": sandbox.machine.size.vcpus,
        "memory_mib": sandbox.machine.size.memory_mib,
        "disk_mib": sandbox.disk_mib,
        "metadata": sandbox.metadata,
        "on_timeout": sandbox.policy.on_timeout,
        "idle_suspend_seconds": idle_suspend_seconds,
        "created_at": timestamp(sandbox.created_at),
        "stopped_at": _optional(rest.since if rest else None),
        "timeout_at": _optional(None if sandbox.parked else sandbox.expires_at),
        "retained_until": _optional(sandbox.parked.delete_at if sandbox.parked else None),
    }


def pool(pool: Pool) -> dict[str, Any]:
    origin = pool.origin
    return {
        "template_id": origin.template_id,
        "tag": origin.tagged.tag if origin.tagged else None,
        "vcpus": origin.machine.size.vcpus,
        "memory_mib": origin.machine.size.memory_mib,
        "ready": len(pool.ready),
        "target": pool.demand.target,
    }


def _optional(moment: datetime | None) -> str | None:
    return timestamp(moment) if moment else None
