"""Puts the real engine together with the in-memory worker and gateway, and restarts or crashes it."""

import asyncio
import functools
import os
import shutil
import sqlite3
import tempfile
import threading
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path
from unittest import mock

import grpc

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import SandboxNotFoundError
from hullbox.domain.sandboxes.lifecycle import LifecyclePolicy
from hullbox.domain.sandboxes.sandbox import SandboxQuery, SandboxRequest
from hullbox.domain.team import Team
from hullbox.engine.local import LocalEngine
from hullbox.rpc import handoff, interceptors, wire
from hullbox.rpc.generated import gateway_pb2_grpc, worker_pb2_grpc
from hullbox.store.backends.selection import select_database
from hullbox.store.teams import TeamStore
from tests.harness.database_events import watching
from tests.harness.in_memory import sqlite
from tests.harness.in_memory.calls import CallTracker
from tests.harness.in_memory.clock import START
from tests.harness.in_memory.gateway import InMemoryGateway
from tests.harness.in_memory.receivers import InMemoryReceivers
from tests.harness.in_memory.worker import NO_GUEST, InMemoryWorker

TEAM = "00000000-0000-0000-0000-000000000001"
"""The id of the team `default`, which every installation has."""
OTHER_TEAM = "00000000-0000-0000-0000-000000000002"
"""The id of the team `other`, which every installation has too."""
MOMENT_SECONDS = 0.01
"""This is long enough for what the engine leaves until just after its reply."""
RETRY_SECONDS = 12
"""This is long enough for the engine to try again whatever has failed."""

_CALLS_THAT_CHANGE = {"Start", "Claim", "Pause", "Suspend", "Wake", "Stop", "Snapshot", "DeleteSnapshot"}
_CALLS_THAT_CHANGE |= {"CopySuspended", "GrowDisk", "Rollback", "Attach", "Detach"}
_POLICY_FIELDS = ("lifetime_seconds", "on_timeout", "wake_on_traffic", "retention_seconds", "idle_seconds")
_POLICY_FIELDS += ("checkpoints", "timeline")
_SANDBOXES_WHOSE_EVENTS_DISAGREE = """
    SELECT id FROM sandboxes WHERE (ended_at IS NULL AND NOT parked) != (
        SELECT running_change > 0 FROM lifecycle_events WHERE sandbox_id = sandboxes.id AND running_change != 0
        ORDER BY id DESC LIMIT 1
    )
"""


def extra_env(sandbox):
    return {"SANDBOX_ID": sandbox.id}


def sandbox_request(template="base", **fields):
    """Make a request from the fields of `SandboxRequest` and `LifecyclePolicy`. It has no timeout unless given one."""
    policy = {"lifetime_seconds": None} | {name: fields.pop(name) for name in _POLICY_FIELDS if name in fields}
    return SandboxRequest(template, LifecyclePolicy(**policy), **fields)


def _temporary_directory():
    """In memory, a commit waits for no disk. The path is also short enough for a Unix socket."""
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    return tempfile.TemporaryDirectory(prefix="hullbox-", dir=parent)


def _settings(data_dir, **values):
    """Return the defaults with these changes, whatever the environment says."""
    assert values.keys() <= Settings.model_fields.keys()
    defaults = {name: field.default for name, field in Settings.model_fields.items()}
    defaults["gateway_processes"] = 1  # There is one in-memory gateway, however many cores the machine has.
    return Settings.model_construct(**defaults | values | {"data_dir": data_dir})


@functools.cache
def new_database():
    """Return the content of a database with two teams. It is made once, since the schema migrations are slow."""

    async def make(settings):
        database = select_database(settings)
        await database.migrate()
        for team_id, name in ((TEAM, "default"), (OTHER_TEAM, "other")):
            await TeamStore(database).add(Team(team_id, name, {}, START))
        await database.close()

    with _temporary_directory() as directory:
        layout = Layout(Path(directory))
        layout.state.mkdir()
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(make(_settings(layout.root)))
        return _committed_content(layout.database)


def _committed_content(path):
    with closing(sqlite3.connect(path)) as database:
        return database.serialize()


class Installation:
    """One machine's engine, worker and gateway, with shortcuts for what most tests ask of the engine.

    The shortcuts act as the team `TEAM`, and take a sandbox's record where the engine takes its id.
    """

    def __init__(self, clock, settings, tracker):
        self.clock = clock
        self.settings = settings
        self.endpoint = Endpoint.of(settings.address, settings.public_url)
        self.layout = Layout(settings.data_dir)
        self.worker = InMemoryWorker(tracker, settings.max_sandboxes)
        self.gateway = InMemoryGateway(tracker, self.worker)
        self.receivers = InMemoryReceivers()
        self.engine = None
        self._tracker = tracker
        self._engine_context = AsyncExitStack()
        self._files_at_crash = None

    async def open_engine(self):
        opening = LocalEngine.open(self.settings, self.endpoint, extra_env, self.receivers)
        self.engine = await self._engine_context.enter_async_context(opening)

    async def start_engine(self):
        """Start the engine, and return when it has done all that it does at once, such as filling its pools."""
        await self.open_engine()
        await self.engine.start()
        await self.clock.settle()

    async def stop_engine(self):
        """Close the engine in an orderly way."""
        await self._engine_context.aclose()
        self.engine = None
        await self.clock.settle()

    async def restart_engine(self):
        await self.stop_engine()
        await self.start_engine()

    async def crash_engine(self):
        """End the engine as SIGKILL would: nothing that it does from now on reaches the worker or stays on disk."""
        self._cut_off()
        self._tracker.drop_all()
        await self.clock.settle()
        await self.stop_engine()
        for directory in (self.layout.state, self.layout.keys):
            shutil.rmtree(directory)
            directory.mkdir()
        for path, content in self._files_at_crash.items():
            path.write_bytes(content)
        self._files_at_crash = None
        self._tracker.is_cut_off = False

    @property
    def has_crashed(self):
        return self._files_at_crash is not None

    @contextmanager
    def crashing_before_step(self, number):
        """Have the engine's crash begin before a step, counted from 1. Follow this with `crash_engine`.

        A step is a commit, or a call that changes something on the worker or the gateway. This yields a list that gets
        the name of each step, up to the one that the crash prevents.
        """
        steps = []
        one_at_a_time = threading.Lock()  # Some commits run in another thread.

        def on_step(name):
            with one_at_a_time:
                if not self.has_crashed:
                    steps.append(name)
                    if len(steps) == number:
                        self._cut_off()

        def on_commit(connection):
            on_step("commit")

        def on_call(method):
            if method in _CALLS_THAT_CHANGE:
                on_step(method)

        with (
            watching("commit", on_commit),
            mock.patch.object(self.worker, "on_call", on_call),
            mock.patch.object(self.gateway, "on_call", on_call),
        ):
            yield steps

    def _cut_off(self):
        if not self.has_crashed:
            files = {path: path.read_bytes() for path in self.layout.keys.iterdir()}
            self._files_at_crash = files | {self.layout.database: _committed_content(self.layout.database)}
            self._tracker.is_cut_off = True

    @asynccontextmanager
    async def database(self):
        """Open the database a second time, for a store."""
        database = select_database(self.settings)
        try:
            yield database
        finally:
            await database.close()

    def query(self, statement, *parameters):
        """Run SQL on the database, for what the engine shows to nobody."""
        with closing(sqlite3.connect(self.layout.database)) as database, database:
            return database.execute(statement, parameters).fetchall()

    async def create(self, template="base", team_id=TEAM, **fields):
        """Create a sandbox from the fields that `sandbox_request` takes, and let the engine finish with it."""
        sandbox = await self.engine.sandboxes.create(team_id, sandbox_request(template, **fields))
        await self.clock.advance(MOMENT_SECONDS)
        return sandbox

    async def get(self, sandbox):
        return await self.engine.sandboxes.get(sandbox.team_id, sandbox.id)

    async def pause(self, sandbox):
        return await self.engine.sandboxes.pause(sandbox.team_id, sandbox.id)

    async def suspend(self, sandbox, *, memory=True):
        return await self.engine.sandboxes.suspend(sandbox.team_id, sandbox.id, memory=memory)

    async def wake(self, sandbox, *, memory=True):
        return await self.engine.sandboxes.wake(sandbox.team_id, sandbox.id, memory=memory)

    async def connect(self, sandbox, seconds, **options):
        return await self.engine.sandboxes.connect(sandbox.team_id, sandbox.id, seconds, **options)

    async def use(self, sandbox):
        """Do what a front end does when traffic arrives for the sandbox."""
        return await self.engine.sandboxes.wake_for_use(sandbox.id)

    async def set_timeout(self, sandbox, seconds, *, extend_only=False):
        return await self.engine.sandboxes.set_lifetime(sandbox.team_id, sandbox.id, seconds, extend_only=extend_only)

    async def set_policy(self, sandbox, **changes):
        return await self.engine.sandboxes.set_policy(sandbox.team_id, sandbox.id, **changes)

    async def snapshot(self, sandbox, name=None, *, memory=True, **options):
        return await self.engine.snapshots.create(sandbox.team_id, sandbox.id, name, memory=memory, **options)

    async def fork(self, sandbox, count=1, lifetime_seconds=None, checkpoint=None):
        return await self.engine.sandboxes.fork(sandbox.team_id, sandbox.id, count, lifetime_seconds, checkpoint)

    async def checkpoint(self, sandbox, name=None):
        return await self.engine.checkpoints.create(sandbox.team_id, sandbox.id, name)

    async def checkpoints(self, sandbox):
        return await self.engine.checkpoints.find(sandbox.team_id, sandbox.id)

    async def roll_back(self, sandbox, checkpoint):
        return await self.engine.checkpoints.roll_back(sandbox.team_id, sandbox.id, checkpoint.id)

    async def kill(self, sandbox):
        await self.engine.sandboxes.kill(sandbox.team_id, sandbox.id)

    async def drain(self, hold_seconds=0):
        result = await self.engine.drain(hold_seconds)
        await self.clock.settle()
        return result

    async def state(self, sandbox):
        try:
            return (await self.get(sandbox)).state
        except SandboxNotFoundError:
            return "deleted"

    async def sandboxes(self, team_id=TEAM, **conditions):
        return await self.engine.sandboxes.find(team_id, SandboxQuery(**{"limit": 1000} | conditions))

    async def log(self, sandbox):
        """Return the sandbox's events, without the warning that its absent guest causes after each boot."""
        events = await self.engine.sandboxes.log(sandbox.team_id, sandbox.id)
        return [event for event in events if NO_GUEST not in event.message]

    async def messages(self, sandbox):
        return [event.message for event in await self.log(sandbox)]

    async def pools(self):
        """Return each pool's ready VMs and its target size, by the name of its template."""
        return {pool.source.name: (pool.ready, pool.sizer.target) for pool in await self.engine.pools.all()}

    async def assert_consistent(self):
        """Check that no change is left unfinished, and that the records, the worker and the gateway agree."""
        rows = self.query("SELECT id, state, intent FROM sandboxes WHERE ended_at IS NULL")
        recorded = {sandbox_id: intent or state for sandbox_id, state, intent in rows}
        held = {name: self.worker.state_of(name) for name in [*self.worker.sandbox_vms, *self.worker.suspended]}
        assert held == recorded

        # Each sandbox's latest start or stop, as far as that is still kept, agrees with what its owner sees.
        assert self.query(_SANDBOXES_WHOSE_EVENTS_DISAGREE) == []

        pools = await self.engine.pools.all()
        assert len(self.worker.warm_ids) == sum(pool.ready for pool in pools)

        served = {sandbox_id for sandbox_id in self.gateway.attachments if self.gateway.grant_of(sandbox_id)}
        assert served == set(self.gateway.attachments) == set(self.worker.sandbox_vms)

        needed = self.query("SELECT disk_id FROM builds UNION SELECT memory_id FROM builds")
        needed += self.query("SELECT saved_id FROM size_snapshots UNION SELECT snapshot_id FROM checkpoints")
        assert set(self.worker.snapshots) == {snapshot_id for (snapshot_id,) in needed if snapshot_id}


@asynccontextmanager
async def _serving(clock, add_to_server, servicer, path):
    path.parent.mkdir(exist_ok=True)
    server = grpc.aio.server(options=wire.CHANNEL_OPTIONS, interceptors=interceptors.for_servers)
    add_to_server(servicer, server)
    server.add_insecure_port(f"unix:{path}")
    with clock.standing_still():
        await server.start()
    try:
        yield
    finally:
        servicer.kill()
        with clock.standing_still():
            await server.stop(None)


@asynccontextmanager
async def installed(clock, database_content, **settings):
    """Yield an installation whose worker and gateway are serving. Its engine is not started yet."""
    async with AsyncExitStack() as undo:
        directory = Path(undo.enter_context(_temporary_directory()))
        # The real directory for sockets is in /run, where only root may write.
        undo.enter_context(mock.patch.object(Layout, "runtime", directory))
        undo.enter_context(sqlite.with_less_overhead())
        tracker = CallTracker()
        undo.enter_context(tracker.tracking())
        clock.busy_checks.append(tracker.any_in_transit)

        installation = Installation(clock, _settings(directory / "data", **settings), tracker)
        layout = installation.layout
        for service_directory in layout.service_directories:
            service_directory.mkdir(parents=True)
        layout.database.write_bytes(database_content)

        for add_to_server, servicer, path in (
            (worker_pb2_grpc.add_WorkerServicer_to_server, installation.worker, layout.worker_socket),
            (gateway_pb2_grpc.add_GatewayServicer_to_server, installation.gateway, layout.gateway_socket),
        ):
            await undo.enter_async_context(_serving(clock, add_to_server, servicer, path))
        await undo.enter_async_context(handoff.serve(layout.handoff_socket, installation.worker.dial))
        undo.push_async_callback(installation.stop_engine)
        yield installation
