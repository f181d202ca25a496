"""Firecracker is asked for a diff snapshot only where its release makes a correct one."""

from types import SimpleNamespace
from unittest import mock

import pytest

from hullbox.domain.machine import Size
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
