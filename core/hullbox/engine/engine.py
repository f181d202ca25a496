"""Puts the engine's services together, and runs their controllers."""

from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Literal

from hullbox.config.layout import Layout
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.templates.template import SandboxSource
from hullbox.engine.actions.service import ActionLog
from hullbox.engine.builds.dependencies import BuildDependencies
from hullbox.engine.builds.sandboxes import BuildSandboxes
from hullbox.engine.builds.service import BuildService
from hullbox.engine.builds.size_snapshots import SizeSnapshots
from hullbox.engine.builds.snapshot_refresher import SnapshotRefresher
from hullbox.engine.builds.uploads import UploadCache
from hullbox.engine.checkpoints.changes import ChangeService
from hullbox.engine.checkpoints.intervals import IntervalController
from hullbox.engine.checkpoints.rollback import SandboxRollback
from hullbox.engine.checkpoints.service import CheckpointService
from hullbox.engine.coordinator import Topic
from hullbox.engine.credentials.keyring import Keyring
from hullbox.engine.credentials.service import CredentialService
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.disk_usage import DiskUsage
from hullbox.engine.egress.audit import AuditLog
from hullbox.engine.egress.host_services import HostServiceRegistry
from hullbox.engine.egress.proxies import ProxyService
from hullbox.engine.egress.service import EgressService
from hullbox.engine.event_history import EventHistory
from hullbox.engine.events import EventFeed
from hullbox.engine.guests.connections import GuestConnections
from hullbox.engine.guests.history import GuestHistory
from hullbox.engine.guests.start_command import StartCommand
from hullbox.engine.guests.terminals import TerminalConnections
from hullbox.engine.idempotency import KeyedRequests
from hullbox.engine.identity.service import TokenIssuer
from hullbox.engine.metering.service import UPKEEP_SECONDS, MeteringService
from hullbox.engine.pools.refill import PoolRefiller
from hullbox.engine.pools.service import PoolService
from hullbox.engine.pools.table import PoolTable
from hullbox.engine.sandboxes.clock_steps import ClockStepCorrector
from hullbox.engine.sandboxes.create_requests import CreateRequestHandler
from hullbox.engine.sandboxes.drain import Drainer, DrainResult
from hullbox.engine.sandboxes.expiry import ExpiryController
from hullbox.engine.sandboxes.idle import IdleController
from hullbox.engine.sandboxes.memory_pressure import MemoryPressureController
from hullbox.engine.sandboxes.names import SandboxNames
from hullbox.engine.sandboxes.operations.create import SandboxCreator
from hullbox.engine.sandboxes.operations.delete import SandboxDeleter
from hullbox.engine.sandboxes.operations.fork import SandboxForker
from hullbox.engine.sandboxes.operations.grow_disk import DiskGrower
from hullbox.engine.sandboxes.operations.suspend import SandboxSuspender
from hullbox.engine.sandboxes.operations.update import SandboxUpdater
from hullbox.engine.sandboxes.operations.wake import SandboxWaker
from hullbox.engine.sandboxes.reconcile import Reconciler
from hullbox.engine.sandboxes.records import ExtraEnv, SandboxRecords
from hullbox.engine.sandboxes.service import SandboxService
from hullbox.engine.sandboxes.sizing import SizeChooser
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.snapshots.backups import BackupService
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.snapshots.user_snapshots import UserSnapshots
from hullbox.engine.teams import TeamService
from hullbox.engine.templates.service import TemplateService
from hullbox.engine.timeline.service import TimelineService
from hullbox.engine.volumes.service import VolumeService
from hullbox.engine.webhooks.dispatcher import WebhookDispatcher
from hullbox.engine.webhooks.sender import WebhookSender
from hullbox.engine.webhooks.service import WebhookService
from hullbox.engine.workers.directory import WorkerTask
from hullbox.engine.workers.history import SAMPLE_SECONDS, CapacityHistory
from hullbox.engine.workers.monitor import WorkerTasks
from hullbox.store.builds import BuildStore
from hullbox.store.events.history import LifecycleEventStore
from hullbox.store.guest_history import GuestHistoryStore
from hullbox.store.inventory import InventoryStore
from hullbox.store.network.audit import AuditStore
from hullbox.store.network.credentials import CredentialStore
from hullbox.store.network.proxy_passwords import ProxyPasswordStore
from hullbox.store.network.services import HostServiceStore
from hullbox.store.network.signing_keys import SigningKeyStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.size_snapshots import SizeSnapshotStore
from hullbox.store.tags import TagStore
from hullbox.store.teams import TeamStore
from hullbox.store.templates import TemplateStore
from hullbox.store.volumes import VolumeStore
from hullbox.tasks.controllers import Controllers
from hullbox.tasks.timer import WakeupTimer

PURGE_INTERVAL_SECONDS = 3600
_KEEP_ENDED_SANDBOXES = timedelta(days=7)
_CLOSE_TIMEOUT_SECONDS = 20


class Engine(ABC):
    """Holds the services that front ends call, as its public attributes.

    `LocalEngine` and `ClusterEngine` supply the dependencies, and each knows how to start.
    """

    def __init__(self, dependencies: EngineDependencies, extra_env: ExtraEnv, webhook_sender: WebhookSender) -> None:
        self._dependencies = dependencies
        self._controllers = Controllers()
        self._purge_timer = WakeupTimer()
        self._phase: Literal["starting", "serving", "stopping"] = "starting"

        settings = dependencies.settings
        database = dependencies.database
        coordinator = dependencies.coordinator
        workers = dependencies.workers
        tasks = dependencies.tasks
        self.siblings = dependencies.siblings
        self._store = SandboxStore(database)
        team_store = TeamStore(database)
        template_store = TemplateStore(database)
        size_snapshot_store = SizeSnapshotStore(database)
        credential_store = CredentialStore(database)
        keyring = Keyring(Layout(settings.data_dir).keyring)

        # These services need no operation on sandboxes.
        self.teams = TeamService(team_store, coordinator)
        self.events = EventFeed(self._store, coordinator)
        self.event_history = EventHistory(LifecycleEventStore(database), self._store, settings)
        self.webhooks = WebhookService(dependencies, keyring, webhook_sender)
        self._dispatcher = WebhookDispatcher(dependencies, keyring, webhook_sender)
        self._store.on_delivery_queued = partial(coordinator.notify, Topic.DELIVERY_DUE)
        audit_store = AuditStore(database)
        self.audit = AuditLog(dependencies, audit_store)
        self.volumes = VolumeService(dependencies, VolumeStore(database), self._store)
        self.guests = GuestConnections(workers, coordinator, self._store, self._wake_for_connection)
        self.terminals = TerminalConnections(coordinator)
        self.guest_history = GuestHistory(GuestHistoryStore(database), self.guests, workers)
        self.tags = TagStore(database)
        self.metering = MeteringService(dependencies)
        self.keyed_requests = KeyedRequests(dependencies)
        self.actions = ActionLog(dependencies)
        self.count_by_team_and_state = self._store.count_by_team_and_state
        self.workers = workers.statuses
        self.worker_measures = workers.measures
        self.capacity_history = CapacityHistory(workers)
        self.counters = dependencies.counters
        self.identity = TokenIssuer(dependencies, SigningKeyStore(database), keyring)
        self._proxies = ProxyService(dependencies, ProxyPasswordStore(database), keyring)
        egress = EgressService(dependencies, self._store, credential_store, keyring, self._proxies, self.identity)
        self.host_services = HostServiceRegistry(dependencies, HostServiceStore(database), egress)
        self.rotate_signing_key = egress.rotate_signing_key
        pool_table = PoolTable(settings, template_store, size_snapshot_store)
        self._pool_refiller = PoolRefiller(dependencies, pool_table, self._with_size_snapshot)
        self.pools = PoolService(dependencies, pool_table, self._pool_refiller)

        # Each operation on sandboxes builds on those before it.
        set_timers = self.siblings.tell_first("set a sandbox's timers", self._set_timers)
        records = SandboxRecords(dependencies, self._store, extra_env, set_timers)
        start_command = StartCommand(self.guests, self._store, settings.boot_timeout_seconds)
        deleter = SandboxDeleter(dependencies, records, self.guests, egress, self._on_sandbox_deleted)
        state = StateChanger(dependencies, records, self.guests, egress, deleter)
        suspender = SandboxSuspender(dependencies.snapshot_storage, records, state, self.guest_history)
        disks = DiskGrower(records, settings.max_disk_mib)
        self._waker = SandboxWaker(dependencies, records, state, suspender, start_command, disks)
        self._reconciler = Reconciler(dependencies, self._store, state, deleter, disks)
        self._clock_steps = ClockStepCorrector(records)
        self._forget_deadline = self.siblings.tell_first("forget a deadline", self._clock_steps.forget)
        self._expiry = ExpiryController(self._store, state, suspender, deleter, self._clock_steps, tasks)
        self.idle_controller = IdleController(dependencies, self._store, state, suspender)
        memory_pressure = MemoryPressureController(self._store, state, suspender, self.idle_controller, tasks)
        self._drainer = Drainer(dependencies.maintenance, self._store, state, suspender, self._pool_refiller)
        creator = SandboxCreator(
            dependencies, records, deleter, self._reconciler, self.guests, start_command, egress, self.pools, self.teams
        )

        self._snapshot_service = snapshots = SnapshotService(dependencies, records, state, self._waker)
        rollback = SandboxRollback(dependencies, records, state, self._waker, start_command, disks, self.teams)
        self.checkpoints = CheckpointService(dependencies, records, state, snapshots, rollback, self.teams)
        self.changes = ChangeService(dependencies, records, state, snapshots, self.checkpoints, template_store)
        self.backups = BackupService(dependencies, records, state, snapshots)
        self._intervals = IntervalController(dependencies, self._store, state, self.checkpoints)

        # Templates are built in sandboxes, and are stored as snapshots of them.
        self.templates = TemplateService(template_store, team_store, snapshots)
        self.snapshots = UserSnapshots(template_store, self.templates, snapshots, tasks)
        build_dependencies = BuildDependencies(
            settings=settings,
            store=BuildStore(database),
            templates=self.templates,
            snapshots=snapshots,
            sandboxes=BuildSandboxes(dependencies, records, creator, deleter, self.guests, snapshots, disks),
            uploads=UploadCache(settings),
            workers=workers,
        )
        self.builds = BuildService(dependencies, build_dependencies, template_store, self._store, self.teams)
        self._refresher = SnapshotRefresher(dependencies, template_store, build_dependencies.sandboxes)
        self._size_snapshots = SizeSnapshots(
            dependencies, size_snapshot_store, build_dependencies.sandboxes, pool_table.sizes_with_minimum
        )
        self.disk_usage = DiskUsage(dependencies, InventoryStore(database), snapshots, build_dependencies.uploads)

        reencrypt_others = [self.webhooks.reencrypt, self.identity.reencrypt, self._proxies.reencrypt]
        self.credentials = CredentialService(dependencies, credential_store, keyring, egress, records, reencrypt_others)
        names = SandboxNames(dependencies.coordinator, self._store, self._reconciler)
        sizes = SizeChooser(self.teams)
        create_requests = CreateRequestHandler(
            dependencies,
            records=records,
            state=state,
            names=names,
            creator=creator,
            deleter=deleter,
            reconciler=self._reconciler,
            disks=disks,
            sizes=sizes,
            size_snapshots=self._size_snapshots,
            templates=self.templates,
            refresher=self._refresher,
            volumes=self.volumes,
            egress=egress,
        )
        self.sandboxes = SandboxService(
            dependencies,
            records=records,
            state=state,
            names=names,
            create_requests=create_requests,
            suspender=suspender,
            waker=self._waker,
            forker=SandboxForker(records, snapshots, self.checkpoints, creator, egress),
            updater=SandboxUpdater(records, egress, self.audit, settings.max_lifetime_seconds),
            disks=disks,
            sizes=sizes,
            deleter=deleter,
            guests=self.guests,
            history=self.guest_history,
            templates=self.templates,
        )
        self.timeline = TimelineService(
            dependencies,
            self._store,
            self.guests,
            credential_values=egress.credential_values,
            collect_audit=self.audit.collect_latest,
            idle_period_of=self.idle_controller.period_of,
        )
        self.recorder = self.timeline.recorder
        audit_store.on_timeline_entries = self.timeline.note_stored
        self.credentials.before_losing_value = self.timeline.store_recorded
        self._worker_tasks: WorkerTasks = {
            # This is first, so that a VM which has outlasted the server is counted before anything changes it.
            WorkerTask.CONFIRM_VMS: self.metering.sampler.confirm_vms,
            WorkerTask.COLLECT_TRAFFIC: self.metering.sampler.collect_traffic,
            WorkerTask.RECONCILE: self._reconciler.reconcile,
            WorkerTask.SEND_GRANTS: egress.resend_grants,
            WorkerTask.RENEW_TOKENS: egress.renew_tokens,
            WorkerTask.COLLECT_AUDIT: self.audit.collect,
            WorkerTask.SUSPEND_IDLE: self.idle_controller.suspend_idle,
            WorkerTask.TAKE_CHECKPOINTS: self._intervals.take_due,
            WorkerTask.RELIEVE_MEMORY: memory_pressure.relieve,
            WorkerTask.CHECK_WARM_VMS: self._pool_refiller.remove_dead_vms,
        }

    @property
    def why_unready(self) -> str | None:
        """Return the reason why requests should not be sent to this process, or None if they should."""
        return None if self._phase == "serving" else f"The server is {self._phase}"

    async def why_unhealthy(self) -> str | None:
        """Return the reason why no sandbox can be created, or None if one can."""
        return self.why_unready

    @abstractmethod
    async def start(self) -> None:
        """Start the controllers, and return when the engine is ready for requests."""

    @abstractmethod
    async def drain(self, hold_seconds: int) -> DrainResult:
        """Suspend every sandbox, and keep VMs from starting for that long afterwards."""

    def begin_stopping(self) -> None:
        """Report that this process is no longer ready, while it finishes its requests."""
        self._phase = "stopping"

    def end_streams(self) -> None:
        """End the requests that would otherwise stay open for ever."""
        self.guests.disconnect_all()
        self.events.close()
        self.timeline.end_streams()

    async def close(self) -> None:
        """Cancel builds, stop the controllers, and give the changes that are under way some time to finish."""
        self.builds.stop()
        self._refresher.stop()
        self._size_snapshots.stop()
        await self._controllers.stop()
        await self.timeline.close()
        self._dependencies.tasks.start(self.actions.close())
        self._dependencies.tasks.start(self.pools.close())
        self._dependencies.tasks.start(self._dispatcher.close())
        await self._dependencies.tasks.wait_for_all(_CLOSE_TIMEOUT_SECONDS)

    async def vmm(self) -> str:
        """Return the name of the VMM that the workers use."""
        worker = await self._dependencies.workers.any()
        return (await worker.client.describe()).vmm

    async def installed_disks(self) -> set[str]:
        """Return the names of the built-in disks that the workers have built."""
        worker = await self._dependencies.workers.any()
        return set((await worker.client.describe()).disks)

    async def _start_controllers(self) -> None:
        await self.timeline.start(self._controllers)
        self.actions.start(self._controllers)
        if self.siblings.is_first:
            await self._controllers.run_and_watch(self._expiry.timer, "expire sandboxes", self._expiry.expire_due)
        for timer, what, step in (
            (self._dependencies.snapshot_storage.collect_timer, "collect snapshots", self._snapshot_service.collect),
            (self.volumes.sweep_timer, "sweep the volumes", self.volumes.sweep),
            (self._pool_refiller.timer, "refill the pools", self._pool_refiller.refill),
            (self.pools.reload_timer, "reload the pools", self.pools.reload),
            (self.guests.recheck_timer, "end the requests to stopped sandboxes", self.guests.recheck),
        ):
            await self._controllers.run_and_watch(timer, what, step)
        self._controllers.repeat(SAMPLE_SECONDS, "sample the workers' room", self.capacity_history.take_sample)
        if self.siblings.is_first:
            await self._start_background_work()

    async def _start_background_work(self) -> None:
        """Start the controllers whose work comes from the database, so that a machine needs only one of each."""
        await self._controllers.run_and_watch(self._dispatcher.timer, "deliver events", self._dispatcher.dispatch)
        await self._controllers.run_and_watch(self._purge_timer, "purge old records", self._purge)
        self._controllers.repeat(UPKEEP_SECONDS, "keep the meters up to date", self.metering.upkeep)
        self._controllers.repeat(UPKEEP_SECONDS, "make old metadata searchable", self.sandboxes.fill_search_texts)
        self._dependencies.coordinator.listen(Topic.MISSED, lambda _: self._expiry.timer.set_in())
        self._dependencies.coordinator.listen(Topic.MISSED, lambda _: self._purge_timer.set_in())

    async def _begin_serving(self) -> None:
        await self.pools.open()
        if self.siblings.is_first:
            self._controllers.run_until_done("lead the pools", self._pool_refiller.run_as_leader)
        self._phase = "serving"

    async def _purge(self) -> None:
        self._purge_timer.set_in(PURGE_INTERVAL_SECONDS)
        await self.event_history.purge()
        await self.webhooks.purge()
        # A sandbox's lifecycle events are deleted with its record.
        keep_for = max(_KEEP_ENDED_SANDBOXES, self.event_history.retention)
        await self._store.remove_ended_before(datetime.now(UTC) - keep_for)
        await self.builds.purge()
        self.volumes.sweep_all_soon()
        await self.credentials.purge()
        await self._proxies.purge()
        await self.audit.purge()
        await self.actions.purge()
        await self.timeline.purge()
        await self.keyed_requests.purge()

    async def _wake_for_connection(self, sandbox_id: str) -> None:
        await self._waker.wake_for_use(sandbox_id, verify=True)

    async def _with_size_snapshot(self, source: SandboxSource) -> SandboxSource:
        return await self._size_snapshots.with_snapshot(source)

    def _set_timers(self, sandbox: Sandbox) -> None:
        self._expiry.schedule(sandbox)
        self.idle_controller.schedule(sandbox)
        self._intervals.schedule(sandbox)

    def _on_sandbox_deleted(self, sandbox: Sandbox) -> None:
        self._waker.forget_failure(sandbox.id)
        self._forget_deadline(sandbox.id)
        self.volumes.on_sandbox_deleted(sandbox)
