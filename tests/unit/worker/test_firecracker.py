"""Firecracker is asked only for what its release has, and for a diff snapshot only where that is correct."""

from types import SimpleNamespace
from unittest import mock

import pytest

from hullbox.domain.errors import VmError
from hullbox.domain.sandboxes.machine import Size
from hullbox.worker.vmm import firecracker
from hullbox.worker.vmm.driver import KEPT


def program(directory, version):
    directory.mkdir()
    path = directory / "firecracker"
    path.write_text(f"#!/bin/sh\necho Firecracker v{version}\n")
    path.chmod(0o755)
    return path


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("version", "memory_mib", "kind"), [("1.12.1", 3072, "Diff"), ("1.14.1", 3074, "Full"), ("1.15.0", 8192, "Diff")]
)
async def test_the_vms_own_release_and_size_decide(tmp_path, monkeypatch, version, memory_mib, kind):
    of_host = program(tmp_path / "host", "1.17.0")
    program(tmp_path / KEPT, version)
    driver = firecracker.Firecracker(of_host, of_host)
    resources = SimpleNamespace(directory=tmp_path, name="vm")
    driver.home(resources).mkdir(parents=True)
    (driver.home(resources) / "memory.saved").touch()
    monkeypatch.setattr(firecracker.files, "clone", mock.Mock())
    monkeypatch.setattr(driver, "_call", mock.AsyncMock())
    await driver.save(resources, Size(1, memory_mib), tmp_path)
    assert driver._call.call_args.args[-1]["snapshot_type"] == kind


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("version", "takes_discard", "has_balloon"),
    [("1.13.1", False, False), ("1.14.0", False, True), ("1.17.0", False, True), ("1.17.0", True, True)],
)
async def test_a_vm_boots_with_the_devices_of_its_release(tmp_path, monkeypatch, version, takes_discard, has_balloon):
    accepted = {}

    async def call(resources, method, path, body):
        if "discard" in body and not takes_discard:
            raise VmError("unknown field `discard`")
        accepted[path] = body

    of_host = program(tmp_path / "host", version)
    driver = firecracker.Firecracker(of_host, of_host)
    monkeypatch.setattr(driver, "_launch", mock.AsyncMock())
    monkeypatch.setattr(driver, "_call", call)
    await driver.boot(None, Size(1, 128))

    assert accepted.get("/balloon", {}).get("free_page_reporting", False) == driver.has_balloon == has_balloon
    assert accepted["/drives/disk"].get("discard", False) == takes_discard
    # The guest names its drives in this order.
    assert [path for path in accepted if path.startswith("/drives")] == ["/drives/disk", "/drives/tools"]
    assert list(accepted)[-1] == "/actions"
