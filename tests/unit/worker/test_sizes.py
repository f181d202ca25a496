"""Checks the worker's part in sizes: its cache of snapshots at other sizes, and growing a disk."""

import asyncio
from dataclasses import replace
from unittest import mock

import pytest

from hullbox.agent_client.connection import AgentError
from hullbox.domain.errors import NoCapacityError, UnavailableError, VmError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.sandboxes.sandbox import new_sandbox_id
from hullbox.host.files import MIB
from hullbox.worker.sandboxes.operations.grow_disk import grow_disk
from hullbox.worker.sandboxes.operations.start import prepare_template, start_sandbox
from hullbox.worker.vmm.driver import DISK, KEPT
from tests.unit.worker.fake_host import IDENTITY, MACHINE, SANDBOX, failing_once


async def start_resized(host, vcpus, memory_mib=1, *, warm=False):
    """Start a sandbox at another size, and return what the VMM was asked to do for that."""
    host.driver.launches.clear()
    machine = replace(MACHINE, size=Size(vcpus, memory_mib))
    options = {"snapshot_id": "", "memory": True, "warm": warm, "resized": True}
    await start_sandbox(host.manager, new_sandbox_id(), machine, IDENTITY, **options)
    return [action for _, action in host.driver.launches]


def kept_sizes(host):
    return sorted(path.name.partition("-")[2] for path in host.storage.templates.iterdir())


async def test_the_least_recently_used_size_is_evicted_and_a_templates_own_size_never_is(host):
    await prepare_template(await host.start_worker(max_size_snapshots=2), MACHINE, memory=True)
    assert await start_resized(host, 2) == ["boot", "restore"]
    assert await start_resized(host, 3) == ["boot", "restore"]
    await host.start_worker(max_size_snapshots=2)
    assert await start_resized(host, 2) == ["restore"]
    await start_resized(host, 4)
    assert kept_sizes(host) == ["1x1", "2x1-resized", "4x1-resized"]


async def test_the_snapshot_of_a_size_is_made_again_if_it_no_longer_restores(host):
    await host.start_worker()
    await start_resized(host, 2)
    host.driver.restore = failing_once(host.driver.restore, VmError("broken"))
    assert await start_resized(host, 2) == ["boot", "restore"]


async def test_a_size_that_does_not_start_is_booted_once_and_no_pool_waits_for_it(host):
    await host.start_worker()
    is_booting = asyncio.Event()
    may_fail = asyncio.Event()

    async def boot(*_):
        is_booting.set()
        await may_fail.wait()
        raise VmError("too small")

    host.driver.boot = mock.AsyncMock(side_effect=boot)
    creates = asyncio.gather(start_resized(host, 2), start_resized(host, 2), return_exceptions=True)
    await is_booting.wait()
    with pytest.raises(UnavailableError, match="not started at this size"):
        await start_resized(host, 2, warm=True)
    may_fail.set()
    assert ["too small" in str(error) for error in await creates] == [True, True]
    with pytest.raises(UnavailableError, match="not started at this size"):
        await start_resized(host, 2, warm=True)
    assert host.driver.boot.call_count == 1


async def test_a_size_that_the_host_has_no_room_for_is_never_booted(host):
    await host.start_worker()
    with pytest.raises(NoCapacityError, match="Not enough memory"):
        await start_resized(host, 1, memory_mib=2**31)
    assert host.driver.launches == []


async def test_a_disk_never_shrinks_and_a_growth_that_failed_can_be_repeated(host, monkeypatch):
    manager = await host.start_worker()
    await host.start()
    disk = host.resources_of(SANDBOX).directory / KEPT / DISK
    host.driver.announce_disk_size = mock.AsyncMock()
    grow_filesystem = mock.AsyncMock(side_effect=[AgentError("read-only"), None])
    monkeypatch.setattr("hullbox.worker.vm.manager.grow_filesystem", grow_filesystem)

    with pytest.raises(VmError, match="did not grow its disk: read-only"):
        await grow_disk(manager, SANDBOX, 3)
    assert (await grow_disk(manager, SANDBOX, 2)).state == State.RUNNING
    assert host.driver.announce_disk_size.await_args.args[1] == 3 * MIB
    assert grow_filesystem.await_args.args[1] == 2 * MIB
    assert disk.read_bytes() == DISK.encode().ljust(3 * MIB, b"\0")

    await host.suspend()
    assert (await grow_disk(manager, SANDBOX, 9)).state == State.SUSPENDED
    await host.wake()
    assert disk.stat().st_size == 3 * MIB
