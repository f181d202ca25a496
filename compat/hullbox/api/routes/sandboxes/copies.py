"""Serves the copies of a sandbox, which are forks and snapshots."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from hullbox.api.base_models import Reply, RequestBody
from hullbox.api.dependencies import CallerDep, DomainDep, EngineDep, SandboxId
from hullbox.api.errors import Error, error_body
from hullbox.api.request_checks import ApiRequest, ApiRoute
from hullbox.api.routes.sandboxes.models import Sandbox, WithMemory
from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes import sandbox as core
from hullbox.web.streaming import while_connected

router = APIRouter(tags=["Sandboxes"], route_class=ApiRoute)


class NewForks(RequestBody):
    """Says how many copies of a sandbox to make, and gives their timeout."""

    count: int = 1
    timeout_seconds: int | None = None
    checkpoint: str | None = None
    """The copies start from the checkpoint with this id or name. Null means the sandbox as it is now."""


class Forks(Reply):
    """Lists the copies that were made, and an error for each one that was not."""

    sandboxes: list[Sandbox]
    errors: list[Error]


@router.post("/v1/sandboxes/{id}/fork", status_code=201)
async def fork_sandbox(
    sandbox_id: SandboxId, request: ApiRequest, body: NewForks, engine: EngineDep, caller: CallerDep, domain: DomainDep
) -> Forks:
    """Copy a sandbox, memory included. Each copy succeeds or fails alone, and if all fail, so does this."""
    async with while_connected(request.receive):
        results = await engine.sandboxes.fork(
            caller.team_id, sandbox_id, body.count, body.timeout_seconds, body.checkpoint, key_id=request.key.id
        )
    forks = [Sandbox.from_domain(result, engine, domain) for result in results if isinstance(result, core.Sandbox)]
    failures = [result for result in results if isinstance(result, HullboxError)]
    if not forks:
        raise failures[0]
    return Forks(sandboxes=forks, errors=[error_body(failure) for failure in failures])


class NewSnapshot(WithMemory):
    """Describes a snapshot to take."""

    name: Annotated[str | None, Field(max_length=1024)] = None


class Snapshot(Reply):
    """Describes a snapshot that has been taken."""

    template: str
    """Give this as `template` to create a sandbox from the snapshot."""


@router.post("/v1/sandboxes/{id}/snapshots", status_code=201)
async def snapshot_sandbox(
    sandbox_id: SandboxId, request: ApiRequest, body: NewSnapshot, engine: EngineDep, caller: CallerDep
) -> Snapshot:
    """Save a sandbox as a template. One that is paused or suspended stays so."""
    snapshot = await engine.snapshots.create(
        caller.team_id, sandbox_id, body.name, memory=body.memory, allow_paused=True, key_id=request.key.id
    )
    return Snapshot(template=f"{snapshot.template.name or snapshot.template.id}:{snapshot.tag}")
