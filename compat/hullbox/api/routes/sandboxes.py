"""Sandboxes, from creating to deleting."""

import secrets
from typing import Annotated, Literal, cast

from pydantic import Field

from hullbox.api.errors import Error, explained
from hullbox.api.operations import Body, Call, Operations, Query, Reply, Time
from hullbox.api.routes.events import LogEntry
from hullbox.api.routes.network import NewPolicy
from hullbox.domain import sandbox as core
from hullbox.domain.egress import NetworkPolicy
from hullbox.domain.errors import HullboxError, InvalidError
from hullbox.domain.lifecycle import Cause, LifecyclePolicy, Memory, OnTimeout, State
from hullbox.web import paging

api = Operations("Sandboxes")
_FILTER = "metadata."
_MAX_FILTERS = 100
LiveState = Literal["running", "paused", "suspended"]
Seconds = int | None


class Sandbox(Reply):
    id: str
    state: LiveState
    cause: Cause | None
    """Why it is not running."""
    memory: Memory | None
    wakes_on_use: bool
    template_id: str
    template_name: str | None
    vcpus: int
    memory_mib: int
    disk_mib: int
    metadata: dict[str, str]
    volumes: dict[str, str]
    domain: str
    """Its ports are at `https://{port}-{id}.{domain}`."""
    ports_token: str | None
    """What visitors of private ports send as `E2b-Traffic-Access-Token`."""
    on_timeout: OnTimeout
    idle_suspend_seconds: int
    created_at: Time
    stopped_at: Time | None
    timeout_at: Time | None
    retained_until: Time | None

    @classmethod
    def of(cls, call: Call, sandbox: core.Sandbox) -> "Sandbox":
        rest = None if sandbox.state == State.RUNNING else sandbox.downtime
        return cls(
            id=sandbox.id,
            state=cast(LiveState, sandbox.state.value),
            cause=rest.cause if rest else None,
            memory=rest.memory if rest else None,
            wakes_on_use=sandbox.wakes_on_use,
            template_id=sandbox.template_id,
            template_name=sandbox.template_name or None,
            vcpus=sandbox.machine.size.vcpus,
            memory_mib=sandbox.machine.size.memory_mib,
            disk_mib=sandbox.disk_mib,
            metadata=sandbox.metadata,
            volumes={mount.path: mount.name for mount in sandbox.mounts},
            domain=call.domain,
            ports_token=sandbox.ingress.token,
            on_timeout=sandbox.policy.on_timeout,
            idle_suspend_seconds=call.engine.idleness.period_of(sandbox.policy),
            created_at=sandbox.created_at,
            stopped_at=rest.since if rest else None,
            timeout_at=sandbox.timeout_at,
            retained_until=sandbox.owner_pause.delete_at if sandbox.owner_pause else None,
        )


class NewSandbox(Body):
    template: Annotated[str, Field(max_length=1024)] = "base"
    """A template's or a snapshot's name or id."""
    timeout_seconds: Seconds = None
    """Null is no limit."""
    on_timeout: OnTimeout = OnTimeout.DELETE
    idle_suspend_seconds: Seconds = None
    """0 is never, and null the server's setting."""
    metadata: dict[str, str] = Field(default_factory=dict)
    env: dict[str, str] = Field(default_factory=dict)
    network: NewPolicy | None = None
    volumes: dict[str, str] = Field(default_factory=dict)
    """Volumes' names, by the path at which each is mounted."""
    private_ports: bool = False
    memory: bool = True
    """With false, a snapshot boots from its disk."""


@api("POST /v1/sandboxes", 201, headers=("Idempotency-Key",))
async def create_sandbox(call: Call, body: NewSandbox) -> Sandbox:
    """Create a sandbox. It can run commands when this answers."""
    request = core.SandboxRequest(
        body.template,
        LifecyclePolicy(body.timeout_seconds, body.on_timeout, idle_seconds=body.idle_suspend_seconds),
        body.metadata,
        body.env,
        core.Ingress(token=secrets.token_hex(32) if body.private_ports else None),
        body.network.replacing(NetworkPolicy()) if body.network else NetworkPolicy(),
        idempotency=call.idempotency(body),
        memory=body.memory,
        mounts=tuple(body.volumes.items()),
    )
    return Sandbox.of(call, await call.engine.sandboxes.create(call.team_id, request))


class Filter(paging.Cursor):
    state: LiveState | None = None
    template: str | None = None


class SandboxPage(Reply):
    sandboxes: list[Sandbox]
    next: str | None


@api("GET /v1/sandboxes", prefixes=(_FILTER,))
async def list_sandboxes(call: Call, query: Filter) -> SandboxPage:
    """List the team's sandboxes. The last started come first. Each `metadata.KEY=VALUE` in the query filters too."""
    given = call.request.query_params.items()
    if (
        len(metadata := {name.removeprefix(_FILTER): text for name, text in given if name.startswith(_FILTER)})
        > _MAX_FILTERS
    ):
        raise InvalidError(f"A query may filter by {_MAX_FILTERS} metadata entries")
    state, after = State(query.state) if query.state else None, query.position(core.SANDBOX_ID)
    wanted = core.SandboxQuery(query.limit + 1, metadata, query.template, state=state, after=after)
    page = (found := await call.engine.sandboxes.find(call.team_id, wanted))[: query.limit]
    following = paging.token(page[-1].started_at, page[-1].id) if len(found) > len(page) else None
    return SandboxPage(sandboxes=[Sandbox.of(call, one) for one in page], next=following)


@api("GET /v1/sandboxes/{id}")
async def get_sandbox(call: Call) -> Sandbox:
    """Show a sandbox."""
    return Sandbox.of(call, await call.engine.sandboxes.get(*call.sandbox))


class SandboxChanges(Body):
    timeout_seconds: Seconds = None
    """From now. Null is no limit."""
    idle_suspend_seconds: Seconds = None


@api("PATCH /v1/sandboxes/{id}")
async def change_sandbox(call: Call, body: SandboxChanges) -> Sandbox:
    """Set a sandbox's timeout or idle period. What is left out stays."""
    names = {"timeout_seconds": "lifetime_seconds", "idle_suspend_seconds": "idle_seconds"}
    if not (changes := {names[name]: getattr(body, name) for name in body.model_fields_set}):
        return await get_sandbox(call)
    return Sandbox.of(call, await call.engine.sandboxes.set_policy(*call.sandbox, **changes))


@api("DELETE /v1/sandboxes/{id}", 204)
async def delete_sandbox(call: Call) -> None:
    """Delete a sandbox, in any state."""
    await call.engine.sandboxes.kill(*call.sandbox)


class WithMemory(Body):
    memory: bool = True


@api("POST /v1/sandboxes/{id}/pause")
async def pause_sandbox(call: Call) -> Sandbox:
    """Freeze a sandbox. Its memory stays on the host."""
    return Sandbox.of(call, await call.engine.sandboxes.pause(*call.sandbox))


@api("POST /v1/sandboxes/{id}/suspend")
async def suspend_sandbox(call: Call, body: WithMemory) -> Sandbox:
    """Save a sandbox to disk, and end its VM."""
    return Sandbox.of(call, await call.engine.sandboxes.suspend(*call.sandbox, memory=body.memory))


@api("POST /v1/sandboxes/{id}/wake")
async def wake_sandbox(call: Call, body: WithMemory) -> Sandbox:
    """Run a sandbox again. Without its memory, it boots from its disk."""
    return Sandbox.of(call, await call.engine.sandboxes.wake(*call.sandbox, memory=body.memory))


class NewForks(Body):
    count: int = 1
    timeout_seconds: Seconds = None


class Forks(Reply):
    sandboxes: list[Sandbox]
    errors: list[Error]


@api("POST /v1/sandboxes/{id}/fork", 201)
async def fork_sandbox(call: Call, body: NewForks) -> Forks:
    """Copy a running sandbox, memory included. Each copy succeeds or fails alone, and if all fail, so does this."""
    forks = await call.engine.sandboxes.fork(*call.sandbox, body.count, body.timeout_seconds)
    made = [Sandbox.of(call, fork) for fork in forks if isinstance(fork, core.Sandbox)]
    failures = [fork for fork in forks if isinstance(fork, HullboxError)]
    if not made:
        raise failures[0]
    return Forks(sandboxes=made, errors=[explained(failure)[1] for failure in failures])


class NewSnapshot(WithMemory):
    name: Annotated[str | None, Field(max_length=1024)] = None


class Snapshot(Reply):
    template: str
    """What to create a sandbox from."""


@api("POST /v1/sandboxes/{id}/snapshots", 201)
async def snapshot_sandbox(call: Call, body: NewSnapshot) -> Snapshot:
    """Save a running sandbox as a template."""
    made = await call.engine.snapshots.create(*call.sandbox, body.name, memory=body.memory)
    return Snapshot(template=f"{made.template.name or made.template.id}:{made.tag}")


class Log(Reply):
    entries: list[LogEntry]


@api("GET /v1/sandboxes/{id}/logs")
async def get_sandbox_log(call: Call) -> Log:
    """Show what has happened to a sandbox, also a deleted one. While it runs, its commands are there too."""
    return Log(entries=[LogEntry(**vars(event)) for event in await call.engine.sandboxes.log(*call.sandbox)])


class Window(Query):
    seconds: Annotated[int, Field(ge=0, le=2 * 86400)] = 3600
    """How far back to go. 0 takes one sample now."""


class MetricSample(Reply):
    at: Time
    cpu_percent: float
    memory_used_bytes: int
    memory_total_bytes: int
    disk_used_bytes: int
    disk_total_bytes: int


class Metrics(Reply):
    samples: list[MetricSample]


@api("GET /v1/sandboxes/{id}/metrics")
async def get_sandbox_metrics(call: Call, query: Window) -> Metrics:
    """Show a sandbox's use of CPU, memory and disk, as its guest reports it. A paused one has its earlier samples."""
    sandbox = await call.engine.sandboxes.get(*call.sandbox)
    if query.seconds:
        samples = await call.engine.guest_history.samples(sandbox)
    else:
        current = await call.engine.guest_history.sample_now(sandbox)
        samples = [current] if current else []
    return Metrics(
        samples=[
            MetricSample(
                at=one.at,
                cpu_percent=one.cpu_percent,
                memory_used_bytes=one.memory_used,
                memory_total_bytes=one.memory_total,
                disk_used_bytes=one.disk_used,
                disk_total_bytes=one.disk_total,
            )
            for one in samples
            if samples[-1].unix_seconds - one.unix_seconds <= query.seconds
        ]
    )
