"""Creates a sandbox, from a warm VM if there is one, and otherwise by starting a new VM."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from hullbox.domain.cluster import PlacementRequest
from hullbox.domain.errors import (
    HullboxError,
    NoCapacityError,
    NoRoomForVmError,
    NotFoundError,
    QuotaError,
    UnavailableError,
    UnusableSnapshotError,
)
from hullbox.domain.sandboxes import sizes
from hullbox.domain.sandboxes.lifecycle import Intent, State
from hullbox.domain.sandboxes.machine import BuiltInDisk
from hullbox.domain.sandboxes.sandbox import Event, Sandbox, SandboxRequest, expiry, new_sandbox_id
from hullbox.domain.team import sandbox_usage
from hullbox.domain.templates.template import SandboxSource
from hullbox.domain.volume import Mount
from hullbox.engine.actions.notes import note_new_sandbox, storing_record_of
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress.service import EgressService
from hullbox.engine.guests.connections import GuestConnections
from hullbox.engine.guests.start_command import StartCommand
from hullbox.engine.pools.service import PoolService
from hullbox.engine.sandboxes.operations.delete import SandboxDeleter
from hullbox.engine.sandboxes.reconcile import Reconciler
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.teams import TeamService
from hullbox.engine.templates.built_in import BUILT_IN
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask

log = logging.getLogger(__name__)

# Without this pause, the rest of a claim would run before the reply to its create is sent.
_REPLY_FIRST_SECONDS = 0.001
_MAX_FIELD_CHARACTERS = 1000


class SandboxCreator:
    """Makes a sandbox's record and its VM. A create that fails leaves nothing behind."""

    def __init__(
        self,
        dependencies: EngineDependencies,
        records: SandboxRecords,
        deleter: SandboxDeleter,
        reconciler: Reconciler,
        guests: GuestConnections,
        start_command: StartCommand,
        egress: EgressService,
        pools: PoolService,
        teams: TeamService,
    ) -> None:
        self._coordinator = dependencies.coordinator
        self._workers = dependencies.workers
        self._storage = dependencies.snapshot_storage
        self._maintenance = dependencies.maintenance
        self._tasks = dependencies.tasks
        self._max_disk_mib = dependencies.settings.max_disk_mib
        self._records = records
        self._deleter = deleter
        self._reconciler = reconciler
        self._guests = guests
        self._start_command = start_command
        self._egress = egress
        self._pools = pools
        self._teams = teams

    async def create(
        self,
        team_id: str,
        request: SandboxRequest,
        source: SandboxSource,
        *,
        mounts: tuple[Mount, ...] = (),
        build_id: str | None = None,
        forked_from: str | None = None,
    ) -> Sandbox:
        """Return when the sandbox can run commands. Call this in a task that is not cancelled.

        A larger disk is only recorded as pending, for the caller to grow.
        """
        disk_mib = source.disk_mib
        if not disk_mib:
            disk_mib = (await _prepare(await self._workers.any(), source, memory=request.memory)).size_mib
        if request.disk_mib is not None:
            sizes.check_disk(disk_mib, request.disk_mib, self._max_disk_mib)
        if not build_id:  # A build has reserved its share of the quota already.
            await self._teams.check_room(team_id, sandbox_usage(source.machine.size, is_new=True))

        make_record = partial(_new_record, team_id, request, source, disk_mib, mounts, build_id)
        fields = {"template": _name_of(source)}
        if request.name:
            fields["name"] = request.name
        if forked_from:
            fields["forked_from"] = forked_from
        if request.mcp_servers:
            fields["mcp_servers"] = ", ".join(request.mcp_servers)[:_MAX_FIELD_CHARACTERS]

        if request.from_pool and not source.must_boot:
            sandbox = await self._from_pool(make_record, source, fields | {"pool": "hit"}, request.asked_at)
            if sandbox:
                note_new_sandbox(sandbox)
                log.info("Created sandbox %s from the pool of %s", sandbox.id, _name_of(source))
                return sandbox
        memory = request.memory and not source.must_boot
        sandbox = await self._from_new_vm(make_record, source, fields, request.asked_at, memory=memory)
        note_new_sandbox(sandbox)
        log.info("Created sandbox %s from %s", sandbox.id, _name_of(source))
        return sandbox

    async def _from_pool(
        self, make_record: Callable[[str], Sandbox], source: SandboxSource, fields: dict[str, str], asked_at: float
    ) -> Sandbox | None:
        """Take warm VMs until one of them works. Return None when the pool is empty."""
        while warm_vm := await self._pools.take(source):
            worker = await self._workers.get(warm_vm.worker)
            if worker is None:
                continue
            if not await worker.is_reachable():
                self._workers.schedule(warm_vm.worker, WorkerTask.RECONCILE)
                return None  # The next warm VM may be on that worker too.
            placement = self._storage.first_placement(worker, source.snapshot_id)
            sandbox = replace(make_record(warm_vm.id), intent=None, placement=placement)
            if claimed := await self._claim(sandbox, source, fields, worker, asked_at):
                return claimed
        return None

    async def _claim(
        self, sandbox: Sandbox, source: SandboxSource, fields: dict[str, str], worker: WorkerHandle, asked_at: float
    ) -> Sandbox | None:
        """Make a warm VM the sandbox, with one commit and no wait for the guest. Return None if that VM is gone."""
        try:
            async with AsyncExitStack() as lock:
                await lock.enter_async_context(self._coordinator.lock(sandbox.id))
                await lock.enter_async_context(self._guests.delaying(sandbox.id))
                self._maintenance.require_off()
                status = await worker.client.claim(sandbox.id, self._records.guest_identity(sandbox))
                if status.state != State.RUNNING:
                    raise NotFoundError("That warm VM has failed")
                sandbox = replace(sandbox, create_ms=_milliseconds_since(asked_at))
                with storing_record_of(sandbox) as action:
                    await self._records.store.add(sandbox, _created_event(sandbox, fields), action)
                finishing = self._tasks.start(self._finish_claim(lock.pop_all(), worker, sandbox.id, source))
        except Exception as error:
            try:
                await self._reconciler.reconcile_one(sandbox.id, worker)
            except Exception:
                self._records.reconcile_later(sandbox)
            if isinstance(error, NotFoundError):
                return None
            raise
        self._records.set_timers(sandbox)
        if self._coordinator.is_cluster:
            await asyncio.wait([finishing])  # They would not know to delay their connections.
        return sandbox

    async def _finish_claim(
        self, lock: AsyncExitStack, worker: WorkerHandle, sandbox_id: str, source: SandboxSource
    ) -> None:
        """Give the gateway the sandbox's policy, wait until the worker has thawed the VM, and release the lock."""
        async with lock:
            await asyncio.sleep(_REPLY_FIRST_SECONDS)
            await asyncio.gather(
                self._egress.update_gateway(worker, sandbox_id, source.source_id), worker.client.inspect(sandbox_id)
            )

    async def _from_new_vm(
        self,
        make_record: Callable[[str], Sandbox],
        source: SandboxSource,
        fields: dict[str, str],
        asked_at: float,
        *,
        memory: bool,
    ) -> Sandbox:
        async def start_on(worker: WorkerHandle) -> Sandbox:
            if source.snapshot_id is None:
                await _prepare(worker, source, memory=memory)
            # Each attempt has its own id, because a worker that has undone a create refuses that id for good.
            placement = self._storage.first_placement(worker, source.snapshot_id)
            sandbox = replace(make_record(new_sandbox_id()), placement=placement)
            return await self._start_vm(sandbox, source, fields, worker, asked_at, memory=memory)

        try:
            async with self._storage.in_use(source.snapshot_id):
                request = PlacementRequest(source.machine.size.memory_mib, source.snapshot_id, memory)
                return await self._workers.place(request, start_on)
        except UnusableSnapshotError as error:
            hint = " To boot its disk, create with `memory: false`." if memory else ""
            raise UnusableSnapshotError(f"The snapshot cannot be used: {error}. It is kept.{hint}") from None
        except QuotaError:
            raise
        except NoCapacityError as error:
            raise NoRoomForVmError(str(error)) from None

    async def _start_vm(
        self,
        sandbox: Sandbox,
        source: SandboxSource,
        fields: dict[str, str],
        worker: WorkerHandle,
        asked_at: float,
        *,
        memory: bool,
    ) -> Sandbox:
        """Store the intent to create, start the VM, and record the sandbox as running."""
        async with self._coordinator.lock(sandbox.id):
            try:
                await self._records.store.add(sandbox)
            except UnavailableError:
                self._records.reconcile_later(sandbox)  # The commit may have gone through.
                raise
            try:
                self._maintenance.require_off()
                identity = self._records.guest_identity(sandbox)
                status = await worker.client.start(
                    sandbox.id,
                    sandbox.machine,
                    identity,
                    source.snapshot_id,
                    memory,
                    resized=source.is_resized,
                    epoch=sandbox.placement.epoch,
                )
                await self._egress.update_gateway(worker, sandbox.id, source.source_id)
                if memory:
                    fields = fields | {"vmm_ms": f"{status.vmm_seconds * 1000:.1f}"}
                else:
                    await self._start_command.run(sandbox)
                now = datetime.now(UTC)
                expires_at = expiry(now, sandbox.policy.lifetime_seconds)
                running = replace(sandbox, intent=None, created_at=now, started_at=now, expires_at=expires_at)
                running = replace(running, create_ms=_milliseconds_since(asked_at))
                with storing_record_of(running) as action:
                    return await self._records.save(running, _created_event(running, fields), action)
            except Exception as error:
                log.warning("Sandbox %s was not created: %s", sandbox.id, error)
                with suppress(HullboxError):
                    await self._deleter.clean_up(sandbox, Intent.CREATE)
                raise


async def _prepare(worker: WorkerHandle, source: SandboxSource, *, memory: bool) -> BuiltInDisk:
    """Make the worker ready to start VMs from the source's built-in disk."""
    if source.is_resized:
        # The snapshot at another size is made when the VM starts, once the quota and the host have room for it.
        return await worker.prepare(BUILT_IN[source.template_id].machine, memory=False)
    return await worker.prepare(source.machine, memory=memory)


def _new_record(
    team_id: str,
    request: SandboxRequest,
    source: SandboxSource,
    disk_mib: int,
    mounts: tuple[Mount, ...],
    build_id: str | None,
    sandbox_id: str,
) -> Sandbox:
    now = datetime.now(UTC)
    return Sandbox(
        id=sandbox_id,
        name=request.name,
        team_id=team_id,
        template_id=source.template_id,
        template_name=source.name,
        machine=source.machine,
        disk_mib=disk_mib,
        pending_disk_mib=None if request.disk_mib == disk_mib else request.disk_mib,
        size_range=source.size_range,
        user=source.context.user,
        workdir=source.context.workdir,
        state=State.RUNNING,
        intent=Intent.CREATE,
        policy=request.policy,
        downtime=None,
        created_at=now,
        started_at=now,
        expires_at=expiry(now, request.policy.lifetime_seconds),
        metadata=request.metadata,
        env=source.context.env | request.env,
        access_token=f"{sandbox_id}.{secrets.token_hex(24)}",
        ingress=request.ingress,
        network=request.network,
        inherited_credentials=request.inherited_credentials,
        idempotency=request.idempotency,
        mounts=mounts,
        startup=source.startup,
        build_id=build_id,
        key_id=request.key_id,
        template_build_id=source.template_build_id,
    )


def _milliseconds_since(monotonic_time: float) -> float:
    return round((time.monotonic() - monotonic_time) * 1000, 1)


def _created_event(sandbox: Sandbox, fields: dict[str, str]) -> Event:
    return Event(sandbox.created_at, "info", "Sandbox created", fields, "created")


def _name_of(source: SandboxSource) -> str:
    return source.name or source.template_id
