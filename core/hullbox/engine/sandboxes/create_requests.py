"""Checks a request for a new sandbox, and finds the snapshot, volumes and network policy that it starts with."""

from contextlib import suppress
from dataclasses import replace

from hullbox.domain.errors import (
    ConflictError,
    ForbiddenError,
    HullboxError,
    InvalidError,
    KeyReusedError,
    NotFoundError,
    QuotaError,
    UnusableSnapshotError,
    VmError,
)
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.lifecycle import Intent
from hullbox.domain.sandboxes.sandbox import Idempotency, Sandbox, SandboxRequest
from hullbox.domain.sandboxes.sizes import SizeRequest
from hullbox.domain.templates.template import SandboxSource
from hullbox.engine import limits
from hullbox.engine.builds.size_snapshots import SizeSnapshots
from hullbox.engine.builds.snapshot_refresher import SnapshotRefresher
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress.service import EgressService
from hullbox.engine.sandboxes import key_limits
from hullbox.engine.sandboxes.names import SandboxNames
from hullbox.engine.sandboxes.operations.create import SandboxCreator
from hullbox.engine.sandboxes.operations.delete import SandboxDeleter
from hullbox.engine.sandboxes.operations.grow_disk import DiskGrower
from hullbox.engine.sandboxes.reconcile import Reconciler
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.sandboxes.sizing import SizeChooser
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.templates.service import TemplateService
from hullbox.engine.volumes.service import VolumeService


class CreateRequestHandler:
    """Turns a team's request into a call of `SandboxCreator`, which happens only once for an idempotency key."""

    def __init__(
        self,
        dependencies: EngineDependencies,
        *,
        records: SandboxRecords,
        state: StateChanger,
        names: SandboxNames,
        creator: SandboxCreator,
        deleter: SandboxDeleter,
        reconciler: Reconciler,
        disks: DiskGrower,
        sizes: SizeChooser,
        size_snapshots: SizeSnapshots,
        templates: TemplateService,
        refresher: SnapshotRefresher,
        volumes: VolumeService,
        egress: EgressService,
    ) -> None:
        self._tasks = dependencies.tasks
        self._coordinator = dependencies.coordinator
        self._max_lifetime_seconds = dependencies.settings.max_lifetime_seconds
        self._max_checkpoints = dependencies.settings.max_checkpoints
        self._store = records.store
        self._state = state
        self._names = names
        self._creator = creator
        self._deleter = deleter
        self._reconciler = reconciler
        self._disks = disks
        self._sizes = sizes
        self._size_snapshots = size_snapshots
        self._templates = templates
        self._refresher = refresher
        self._volumes = volumes
        self._egress = egress

    async def create(self, team_id: str, request: SandboxRequest) -> Sandbox:
        """Create a sandbox, and return when it can run commands.

        If the caller is cancelled, nobody learns the sandbox's id. It is then deleted, unless an idempotency key or a
        name can find it again.
        """
        limits.check_lifetime(request.policy.lifetime_seconds, self._max_lifetime_seconds)
        limits.check_policy(request.policy)
        request.policy.checkpoints.check(self._max_checkpoints)
        limits.check_metadata(request.metadata)
        if request.idempotency and request.scope.is_limited:
            request = replace(request, idempotency=request.idempotency.private_to(request.key_id))
        if request.idempotency:
            return await self._tasks.finish(self._create_once(team_id, request, request.idempotency))
        if request.name is not None:
            return await self._tasks.finish(self._create_with_name(team_id, request))
        return await self._tasks.finish(self._create(team_id, request), undo=lambda made: self._deleter.discard([made]))

    async def _create_once(self, team_id: str, request: SandboxRequest, idempotency: Idempotency) -> Sandbox:
        """Create a sandbox, unless an earlier request with the same idempotency key has."""
        async with self._coordinator.lock(f"create {team_id} {idempotency.key}"):
            earlier = await self._store.with_idempotency_key(team_id, idempotency.key)
            if earlier and earlier.intent == Intent.CREATE:  # That create was interrupted.
                await self._reconciler.reconcile_one(earlier.id)
                earlier = None
            if earlier is None:
                return await self._create_with_name(team_id, request)
        if earlier.idempotency != idempotency:
            raise KeyReusedError("This Idempotency-Key was used for a different request. Use a new key.")
        if not earlier.is_within(request.scope):
            raise ForbiddenError("The sandbox that was made with this Idempotency-Key is outside the key's limits now")
        if not earlier.is_visible:
            raise ConflictError(f"Sandbox {earlier.id}, made with this Idempotency-Key, has ended. Use a new key.")
        return earlier

    async def _create_with_name(self, team_id: str, request: SandboxRequest) -> Sandbox:
        async with self._names.reserve(team_id, request.name, request.scope):
            return await self._create(team_id, request)

    async def _create(self, team_id: str, request: SandboxRequest) -> Sandbox:
        source = await self._resolve_source(team_id, request)
        mounts = await self._volumes.mounts(team_id, request.mounts)
        network = _network_of_source(source) if request.inherit_network else request.network
        request = replace(request, network=await self._egress.accept(team_id, network))
        source = await self._with_size_snapshot(source)
        try:
            sandbox = await self._creator.create(team_id, request, source, mounts=mounts)
        except (NotFoundError, UnusableSnapshotError):
            # A rebuild may have replaced the template's snapshot just now. If not, a build's can be made again.
            if source.is_resized and source.snapshot_id:
                await self._size_snapshots.discard(source.snapshot_id)
            current = await self._with_size_snapshot(await self._resolve_source(team_id, request))
            if current.snapshot_id == source.snapshot_id:
                if current.tagged is None or current.tagged.build.is_snapshot or current.is_resized:
                    raise
                current = await self._refresher.refresh_now(current.tagged)
            sandbox = await self._creator.create(team_id, request, current, mounts=mounts)
        return await self._grow_new_disk(sandbox) if sandbox.pending_disk_mib else sandbox

    async def _with_size_snapshot(self, source: SandboxSource) -> SandboxSource:
        # The snapshot is made within the quota of the template's owner. If that has no room, the sandbox boots.
        with suppress(QuotaError):
            return await self._size_snapshots.with_snapshot(source)
        return source

    async def _grow_new_disk(self, sandbox: Sandbox) -> Sandbox:
        """Give a new sandbox the disk that was asked for, or else delete it."""
        try:
            async with self._state.locked(sandbox.team_id, sandbox.id) as current:
                grown = await self._disks.finish(current)
            if grown.disk_mib == sandbox.disk_mib:  # The reconciler has tried first, and failed.
                raise VmError("The sandbox's disk did not grow. Its log has the cause.")
        except HullboxError:
            with suppress(HullboxError):
                await self._deleter.kill(sandbox.team_id, sandbox.id)
            raise
        return grown

    async def _resolve_source(self, team_id: str, request: SandboxRequest) -> SandboxSource:
        source = await self._templates.resolve(team_id, request.template)
        key_limits.check_create(request, source)
        limits.check_env(source.context.env | request.env)
        is_snapshot = source.tagged is not None and source.tagged.build.is_snapshot
        if not request.memory and not is_snapshot:
            raise InvalidError("memory: false is only for a sandbox that is made from a snapshot")
        await self._refresher.refresh_if_outdated(source)
        size = SizeRequest(request.vcpus, request.memory_mib)
        return await self._sizes.for_create(team_id, source, size, memory=request.memory)


def _network_of_source(source: SandboxSource) -> NetworkPolicy:
    if source.tagged is None or not source.tagged.build.is_snapshot:
        raise InvalidError("inherit_network is only for a sandbox that is made from a snapshot")
    if source.tagged.build.source_network is None:
        raise InvalidError("That snapshot is from before snapshots kept their network rules. Give `network` instead.")
    return source.tagged.build.source_network
