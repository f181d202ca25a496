"""Many creates at once are all answered, and leave only the sandboxes that their clients were told of."""

import asyncio
from collections import Counter

import pytest

from tests.harness.in_memory.installation import RETRY_SECONDS


@pytest.mark.settings(max_sandboxes=20)
async def test_each_of_500_creates_gets_a_sandbox_or_a_429_and_nothing_leaks(admin, installation, clock, worker):
    creates = [admin.request("POST /sandboxes", json={"templateID": "base", "timeout": 600}) for _ in range(500)]
    replies = await asyncio.gather(*creates)
    outcomes = Counter((reply.status_code, "retry-after" in reply.headers) for reply in replies)
    assert outcomes == {(201, False): 20, (429, True): 480}

    await clock.advance(RETRY_SECONDS)
    created_ids = {reply.json()["sandboxID"] for reply in replies if reply.is_success}
    assert set(worker.vms) == created_ids
    for table in ("sandboxes", "meters"):
        assert {row_id for (row_id,) in installation.query(f"SELECT id FROM {table}")} == created_ids
    await installation.assert_consistent()
