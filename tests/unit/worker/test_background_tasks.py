"""Checks that the worker's background tasks do their jobs, and that a bug in one is logged and does not end it."""

import asyncio
import errno
import uuid
from unittest import mock

import pytest

from hullbox.domain.errors import InvalidError, UnavailableError, VmError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.machine import GuestIdentity
from hullbox.host.files import GIB, MIB
from hullbox.worker.sandboxes import queries
from hullbox.worker.sandboxes.operations.start import prepare_template
from hullbox.worker.sandboxes.operations.stop import stop_sandbox
from hullbox.worker.sandboxes.volume_mounts import VolumeMounts
from hullbox.worker.storage import disk_guard, reclaimer
from tests.unit.worker.fake_host import MACHINE, SANDBOX, eventually, failing_once

VOLUME = str(uuid.UUID(int=2))


async def test_the_engine_is_notified_when_a_vmm_dies(host):
    manager = await host.start_worker()
    await host.start()
    notifications = manager.notifications.subscribe()
    await anext(notifications)
    host.kill_vmm(host.resources_of(SANDBOX))
    await asyncio.wait_for(anext(notifications), 20)
    status = manager.status_of(SANDBOX)
    assert (status.state, status.loss) == (State.SUSPENDED, "its VMM died")


async def test_a_guest_that_has_halted_is_ended(host):
    manager = await host.start_worker()
    await host.start()
    host.silence_agent()
    host.print_on_console(SANDBOX, "reboot: System halted\n")
    await eventually(lambda: SANDBOX not in manager.running)
    assert (await manager.inspect(SANDBOX)).loss == "it halted"


async def test_a_failure_of_the_exit_watcher_does_not_count_as_the_end_of_the_vm(host, caplog):
    manager = await host.start_worker()
    await host.start()
    resources = host.resources_of(SANDBOX)
    host.agent.hello = failing_once(mock.AsyncMock(), OSError(errno.EMFILE, "Too many open files"))
    host.print_on_console(SANDBOX, "Kernel panic, says a guest that is well\n")

    await eventually(lambda: f"Will watch the VM of sandbox {SANDBOX} again" in caplog.text)
    await eventually(lambda: not resources.console.announced_shutdown.is_set())
    assert (await manager.inspect(SANDBOX)).state == State.RUNNING
    host.kill_vmm(resources)
    await eventually(lambda: SANDBOX not in manager.running)


async def test_the_disk_guard_survives_a_bug_and_still_freezes_a_writer(host, monkeypatch, caplog):
    written_bytes = iter(range(0, 1000 * GIB, 100 * MIB))
    monkeypatch.setattr(disk_guard, "proc_field", lambda file, name: 0 if name == "Dirty" else next(written_bytes))
    monkeypatch.setattr(disk_guard, "_LONGEST_INTERVAL_SECONDS", 0.01)
    manager = await host.start_worker()
    await host.start()

    host.storage.free_bytes = failing_once(lambda: MIB, RuntimeError("a bug"))
    await eventually(lambda: f"Paused sandbox {SANDBOX}" in caplog.text)
    assert "Will guard the free disk space again: a bug" in caplog.text
    with pytest.raises(UnavailableError, match="disk is nearly full"):
        queries.new_tcp_socket(manager, SANDBOX)

    host.storage.free_bytes = lambda: 100 * GIB
    await eventually(lambda: SANDBOX not in host.driver.frozen)


async def test_freed_space_is_still_returned_after_a_bug(host, monkeypatch, caplog):
    monkeypatch.setattr(reclaimer, "_DELAY_SECONDS", 0)
    trim = mock.Mock()
    host.storage.trim = failing_once(trim, RuntimeError("a bug"))
    host.storage.free_bytes = lambda: 100 * GIB
    manager = await host.start_worker()
    await stop_sandbox(manager, SANDBOX)
    await eventually(lambda: "Will return freed disk space to the host again: a bug" in caplog.text)
    await stop_sandbox(manager, SANDBOX)
    await eventually(lambda: trim.called)


async def test_a_volume_is_served_again_after_a_bug(host, monkeypatch, caplog):
    attempts = []

    async def run_server(self, vm, mount_path, volume_id, on_mounted):
        attempts.append(mount_path)
        on_mounted()
        if len(attempts) == 1:
            raise RuntimeError("a bug")
        await asyncio.Future()

    monkeypatch.setattr(VolumeMounts, "_run_server", run_server)
    manager = await host.start_worker()
    (manager.settings.volumes / VOLUME).mkdir(parents=True)
    await host.start(identity=GuestIdentity("guest", volumes={"/data": VOLUME}))
    await eventually(lambda: attempts == ["/data", "/data"])
    assert f"Will serve the volume {VOLUME} to sandbox {SANDBOX} again: a bug" in caplog.text


async def test_a_bug_in_the_first_mount_fails_the_start(host, monkeypatch):
    monkeypatch.setattr(VolumeMounts, "_run_server", mock.AsyncMock(side_effect=RuntimeError("a bug")))
    manager = await host.start_worker()
    (manager.settings.volumes / VOLUME).mkdir(parents=True)
    with pytest.raises(InvalidError, match="Cannot mount a volume at '/data': the worker failed"):
        await host.start(identity=GuestIdentity("guest", volumes={"/data": VOLUME}))
    assert queries.sandbox_states(manager) == {}


@pytest.mark.parametrize(("cause", "reported"), [(OSError("no disk"), VmError), (RuntimeError("a bug"), RuntimeError)])
async def test_a_failed_build_is_logged_at_once_reported_once_and_tried_again(host, caplog, cause, reported):
    host.disks.needs_building.return_value = True
    host.disks.catalog.build.side_effect = cause
    manager = await host.start_worker()
    with pytest.raises(UnavailableError, match="is being built"):
        await prepare_template(manager, MACHINE, memory=False)
    await eventually(lambda: str(cause) in caplog.text)

    with pytest.raises(reported):
        await prepare_template(manager, MACHINE, memory=False)
    with pytest.raises(UnavailableError, match="is being built"):
        await prepare_template(manager, MACHINE, memory=False)
