"""Makes a sandbox's record, and has it started."""

import logging
import secrets
from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.cluster import PlacementRequest
from hullbox.domain.errors import NoCapacityError, NoRoomForVmError, QuotaError, UnusableSnapshotError
from hullbox.domain.lifecycle import Intent, State
from hullbox.domain.sandbox import Event, Sandbox, SandboxRequest, expiry, new_sandbox_id
from hullbox.domain.team import sandbox_usage
from hullbox.domain.template import SandboxSource
from hullbox.domain.volume import Mount
from hullbox.engine.pools.service import PoolService
from hullbox.engine.sandboxes.lifecycle import Lifecycle
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.teams import TeamService
from hullbox.engine.workers.directory import WorkerDirectory, WorkerHandle, WorkerTask

log = logging.getLogger(__name__)


class SandboxCreator:
    def __init__(
        self,
        nodes: WorkerDirectory,
        lifecycle: Lifecycle,
        saved: SnapshotService,
        pools: PoolService,
        teams: TeamService,
    ) -> None:
        self._teams = teams
        self._lifecycle = lifecycle
        self._nodes = nodes
        self._saved = saved
        self._pools = pools

    async def create(
        self,
        team_id: str,
        request: SandboxRequest,
        origin: SandboxSource,
        *,
        mounts: tuple[Mount, ...] = (),
        build_id: str | None = None,
        **noted: str,
    ) -> Sandbox:
        """Call it in a task that is not cancelled."""
        disk_mib = (
            origin.disk_mib or (await (await self._nodes.any()).prepare(origin.machine, memory=request.memory)).size_mib
        )
        if not build_id:
            await self._teams.check_room(team_id, sandbox_usage(origin.machine.size, is_new=True))
        spare = await self._pools.take(origin) if request.from_pool else None
        sandbox_id, now, name = (
            spare.id if spare else new_sandbox_id(),
            datetime.now(UTC),
            origin.name or origin.template_id,
        )
        sandbox = Sandbox(
            id=sandbox_id,
            team_id=team_id,
            template_id=origin.template_id,
            template_name=origin.name,
            machine=origin.machine,
            disk_mib=disk_mib,
            user=origin.context.user,
            workdir=origin.context.workdir,
            state=State.RUNNING,
            intent=Intent.CREATE,
            policy=request.policy,
            downtime=None,
            created_at=now,
            started_at=now,
            expires_at=expiry(now, request.policy.lifetime_seconds),
            metadata=request.metadata,
            env={**origin.context.env, **request.env},
            access_token=_token_for(sandbox_id),
            ingress=request.ingress,
            network=request.network,
            inherited_credentials=request.inherited_credentials,
            idempotency=request.idempotency,
            mounts=mounts,
            startup=origin.startup,
            build_id=build_id,
        )
        event = Event(now, "info", "Sandbox created", {"template": name, **noted}, "created")
        if spare:
            node, hit = await self._nodes.of(spare.worker), replace(event, fields=event.fields | {"pool": "hit"})
            if node and not await node.answers():
                self._nodes.ring(spare.worker, WorkerTask.RECONCILE)
                request = replace(request, from_pool=False)  # The next spare VM may be there too.
            elif node and (claimed := await self._lifecycle.claim(sandbox, origin, hit, node)):
                log.info("Created sandbox %s from the pool of %s", sandbox_id, name)
                return claimed
            return await self.create(team_id, request, origin, mounts=mounts)
        memory = request.memory and (origin.tagged is None or origin.tagged.build.memory_id is not None)

        async def create_on(node: WorkerHandle) -> Sandbox:
            if origin.snapshot_id is None:
                await node.prepare(origin.machine, memory=memory)
            # Each attempt has an id of its own, since a worker that has undone one refuses that id for good.
            own = replace(sandbox, id=(own_id := new_sandbox_id()), access_token=_token_for(own_id))
            return await self._lifecycle.create(own, origin, memory, event, node)

        try:
            with self._saved.pinned(origin.snapshot_id):
                need = PlacementRequest(origin.machine.size.memory_mib, origin.snapshot_id, memory)
                sandbox = await self._nodes.placing(need, create_on)
        except UnusableSnapshotError as error:
            hint = " To boot its disk, create with `memory: false`." if memory else ""
            raise UnusableSnapshotError(f"The snapshot cannot be used: {error}. It is kept.{hint}") from None
        except QuotaError:
            raise
        except NoCapacityError as error:
            raise NoRoomForVmError(str(error)) from None
        log.info("Created sandbox %s from %s", sandbox.id, name)
        return sandbox


def _token_for(sandbox_id: str) -> str:
    return f"{sandbox_id}.{secrets.token_hex(24)}"
