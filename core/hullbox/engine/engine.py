"""The engine as front ends see it, and the running of its controllers."""

from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta
from typing import Literal

from hullbox.config.layout import Layout
from hullbox.domain.sandbox import Sandbox
from hullbox.engine.builds.runner import Workshop
from hullbox.engine.builds.sandboxes import Sites
from hullbox.engine.builds.service import Builds
from hullbox.engine.builds.snapshot_refresher import Rewarming
from hullbox.engine.builds.uploads import Uploads
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import Ground
from hullbox.engine.disk_usage import Housekeeping
from hullbox.engine.egress.audit import Audit
from hullbox.engine.egress.credentials import Credentials
from hullbox.engine.egress.keyring import Keyring
from hullbox.engine.egress.service import Egress
from hullbox.engine.events import Events
from hullbox.engine.pools.service import Pools
from hullbox.engine.sandboxes.create import Creator
from hullbox.engine.sandboxes.drain import Drained
from hullbox.engine.sandboxes.lifecycle import ExtraEnv, Lifecycle
from hullbox.engine.sandboxes.reconcile import Reconciler
from hullbox.engine.sandboxes.service import Sandboxes
from hullbox.engine.sandboxes.timers import Expiry, Idleness
from hullbox.engine.snapshots.service import SavedVms
from hullbox.engine.snapshots.user_snapshots import Snapshots
from hullbox.engine.teams import Teams
from hullbox.engine.templates.service import Templates
from hullbox.engine.volumes.service import Volumes
from hullbox.engine.workers.directory import Chore
from hullbox.engine.workers.monitor import Chores
from hullbox.store.audit import AuditStore
from hullbox.store.builds import BuildStore
from hullbox.store.credentials import CredentialStore
from hullbox.store.inventory import InventoryStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from hullbox.store.templates import TemplateStore
from hullbox.store.volumes import VolumeStore
from hullbox.tasks.controllers import Controllers
from hullbox.tasks.timer import Alarm

_KEEP_ENDED = timedelta(days=7)
PURGE_INTERVAL_SECONDS = 3600
_CLOSE_TIMEOUT_SECONDS = 20


class Engine(ABC):
    def __init__(self, ground: Ground, extra_env: ExtraEnv) -> None:
        self._ground = ground
        database, nodes, peers, settings, tasks = (
            ground.database,
            ground.nodes,
            ground.peers,
            ground.settings,
            ground.tasks,
        )
        self._controllers = Controllers()
        self._purge_due = Alarm()
        self._phase: Literal["starting", "serving", "stopping"] = "starting"
        self._store = store = SandboxStore(database)
        teams, templates = TeamStore(database), TemplateStore(database)
        credentials, keyring = CredentialStore(database), Keyring(Layout(settings.data_dir).keyring)
        egress = Egress(ground, store, credentials, keyring)
        self.audit = Audit(AuditStore(database), nodes, settings)
        self.volumes = Volumes(ground, VolumeStore(database), store)
        lifecycle = Lifecycle(ground, store, egress, extra_env, self._set_timers, self.volumes.note_deleted)
        self._lifecycle, self._reconciler = lifecycle, Reconciler(ground, store, lifecycle)
        self._expiry = Expiry(store, lifecycle, tasks)
        self._saved = saved = SavedVms(ground, templates, lifecycle)
        self.idleness = Idleness(ground, store, lifecycle)
        self.teams = Teams(teams, peers)
        self.guests = lifecycle.guests
        self.guest_history = lifecycle.history
        self.templates = Templates(templates, teams, saved)
        self.snapshots = Snapshots(templates, self.templates, saved, tasks)
        self.pools = Pools(ground, templates, lifecycle, saved)
        creator = Creator(nodes, lifecycle, saved, self.pools, self.teams)
        sites = Sites(ground, creator, lifecycle, saved)
        shop = Workshop(settings, BuildStore(database), self.templates, saved, sites, Uploads(settings), nodes)
        self.housekeeping = Housekeeping(ground, InventoryStore(database), saved, shop.uploads)
        self.events = Events(store, peers)
        self.census = store.census
        self.workers = nodes.statuses
        self.builds = Builds(ground, shop, templates, store, self.teams)
        self._rewarming = Rewarming(shop, templates, tasks)
        self.sandboxes = Sandboxes(
            ground, store, lifecycle, self.templates, saved, creator, self._rewarming, self.volumes, egress, self.audit
        )
        self.credentials = Credentials(ground, credentials, keyring, egress, lifecycle)
        self._chores: Chores = {
            Chore.RECONCILE: self._reconciler.reconcile,
            Chore.GRANTS: egress.resend,
            Chore.AUDIT: self.audit.collect,
            Chore.IDLENESS: self.idleness.suspend_idle,
            Chore.SPARES: self.pools.check,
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
    async def drain(self, hold_seconds: int) -> Drained: ...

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
        await self._ground.tasks.drain(_CLOSE_TIMEOUT_SECONDS)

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
            await self._controllers.add(alarm, what, step)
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
