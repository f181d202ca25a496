"""The engine as front ends see it, and the running of its controllers."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HullboxError
from hullbox.domain.sandbox import Sandbox
from hullbox.domain.tasks import Tasks
from hullbox.engine.alarm import Alarm
from hullbox.engine.audit import Audit
from hullbox.engine.credentials import Credentials
from hullbox.engine.drain import Drained, drain
from hullbox.engine.egress import Egress
from hullbox.engine.keyring import Keyring
from hullbox.engine.lifecycle import ExtraEnv, Lifecycle
from hullbox.engine.sandboxes import Sandboxes
from hullbox.engine.snapshots import Snapshots
from hullbox.engine.teams import Teams
from hullbox.engine.templates import BASE, Templates
from hullbox.engine.timers import Expiry, Idleness
from hullbox.rpc.client import WorkerClient
from hullbox.rpc.gateway import GatewayClient
from hullbox.store.audit import AuditStore
from hullbox.store.credentials import CredentialStore
from hullbox.store.database import Database
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.snapshots import SnapshotStore
from hullbox.store.teams import TeamStore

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
        self._started = False
        self._worker_is_up = self._gateway_is_up = False
        store, tasks, teams, snapshots = self._store, self._tasks, TeamStore(database), SnapshotStore(database)
        credentials, keyring = CredentialStore(database), Keyring(Layout(settings.data_dir).keyring)
        self._egress = Egress(store, credentials, keyring, gateway)
        self.audit = Audit(AuditStore(database), gateway, settings)
        self._lifecycle = Lifecycle(
            store, worker, self._egress, tasks, settings.max_lifetime_seconds, extra_env, self._set_timers
        )
        self._expiry = Expiry(store, self._lifecycle, tasks)
        self.idleness = Idleness(store, self._lifecycle, worker, tasks, settings.idle_suspend_seconds)
        self.teams = Teams(teams)
        self.templates = Templates(worker, snapshots)
        self.guests = self._lifecycle.guests
        self.snapshots = Snapshots(snapshots, teams, self._lifecycle, worker, tasks)
        self.sandboxes = Sandboxes(
            store, self._lifecycle, self.templates, self.snapshots, self._egress, self.audit, tasks
        )
        self.credentials = Credentials(credentials, keyring, self._egress, self._lifecycle, tasks)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings, extra_env: ExtraEnv) -> AsyncIterator["Engine"]:
        layout = Layout(settings.data_dir)
        database, worker = (Database(layout.database), WorkerClient(layout.worker_socket, layout.handoff_socket))
        gateway = GatewayClient(layout.gateway_socket)
        engine = cls(settings, database, worker, gateway, extra_env)
        try:
            await database.migrate()
            yield engine
        finally:
            for controller in engine._controllers:
                controller.cancel()
            await asyncio.gather(*engine._controllers, return_exceptions=True)
            await engine._tasks.drain(_CLOSE_TIMEOUT_SECONDS)
            await worker.close()
            await gateway.close()
            await database.close()

    @property
    def is_ready(self) -> bool:
        """Whether sandboxes can be created."""
        return self._started and self._worker_is_up and self._gateway_is_up and not self._lifecycle.drains

    async def drain(self, hold_seconds: int) -> Drained:
        return await self._tasks.finish(drain(self._store, self._lifecycle, hold_seconds))

    async def start(self) -> None:
        """Wait for the worker and the gateway, settle what a crash left, and prove that a VM boots."""
        for follow in (self._follow_worker, self._follow_gateway):
            self._controllers.append(asyncio.create_task(follow(first_contact := asyncio.Event())))
            await first_contact.wait()
        for alarm, step in (
            (self._lifecycle.reconcile_due, self._lifecycle.reconcile),
            (self._egress.resend_due, self._egress.resend),
            (self.audit.collect_due, self.audit.collect),
            (self._expiry.due, self._expiry.expire),
            (self.idleness.due, self.idleness.suspend_idle),
            (self.snapshots.collect_due, self.snapshots.collect),
            (self._purge_due, self._purge),
        ):
            await _attempt(alarm, step)
            self._controllers.append(asyncio.create_task(_control(alarm, step)))
        await self.templates.prepare(BASE)
        self._started = True

    def _set_timers(self, sandbox: Sandbox) -> None:
        self._expiry.note(sandbox)
        self.idleness.note(sandbox)

    async def _follow_worker(self, contact: asyncio.Event) -> None:
        while True:
            try:
                async for _ in self._worker.watch():
                    self._worker_is_up = True
                    contact.set()
                    self._lifecycle.reconcile_due.set(datetime.now(UTC))
            except HullboxError:
                log.debug("The worker went away")
            self._worker_is_up = False
            await asyncio.sleep(0.1)

    async def _follow_gateway(self, contact: asyncio.Event) -> None:
        while True:
            try:
                async for _ in self._gateway.watch():
                    if not self._gateway_is_up:
                        self._egress.resend_due.set(datetime.now(UTC))
                    self._gateway_is_up = True
                    contact.set()
                    self.audit.collect_due.set(datetime.now(UTC))
            except HullboxError:
                log.debug("The gateway went away")
            self._gateway_is_up = False
            await asyncio.sleep(0.1)

    async def _purge(self) -> None:
        self._purge_due.set(datetime.now(UTC) + _PURGE_INTERVAL)
        await self._store.remove_ended_before(datetime.now(UTC) - _KEEP_ENDED)
        await self.credentials.purge()
        await self.audit.purge()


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
