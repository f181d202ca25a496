"""Both databases keep the names of live sandboxes unique, and remember those of deleted ones."""

from datetime import timedelta

import pytest
from sqlalchemy.exc import IntegrityError

from hullbox.domain.sandboxes.sandbox import EndReason, Event
from hullbox.store.sandboxes import SandboxStore
from tests.harness.records import NOW, a_sandbox


def test_a_name_is_free_once_its_delete_begins_and_finds_its_latest_holder(on_database):
    async def scenario(database, *_):
        store = SandboxStore(database)
        sandboxes = [a_sandbox(name="job") for _ in range(3)]
        for sandbox in sandboxes:
            await store.add(sandbox)
            assert (await store.with_name("t", "job")).id == sandbox.id
            with pytest.raises(IntegrityError):
                await store.add(a_sandbox(name="job"))
            await store.mark_deleting(sandbox.id, EndReason.KILLED, Event(NOW, "info", "Killed"))
        for number, sandbox in enumerate(sandboxes):
            await store.mark_deleted(sandbox.id, NOW + timedelta(seconds=number))
        assert (await store.with_name("t", "job")).id == sandbox.id
        assert await store.with_name("another", "job") is None

    on_database(scenario)
