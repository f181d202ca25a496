"""However many sandboxes write at their limit, the disk guard stops them before the disk is full."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import pytest

from hullbox.config.settings import Settings
from hullbox.host.files import GIB, MIB
from hullbox.worker.storage import disk_guard
from tests.harness.in_memory.clock import virtual_time

STEP_SECONDS = 0.02


class Writer:
    """Stands in for a running sandbox that writes as fast as it may."""

    def __init__(self):
        self.vm = SimpleNamespace(resources=self)
        self.freeze_reasons = set()
        self.written_bytes = 0

    async def freeze(self, reason):
        self.freeze_reasons.add(reason)

    async def thaw(self, reason):
        self.freeze_reasons.discard(reason)


@pytest.mark.parametrize("count", [1, 16, 64])
@pytest.mark.parametrize("free_gib", [9, 20, 41.3])
def test_writers_are_frozen_in_time_and_thawed_once_there_is_room(monkeypatch, count, free_gib):
    settings = Settings.model_construct()
    writers = {str(number): Writer() for number in range(count)}
    size_bytes = [int(free_gib * GIB)]
    storage = mock.Mock(free_bytes=lambda: size_bytes[0] - sum(writer.written_bytes for writer in writers.values()))
    monkeypatch.setattr(disk_guard, "proc_field", lambda file, name: 0)
    monkeypatch.setattr(disk_guard, "_written_bytes", lambda writer: writer.written_bytes)

    async def scenario():
        guarding = asyncio.create_task(disk_guard.DiskGuard(storage, writers, settings, mock.Mock()).run())
        seconds_frozen = 0
        while seconds_frozen < 2:
            await clock.advance(STEP_SECONDS)
            running = [writer for writer in writers.values() if not writer.freeze_reasons]
            seconds_frozen = 0 if running else seconds_frozen + STEP_SECONDS
            for writer in running:
                writer.written_bytes += int(settings.disk_mib_per_second * MIB * STEP_SECONDS)
            assert storage.free_bytes() > 0
        size_bytes[0] += 20 * GIB
        await clock.advance(1)
        assert not any(writer.freeze_reasons for writer in writers.values())
        guarding.cancel()

    with virtual_time() as (clock, runner):
        runner.run(scenario())
