"""Serves a sandbox's checkpoints, and rolls a sandbox back to one."""

from typing import Annotated

from fastapi import APIRouter, Path

from hullbox.api.base_models import Reply, RequestBody, Time
from hullbox.api.dependencies import CallerDep, DomainDep, EngineDep, SandboxId
from hullbox.api.request_checks import ApiRoute
from hullbox.api.routes.sandboxes.models import Sandbox
from hullbox.domain.sandboxes import checkpoint as core

router = APIRouter(tags=["Checkpoints"], route_class=ApiRoute)

IdOrName = Annotated[str, Path(alias="checkpoint", description="This is the checkpoint's id or its name.")]


class Checkpoint(Reply):
    """Describes an earlier state of a sandbox, to which it can be rolled back."""

    id: str
    name: str | None
    trigger: core.Trigger
    parent_id: str | None
    """This is the nearest checkpoint that this one descends from. With rollbacks, checkpoints form a tree."""
    created_at: Time
    memory: bool
    """This is false if the sandbox was suspended without its memory. A rollback then boots from the disk."""

    @classmethod
    def from_domain(cls, checkpoint: core.Checkpoint) -> "Checkpoint":
        return cls(**vars(checkpoint), memory=checkpoint.has_memory)


class NewCheckpoint(RequestBody):
    """Describes a checkpoint to take."""

    name: str | None = None
    """A name is unique among the sandbox's checkpoints, and works wherever the id does."""


@router.post("/v1/sandboxes/{id}/checkpoints", status_code=201)
async def create_checkpoint(
    sandbox_id: SandboxId, body: NewCheckpoint, engine: EngineDep, caller: CallerDep
) -> Checkpoint:
    """Save a sandbox's memory, processes and disk as a checkpoint. One that is paused or suspended stays so."""
    return Checkpoint.from_domain(await engine.checkpoints.create(caller.team_id, sandbox_id, body.name))


class Checkpoints(Reply):
    """Lists all of a sandbox's checkpoints."""

    checkpoints: list[Checkpoint]


@router.get("/v1/sandboxes/{id}/checkpoints")
async def list_checkpoints(sandbox_id: SandboxId, engine: EngineDep, caller: CallerDep) -> Checkpoints:
    """List a sandbox's checkpoints, oldest first."""
    checkpoints = await engine.checkpoints.find(caller.team_id, sandbox_id)
    return Checkpoints(checkpoints=list(map(Checkpoint.from_domain, checkpoints)))


@router.get("/v1/sandboxes/{id}/checkpoints/{checkpoint}")
async def get_checkpoint(
    sandbox_id: SandboxId, id_or_name: IdOrName, engine: EngineDep, caller: CallerDep
) -> Checkpoint:
    """Show a checkpoint."""
    return Checkpoint.from_domain(await engine.checkpoints.get(caller.team_id, sandbox_id, id_or_name))


class CheckpointChanges(RequestBody):
    """Gives a checkpoint another name."""

    name: str | None
    """Null takes the name away."""


@router.patch("/v1/sandboxes/{id}/checkpoints/{checkpoint}")
async def rename_checkpoint(
    sandbox_id: SandboxId, id_or_name: IdOrName, body: CheckpointChanges, engine: EngineDep, caller: CallerDep
) -> Checkpoint:
    """Name a checkpoint. An automatic checkpoint that has a name is kept until it is deleted."""
    return Checkpoint.from_domain(await engine.checkpoints.rename(caller.team_id, sandbox_id, id_or_name, body.name))


@router.delete("/v1/sandboxes/{id}/checkpoints/{checkpoint}", status_code=204)
async def delete_checkpoint(sandbox_id: SandboxId, id_or_name: IdOrName, engine: EngineDep, caller: CallerDep) -> None:
    """Delete a checkpoint. The sandbox and its other checkpoints are not affected."""
    await engine.checkpoints.delete(caller.team_id, sandbox_id, id_or_name)


class Rollback(RequestBody):
    """Names the checkpoint to roll back to."""

    checkpoint: str
    """This is the checkpoint's id or its name."""


@router.post("/v1/sandboxes/{id}/rollback")
async def roll_back_sandbox(
    sandbox_id: SandboxId, body: Rollback, engine: EngineDep, caller: CallerDep, domain: DomainDep
) -> Sandbox:
    """Put a checkpoint's memory, processes and disk back in place. The sandbox runs when this answers.

    Its id, tokens, metadata, timeout, network policy, credentials, volumes and other checkpoints stay as they are.
    """
    sandbox = await engine.checkpoints.roll_back(caller.team_id, sandbox_id, body.checkpoint)
    return Sandbox.from_domain(sandbox, engine, domain)
