"""The engine as front ends see it, and the running of its controllers."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Literal

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HullboxError
from hullbox.domain.sandbox import Sandbox
from hullbox.domain.storage import WorkerStatus
from hullbox.domain.tasks import Tasks
from hullbox.engine.alarm import Alarm
from hullbox.engine.audit import Audit
from hullbox.engine.building.builder import Workshop
from hullbox.engine.building.builds import Builds
from hullbox.engine.building.rewarming import Rewarming
from hullbox.engine.building.site import Sites
from hullbox.engine.building.uploads import Uploads
from hullbox.engine.creating import Creator
from hullbox.engine.credentials import Credentials
from hullbox.engine.drain import Drained, drain
from hullbox.engine.egress import Egress
from hullbox.engine.events import Events
from hullbox.engine.housekeeping import Housekeeping
from hullbox.engine.keyring import Keyring
from hullbox.engine.lifecycle import ExtraEnv, Lifecycle
from hullbox.engine.pools import Pools
from hullbox.engine.sandboxes import Sandboxes
from hullbox.engine.saved import SavedVms
from hullbox.engine.snapshots import Snapshots
from hullbox.engine.teams import Teams
from hullbox.engine.templates import Templates
from hullbox.engine.timers import Expiry, Idleness
from hullbox.engine.volumes import Volumes
from hullbox.rpc.client import WorkerClient
from hullbox.rpc.gateway import GatewayClient
from hullbox.store.audit import AuditStore
from hullbox.store.builds import BuildStore
from hullbox.store.credentials import CredentialStore
from hullbox.store.database import Database
from hullbox.store.inventory import InventoryStore
from hullbox.store.opening import database_of
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from hullbox.store.templates import TemplateStore
from hullbox.store.volumes import VolumeStore

log = logging.getLogger(__name__)
_RETRY = timedelta(seconds=1)
_KEEP_ENDED = timedelta(days=7)
_PURGE_INTERVAL = timedelta(hours=1)
_CLOSE_TIMEOUT_SECONDS = 20


class Engine:
    def __init__(
        self, settings: Settings, database: Database, worker: WorkerClient, gateway: GatewayClient, extra_env: ExtraEnv
    ) -> None:
        self._worker = worker
        self._gateway = gateway
        self._store = SandboxStore(database)
        self._tasks = Tasks()
        self._controllers: list[asyncio.Task[None]] = []
        self._purge_due = Alarm()
        self._phase: Literal["starting", "serving", "stopping"] = "starting"
        self._peers_up: dict[str, asyncio.Event] = {}
        self._preloaded = settings.preload_templates
        store, tasks, teams, templates = self._store, self._tasks, TeamStore(database), TemplateStore(database)
        credentials, keyring = CredentialStore(database), Keyring(Layout(settings.data_dir).keyring)
        self._egress = egress = Egress(store, credentials, keyring, gateway)
        self.audit = Audit(AuditStore(database), gateway, settings)
        self.volumes = Volumes(VolumeStore(database), store, settings, tasks)
        self._lifecycle = lifecycle = Lifecycle(
            store, worker, egress, tasks, settings, extra_env, self._set_timers, self.volumes.note_deleted
        )
        self._expiry = Expiry(store, lifecycle, tasks)
        self._saved = saved = SavedVms(templates, lifecycle, worker)
        self.idleness = Idleness(store, lifecycle, worker, tasks, settings.idle_suspend_seconds)
        self.teams = Teams(teams)
        self.guests = lifecycle.guests
        self.templates = Templates(templates, teams, saved, worker)
        self.snapshots = Snapshots(templates, self.templates, saved, tasks)
        self.pools = Pools(settings, templates, lifecycle, saved, worker, tasks)
        saved.on_change.append(self.pools.review_due)
        creator = Creator(lifecycle, self.templates, saved, self.pools, self.teams)
        sites = Sites(settings, creator, lifecycle, self.templates, saved, tasks)
        shop = Workshop(settings, BuildStore(database), self.templates, saved, sites, Uploads(settings), worker)
        self.housekeeping = Housekeeping(InventoryStore(database), saved, shop.uploads, worker, tasks)
        self.events = Events(store)
        self.census = store.census
        self.builds = Builds(shop, templates, store, tasks)
        self._rewarming = Rewarming(shop, templates, tasks)
        self.sandboxes = Sandboxes(
            store, lifecycle, self.templates, saved, creator, self._rewarming, self.volumes, egress, self.audit, tasks
        )
        self.credentials = Credentials(credentials, keyring, egress, lifecycle, tasks)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings, extra_env: ExtraEnv) -> AsyncIterator["Engine"]:
        layout = Layout(settings.data_dir)
        database, worker = (database_of(settings), WorkerClient(layout.worker_socket, layout.handoff_socket))
        gateway = GatewayClient(layout.gateway_socket)
        engine = cls(settings, database, worker, gateway, extra_env)
        try:
            await database.migrate()
            yield engine
        finally:
            engine.builds.stop()
            engine._rewarming.stop()
            for controller in engine._controllers:
                controller.cancel()
            await asyncio.gather(*engine._controllers, return_exceptions=True)
            engine._tasks.start(engine.pools.close())
            await engine._tasks.drain(_CLOSE_TIMEOUT_SECONDS)
            await worker.close()
            await gateway.close()
            await database.close()

    @property
    def why_unready(self) -> str | None:
        """None when sandboxes can be created."""
        if self._phase != "serving":
            return f"The server is {self._phase}"
        for name, is_up in self._peers_up.items():
            if not is_up.is_set():
                return f"The server's {name} is down"
        return "The server is being drained" if self._lifecycle.drains else None

    def begin_stopping(self) -> None:
        self._phase = "stopping"

    def end_streams(self) -> None:
        self.guests.disconnect_all()
        self.events.close()

    async def workers(self) -> list[WorkerStatus]:
        return [await self._worker.status()]

    async def vmm(self) -> str:
        return (await self._worker.describe()).vmm

    async def drain(self, hold_seconds: int) -> Drained:
        return await self._tasks.finish(drain(self._store, self._lifecycle, self.pools, hold_seconds))

    async def start(self) -> None:
        """Wait for the worker and the gateway, settle what a crash left, and prove that a VM boots."""
        for name, client, on_news in (
            ("worker", self._worker, self._on_worker_news),
            ("gateway", self._gateway, self._on_gateway_news),
        ):
            is_up = self._peers_up[name] = asyncio.Event()
            self._controllers.append(asyncio.create_task(_follow(client.watch, is_up, on_news)))
            await is_up.wait()
        for alarm, step in (
            (self._lifecycle.reconcile_due, self._lifecycle.reconcile),
            (self._egress.resend_due, self._egress.resend),
            (self.audit.collect_due, self.audit.collect),
            (self._expiry.due, self._expiry.expire),
            (self.idleness.due, self.idleness.suspend_idle),
            (self._saved.collect_due, self._saved.collect),
            (self.volumes.sweep_due, self.volumes.sweep),
            (self.pools.due, self.pools.tend),
            (self.pools.review_due, self.pools.review),
            (self._purge_due, self._purge),
        ):
            await _attempt(alarm, step)
            self._controllers.append(asyncio.create_task(_control(alarm, step)))
        await self.templates.preload(self._preloaded)
        await self.pools.open()
        self._phase = "serving"

    def _set_timers(self, sandbox: Sandbox) -> None:
        self._expiry.note(sandbox)
        self.idleness.note(sandbox)

    def _on_worker_news(self, is_first: bool) -> None:
        if is_first:
            self.templates.forget_worker()
        for alarm in (self._lifecycle.reconcile_due, self.pools.review_due):
            alarm.set(datetime.now(UTC))

    def _on_gateway_news(self, is_first: bool) -> None:
        if is_first:
            self._egress.resend_due.set(datetime.now(UTC))
        self.audit.collect_due.set(datetime.now(UTC))

    async def _purge(self) -> None:
        self._purge_due.set(datetime.now(UTC) + _PURGE_INTERVAL)
        await self._store.remove_ended_before(datetime.now(UTC) - _KEEP_ENDED)
        await self.builds.purge()
        self.volumes.note_all()
        await self.credentials.purge()
        await self.audit.purge()


async def _follow(
    watch: Callable[[], AsyncIterator[None]], is_up: asyncio.Event, on_news: Callable[[bool], None]
) -> None:
    """`on_news` learns whether this is the first since the process was down."""
    while True:
        with suppress(HullboxError):
            async for _ in watch():
                on_news(not is_up.is_set())
                is_up.set()
        is_up.clear()
        await asyncio.sleep(0.1)


async def _control(alarm: Alarm, step: Callable[[], Awaitable[None]]) -> None:
    while True:
        await alarm.wait()
        if not await _attempt(alarm, step):
            await asyncio.sleep(_RETRY.total_seconds())


async def _attempt(alarm: Alarm, step: Callable[[], Awaitable[None]]) -> bool:
    try:
        await step()
    except Exception as error:
        log.warning("Will %s again: %s", step.__name__, error, exc_info=not isinstance(error, HullboxError))
        alarm.set(datetime.now(UTC))
        return False
    return True
