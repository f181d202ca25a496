"""Serves a sandbox's lifecycle: create, show, change, pause, suspend, wake and delete."""

import secrets
from typing import Annotated, Literal

from fastapi import APIRouter, Response
from pydantic import Field

from hullbox.api.base_models import RequestBody
from hullbox.api.dependencies import CallerDep, DomainDep, EngineDep, IdempotencyKey, KeyDep, SandboxId
from hullbox.api.request_checks import ApiRequest, ApiRoute
from hullbox.api.routes.sandboxes.models import (
    AutoCheckpoints,
    Sandbox,
    SandboxTimeline,
    WithMemory,
    checkpoint_policy,
)
from hullbox.api.routes.sandboxes.network import NewPolicy
from hullbox.domain.access import withholding
from hullbox.domain.errors import InvalidError
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes import sandbox as core
from hullbox.domain.sandboxes.lifecycle import LifecyclePolicy, OnTimeout
from hullbox.domain.sandboxes.name import NameTakenError
from hullbox.domain.sandboxes.sizes import SizeRequest
from hullbox.web.streaming import while_connected

router = APIRouter(tags=["Sandboxes"], route_class=ApiRoute)


class NewSandbox(RequestBody):
    """Describes a sandbox to create."""

    name: str | None = None
    """This can be used in place of the id. No other live sandbox of the team may have it."""
    if_exists: Literal["fail", "reuse"] = "fail"
    """With `reuse`, a sandbox that already has the name is returned as it is, and the other fields are not applied."""
    template: Annotated[str, Field(max_length=1024)] = "base"
    """This is the name or the id of a template or a snapshot."""
    vcpus: int | None = None
    """This and `memory_mib` must be sizes that the template allows. Null means the template's own."""
    memory_mib: int | None = None
    disk_mib: int | None = None
    """This must be at least the size of the template's disk. Null means that size."""
    timeout_seconds: int | None = None
    """Null means that the sandbox has no timeout."""
    on_timeout: OnTimeout = OnTimeout.DELETE
    idle_suspend_seconds: int | None = None
    """The sandbox is suspended after it has been idle for this long. 0 means never, and null the server's setting."""
    metadata: dict[str, str] = Field(default_factory=dict)
    env: dict[str, str] = Field(default_factory=dict)
    network: NewPolicy | None = None
    inherit_network: bool = False
    """If this is true, a snapshot's sandbox is allowed and denied the destinations that the snapshot's source was."""
    auto_checkpoints: AutoCheckpoints | None = None
    volumes: dict[str, str] = Field(default_factory=dict)
    """This maps each path to the name of the volume that is mounted there."""
    private_ports: bool | None = None
    """Null means the team's default."""
    timeline: SandboxTimeline = SandboxTimeline()
    memory: bool = True
    """If this is false, a snapshot's memory is not used, and the sandbox boots from its disk."""

    def idempotency(self, key: str | None) -> core.Idempotency | None:
        # To earlier releases false was the default, which is left out of the digests that they have stored.
        return RequestBody.idempotency(self.model_copy(update={"private_ports": self.private_ports or None}), key)


@router.post(
    "/v1/sandboxes",
    status_code=201,
    responses={200: {"model": Sandbox, "description": "A sandbox had the name already, and is reused"}},
)
async def create_sandbox(
    request: ApiRequest,
    response: Response,
    body: NewSandbox,
    engine: EngineDep,
    caller: CallerDep,
    domain: DomainDep,
    idempotency_key: IdempotencyKey = None,
) -> Sandbox:
    """Create a sandbox. It can run commands when this answers."""
    if body.inherit_network and body.network:
        raise InvalidError("Give either network or inherit_network, and not both")
    await engine.timeline.check_level(caller.team_id, body.timeline.level)
    if body.if_exists == "reuse" and body.name is None:
        raise InvalidError("if_exists: reuse needs a name")
    private_ports = body.private_ports
    if private_ports is None:
        private_ports = await engine.teams.has_private_ports(caller.team_id)
    sandbox_request = core.SandboxRequest(
        name=body.name,
        template=body.template,
        vcpus=body.vcpus,
        memory_mib=body.memory_mib,
        disk_mib=body.disk_mib,
        policy=LifecyclePolicy(
            body.timeout_seconds,
            body.on_timeout,
            idle_seconds=body.idle_suspend_seconds,
            timeline=body.timeline.level,
            checkpoints=checkpoint_policy(body.auto_checkpoints),
        ),
        metadata=body.metadata,
        env=body.env,
        ingress=core.Ingress(token=secrets.token_hex(32) if private_ports else None),
        network=body.network.apply_to(NetworkPolicy()) if body.network else NetworkPolicy(),
        inherit_network=body.inherit_network,
        idempotency=body.idempotency(idempotency_key),
        memory=body.memory,
        mounts=tuple(body.volumes.items()),
        key_id=request.key.id,
        scope=request.key.scope,
    )
    try:
        async with while_connected(request.receive):
            sandbox = await engine.sandboxes.create(caller.team_id, sandbox_request)
    except NameTakenError as taken:
        if body.if_exists == "fail":
            raise
        sandbox = taken.holder
        response.status_code = 200
    return Sandbox.from_domain(sandbox, engine, domain)


@router.get("/v1/sandboxes/{id}")
async def get_sandbox(
    sandbox_id: SandboxId, engine: EngineDep, caller: CallerDep, key: KeyDep, domain: DomainDep
) -> Sandbox:
    """Show a sandbox."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    if key.is_viewer:
        sandbox = withholding.sandbox_for_viewer(sandbox)
    return Sandbox.from_domain(sandbox, engine, domain)


class SandboxChanges(RequestBody):
    """Holds the settings of a sandbox that can be changed."""

    name: str | None = None
    """Null takes the sandbox's name away."""
    timeout_seconds: int | None = None
    """The timeout counts from now. Null means that the sandbox has none."""
    idle_suspend_seconds: int | None = None
    timeline: SandboxTimeline = SandboxTimeline()
    disk_mib: int | None = None
    """The disk grows to this size: now if the sandbox runs, and otherwise when it wakes. It cannot shrink."""
    auto_checkpoints: AutoCheckpoints | None = None
    """This replaces the whole setting. Null turns automatic checkpoints off."""


@router.patch("/v1/sandboxes/{id}")
async def change_sandbox(
    sandbox_id: SandboxId, body: SandboxChanges, engine: EngineDep, caller: CallerDep, key: KeyDep, domain: DomainDep
) -> Sandbox:
    """Change a sandbox's name, timeout, idle period, automatic checkpoints or timeline, or grow its disk."""
    if "name" in body.model_fields_set:  # This comes first, so that a name that is taken changes nothing.
        await engine.sandboxes.set_name(caller.team_id, sandbox_id, body.name, key.scope)
    policy_fields = {"timeout_seconds": "lifetime_seconds", "idle_suspend_seconds": "idle_seconds"}
    changes = {policy_fields[name]: getattr(body, name) for name in body.model_fields_set & policy_fields.keys()}
    if "auto_checkpoints" in body.model_fields_set:
        changes["checkpoints"] = checkpoint_policy(body.auto_checkpoints)
    if "level" in body.timeline.model_fields_set:
        await engine.timeline.check_level(caller.team_id, body.timeline.level)
        await engine.timeline.before_level_change(sandbox_id)
        changes["timeline"] = body.timeline.level
    if changes:
        await engine.sandboxes.set_policy(caller.team_id, sandbox_id, **changes)
    if body.disk_mib is not None:  # This comes last, since it cannot be undone.
        await engine.sandboxes.grow_disk(caller.team_id, sandbox_id, body.disk_mib)
    return Sandbox.from_domain(await engine.sandboxes.get(caller.team_id, sandbox_id), engine, domain)


@router.delete("/v1/sandboxes/{id}", status_code=204)
async def delete_sandbox(sandbox_id: SandboxId, engine: EngineDep, caller: CallerDep) -> None:
    """Delete a sandbox, in any state."""
    await engine.sandboxes.kill(caller.team_id, sandbox_id)


@router.post("/v1/sandboxes/{id}/pause")
async def pause_sandbox(sandbox_id: SandboxId, engine: EngineDep, caller: CallerDep, domain: DomainDep) -> Sandbox:
    """Freeze a sandbox. Its memory stays on the host."""
    sandbox = await engine.sandboxes.pause(caller.team_id, sandbox_id)
    return Sandbox.from_domain(sandbox, engine, domain)


@router.post("/v1/sandboxes/{id}/suspend")
async def suspend_sandbox(
    sandbox_id: SandboxId, body: WithMemory, engine: EngineDep, caller: CallerDep, domain: DomainDep
) -> Sandbox:
    """Save a sandbox to disk, and end its VM."""
    sandbox = await engine.sandboxes.suspend(caller.team_id, sandbox_id, memory=body.memory)
    return Sandbox.from_domain(sandbox, engine, domain)


class Wake(WithMemory):
    """Says whether a sandbox wakes with its memory, and at which size."""

    vcpus: int | None = None
    """This and `memory_mib` can change only if the sandbox boots from its disk. Null keeps the current value."""
    memory_mib: int | None = None


@router.post("/v1/sandboxes/{id}/wake")
async def wake_sandbox(
    sandbox_id: SandboxId, body: Wake, engine: EngineDep, caller: CallerDep, domain: DomainDep
) -> Sandbox:
    """Run a sandbox again. Without its memory, it boots from its disk."""
    size = SizeRequest(body.vcpus, body.memory_mib)
    sandbox = await engine.sandboxes.wake(caller.team_id, sandbox_id, memory=body.memory, size=size)
    return Sandbox.from_domain(sandbox, engine, domain)
