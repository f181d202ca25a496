"""Describes a sandbox to clients, and holds the parts of requests that several routes share."""

from typing import Literal, cast

from hullbox.api.base_models import Reply, RequestBody, Time
from hullbox.domain.sandboxes import sandbox as core
from hullbox.domain.sandboxes.checkpoint import CheckpointPolicy
from hullbox.domain.sandboxes.lifecycle import Cause, Memory, OnTimeout, State
from hullbox.domain.timeline.entries import TimelineLevel
from hullbox.engine.engine import Engine

LiveState = Literal["running", "paused", "suspended"]


class AutoCheckpoints(RequestBody):
    """Says when a sandbox takes checkpoints by itself."""

    before_commands: bool = False
    """A checkpoint is taken before each command, terminal and cell of code. If that fails, so does the request."""
    interval_seconds: int | None = None
    """A checkpoint is taken this often, unless the sandbox has been idle since the last one."""
    keep: int = CheckpointPolicy.keep
    """This many automatic checkpoints are kept, besides those that have been given a name."""


def checkpoint_policy(given: AutoCheckpoints | None) -> CheckpointPolicy:
    return CheckpointPolicy(**given.model_dump()) if given else CheckpointPolicy()


class SandboxTimeline(RequestBody):
    """Says what a sandbox's timeline records."""

    level: TimelineLevel | None = None
    """This cannot record more than the team's level does. Null means the team's level."""


class Sandbox(Reply):
    """Describes a sandbox."""

    id: str
    name: str | None
    state: LiveState
    cause: Cause | None
    """This says why the sandbox is not running."""
    memory: Memory | None
    wakes_on_use: bool
    template_id: str
    template_name: str | None
    vcpus: int
    memory_mib: int
    disk_mib: int
    pending_disk_mib: int | None
    """The disk is being grown to this size, or will be when the sandbox wakes."""
    metadata: dict[str, str]
    volumes: dict[str, str]
    domain: str
    """The sandbox's ports are at `https://{port}-{id}.{domain}`."""
    private_ports: bool
    ports_token: str | None
    """Visitors of private ports must send this as `E2b-Traffic-Access-Token`. A viewer gets null."""
    on_timeout: OnTimeout
    idle_suspend_seconds: int
    auto_checkpoints: AutoCheckpoints
    last_checkpoint_id: str | None
    """This is the nearest checkpoint that the sandbox's present state descends from."""
    timeline: SandboxTimeline
    created_at: Time
    stopped_at: Time | None
    timeout_at: Time | None
    timeout_remaining_seconds: int | None
    """While the timeout is stopped, this is what the sandbox would have if woken now. Null means no timeout."""
    retained_until: Time | None

    @classmethod
    def from_domain(cls, sandbox: core.Sandbox, engine: Engine, domain: str) -> "Sandbox":
        downtime = None if sandbox.state == State.RUNNING else sandbox.downtime
        return cls(
            id=sandbox.id,
            name=sandbox.name,
            state=cast(LiveState, sandbox.state.value),
            cause=downtime.cause if downtime else None,
            memory=downtime.memory if downtime else None,
            wakes_on_use=sandbox.wakes_on_use,
            template_id=sandbox.template_id,
            template_name=sandbox.template_name or None,
            vcpus=sandbox.machine.size.vcpus,
            memory_mib=sandbox.machine.size.memory_mib,
            disk_mib=sandbox.disk_mib,
            pending_disk_mib=sandbox.pending_disk_mib,
            metadata=sandbox.metadata,
            volumes={mount.path: mount.name for mount in sandbox.mounts},
            domain=domain,
            private_ports=sandbox.ingress.token is not None,
            ports_token=sandbox.ingress.token or None,
            on_timeout=sandbox.policy.on_timeout,
            idle_suspend_seconds=engine.idle_controller.period_of(sandbox.policy),
            auto_checkpoints=AutoCheckpoints(**vars(sandbox.policy.checkpoints)),
            last_checkpoint_id=sandbox.last_checkpoint_id,
            timeline=SandboxTimeline(level=sandbox.policy.timeline),
            created_at=sandbox.created_at,
            stopped_at=downtime.since if downtime else None,
            timeout_at=sandbox.timeout_at,
            timeout_remaining_seconds=engine.sandboxes.seconds_until_timeout(sandbox),
            retained_until=sandbox.owner_pause.delete_at if sandbox.owner_pause else None,
        )


class WithMemory(RequestBody):
    """Says whether the sandbox's memory is included, or only its disk."""

    memory: bool = True
