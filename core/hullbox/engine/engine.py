"""The engine as front ends see it, and the running of its controllers."""

from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta
from typing import Literal

from hullbox.config.layout import Layout
from hullbox.domain.sandbox import Sandbox
from hullbox.engine.builds.dependencies import BuildDependencies
from hullbox.engine.builds.sandboxes import BuildSandboxes
from hullbox.engine.builds.service import BuildService
from hullbox.engine.builds.snapshot_refresher import SnapshotRefresher
from hullbox.engine.builds.uploads import UploadCache
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.disk_usage import DiskUsage
from hullbox.engine.egress.audit import AuditLog
from hullbox.engine.egress.credentials import CredentialService
from hullbox.engine.egress.keyring import Keyring
from hullbox.engine.egress.service import EgressService
from hullbox.engine.events import EventFeed
from hullbox.engine.pools.service import PoolService
from hullbox.engine.sandboxes.create import SandboxCreator
from hullbox.engine.sandboxes.drain import DrainResult
from hullbox.engine.sandboxes.lifecycle import ExtraEnv, Lifecycle
from hullbox.engine.sandboxes.reconcile import Reconciler
from hullbox.engine.sandboxes.service import SandboxService
from hullbox.engine.sandboxes.timers import ExpiryController, IdleController
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.snapshots.user_snapshots import UserSnapshots
from hullbox.engine.teams import TeamService
from hullbox.engine.templates.service import TemplateService
from hullbox.engine.volumes.service import VolumeService
from hullbox.engine.workers.directory import WorkerTask
from hullbox.engine.workers.monitor import WorkerTasks
from hullbox.store.audit import AuditStore
from hullbox.store.builds import BuildStore
from hullbox.store.credentials import CredentialStore
from hullbox.store.inventory import InventoryStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from hullbox.store.templates import TemplateStore
from hullbox.store.volumes import VolumeStore
from hullbox.tasks.controllers import Controllers
from hullbox.tasks.timer import WakeupTimer

_KEEP_ENDED = timedelta(days=7)
PURGE_INTERVAL_SECONDS = 3600
_CLOSE_TIMEOUT_SECONDS = 20


class Engine(ABC):
    def __init__(self, ground: EngineDependencies, extra_env: ExtraEnv) -> None:
        self._ground = ground
        database, nodes, peers, settings, tasks = (
            ground.database,
            ground.nodes,
            ground.peers,
            ground.settings,
            ground.tasks,
        )
        self._controllers = Controllers()
        self._purge_due = WakeupTimer()
        self._phase: Literal["starting", "serving", "stopping"] = "starting"
        self._store = store = SandboxStore(database)
        teams, templates = TeamStore(database), TemplateStore(database)
        credentials, keyring = CredentialStore(database), Keyring(Layout(settings.data_dir).keyring)
        egress = EgressService(ground, store, credentials, keyring)
        self.audit = AuditLog(AuditStore(database), nodes, settings)
        self.volumes = VolumeService(ground, VolumeStore(database), store)
        lifecycle = Lifecycle(ground, store, egress, extra_env, self._set_timers, self.volumes.note_deleted)
        self._lifecycle, self._reconciler = lifecycle, Reconciler(ground, store, lifecycle)
        self._expiry = ExpiryController(store, lifecycle, tasks)
        self._saved = saved = SnapshotService(ground, templates, lifecycle)
        self.idleness = IdleController(ground, store, lifecycle)
        self.teams = TeamService(teams, peers)
        self.guests = lifecycle.guests
        self.guest_history = lifecycle.history
        self.templates = TemplateService(templates, teams, saved)
        self.snapshots = UserSnapshots(templates, self.templates, saved, tasks)
        self.pools = PoolService(ground, templates, lifecycle, saved)
        creator = SandboxCreator(nodes, lifecycle, saved, self.pools, self.teams)
        sites = BuildSandboxes(ground, creator, lifecycle, saved)
        shop = BuildDependencies(
            settings, BuildStore(database), self.templates, saved, sites, UploadCache(settings), nodes
        )
        self.disk_usage = DiskUsage(ground, InventoryStore(database), saved, shop.uploads)
        self.events = EventFeed(store, peers)
        self.census = store.census
        self.workers = nodes.statuses
        self.builds = BuildService(ground, shop, templates, store, self.teams)
        self._rewarming = SnapshotRefresher(shop, templates, tasks)
        self.sandboxes = SandboxService(
            ground, store, lifecycle, self.templates, saved, creator, self._rewarming, self.volumes, egress, self.audit
        )
        self.credentials = CredentialService(ground, credentials, keyring, egress, lifecycle)
        self._chores: WorkerTasks = {
            WorkerTask.RECONCILE: self._reconciler.reconcile,
            WorkerTask.GRANTS: egress.resend,
            WorkerTask.AUDIT: self.audit.collect,
            WorkerTask.IDLENESS: self.idleness.suspend_idle,
            WorkerTask.SPARES: self.pools.check,
        }

    @property
    def why_unready(self) -> str | None:
        """None while requests should be sent here."""
        return None if self._phase == "serving" else f"The server is {self._phase}"

    async def why_unhealthy(self) -> str | None:
        """None when sandboxes can be created."""
        return self.why_unready

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def drain(self, hold_seconds: int) -> DrainResult: ...

    def begin_stopping(self) -> None:
        self._phase = "stopping"

    def end_streams(self) -> None:
        self.guests.disconnect_all()
        self.events.close()

    async def close(self) -> None:
        self.builds.stop()
        self._rewarming.stop()
        await self._controllers.stop()
        self._ground.tasks.start(self.pools.close())
        await self._ground.tasks.wait_for_all(_CLOSE_TIMEOUT_SECONDS)

    async def vmm(self) -> str:
        return (await (await self._ground.nodes.any()).worker.describe()).vmm

    async def _start_controllers(self) -> None:
        for alarm, what, step in (
            (self._expiry.due, "expire sandboxes", self._expiry.expire),
            (self._saved.collect_due, "collect saved VMs", self._saved.collect),
            (self.volumes.sweep_due, "sweep the volumes", self.volumes.sweep),
            (self.pools.due, "tend the pools", self.pools.tend),
            (self.pools.review_due, "review the pools", self.pools.review),
            (self._purge_due, "purge", self._purge),
        ):
            await self._controllers.run_and_watch(alarm, what, step)
        self._ground.peers.listen(Topic.MISSED, lambda _: self._expiry.due.set_in())
        self._ground.peers.listen(Topic.MISSED, lambda _: self._purge_due.set_in())

    async def _begin_serving(self) -> None:
        await self.pools.open()
        self._controllers.repeat(0, "keep the pools", self.pools.keep)
        self._phase = "serving"

    def _set_timers(self, sandbox: Sandbox) -> None:
        self._expiry.note(sandbox)
        self.idleness.note(sandbox)

    async def _purge(self) -> None:
        self._purge_due.set_in(PURGE_INTERVAL_SECONDS)
        await self._store.remove_ended_before(datetime.now(UTC) - _KEEP_ENDED)
        await self.builds.purge()
        self.volumes.note_all()
        await self.credentials.purge()
        await self.audit.purge()
